package migrate

import (
	"context"
	"crypto/sha256"
	"time"

	"github.com/pico/pico/broker/config"
	"github.com/pico/pico/internal/batch"
)

// A boundary is where a partition was cut over. Nothing stores that offset, so it is found from what Pico still has.
type boundary struct {
	// copiedEnd is the end of the last copied batch that Pico has, or Pico's start if it has none.
	copiedEnd int64
	// since is the first offset that is known to be after the cutover. It is at or past the source's end if the source has taken nothing more.
	since int64
	// doubtful counts the keys whose last record between those two offsets may or may not have been copied, and which Pico lacks.
	doubtful int64
}

// findBoundary takes the topic's configs on Pico. Pico's own batches are known by their leader epochs, which are above the source's.
func (m *Migration) findBoundary(ctx context.Context, p *partition, configs config.View) (boundary, error) {
	own := p.to.stable
	low, high := p.to.start, min(p.to.stable, p.from.end)
	// The first look is at the source's last offset, which settles it unless something was written there.
	for at := high - 1; low < high; at = low + (high-low)/2 {
		c := m.targetCursor(p, at)
		c.fetchBytes = 1
		switch b, err := c.peekBatch(ctx); {
		case err != nil:
			return boundary{}, err
		case b == nil:
			high = at
		case b.LeaderEpoch() >= p.marks.EpochBase():
			own, high = b.BaseOffset(), min(at, b.BaseOffset())
		default:
			low = b.NextOffset()
		}
	}
	found := boundary{copiedEnd: low, since: own}
	if configs.Compacts() && low < min(own, p.from.end) {
		return m.searchCompactedGap(ctx, p, found, configs.Int(config.DeleteRetentionMs))
	}
	return found, nil
}

// searchCompactedGap is for a partition in which Pico has compacted away the offsets around the cutover.
// A copied record goes only for a later one with its key, and a tombstone stays for tombstoneMs. So a
// younger record whose key Pico lacks was never copied, and neither was any record after it.
func (m *Migration) searchCompactedGap(ctx context.Context, p *partition, b boundary, tombstoneMs int64) (boundary, error) {
	type lastRecord struct {
		offset, timestamp int64
		tombstone, onPico bool
	}
	byKey := map[digest]*lastRecord{}
	gap := m.sourceCursor(p, max(b.copiedEnd, p.from.start))
	gap.end = min(gap.end, b.since)
	err := gap.eachCommitted(ctx, func(r batch.Record) error {
		byKey[sha256.Sum256(r.Key)] = &lastRecord{offset: r.Offset, timestamp: r.Timestamp, tombstone: r.Value == nil}
		return nil
	})
	if err != nil || len(byKey) == 0 {
		return b, err
	}
	err = m.eachOnPico(ctx, p, b.since, func(r batch.Record) error {
		if key := sha256.Sum256(r.Key); byKey[key] != nil && r.Timestamp >= byKey[key].timestamp {
			delete(byKey, key)
		} else if byKey[key] != nil {
			byKey[key].onPico = true
		}
		return nil
	})
	oldest := time.Now().UnixMilli() - tombstoneMs
	for _, last := range byKey {
		if !last.onPico && last.timestamp > oldest {
			b.since = min(b.since, last.offset)
		}
	}
	for _, last := range byKey {
		if last.offset < b.since && (last.onPico || !last.tombstone) {
			b.doubtful++
		}
	}
	return b, err
}

// sayDoubts names what a rescue passes over because it may be from before the cutover.
func (m *Migration) sayDoubts(p *partition, b boundary) {
	if unseenEnd := min(p.to.start, p.from.end); b.copiedEnd == p.to.start && p.from.start < unseenEnd {
		m.config.Say("In %v, Pico starts at %d, so a rescue cannot tell whether the source took offsets %d to %d after the cutover. They are left out.",
			p, p.to.start, p.from.start, unseenEnd-1)
	}
	if b.doubtful > 0 {
		m.config.Say("In %v, Pico has compacted offsets %d to %d, and lacks the source's values for %s there. "+
			"A rescue cannot tell whether they are from after the cutover, so they are left out.", p, b.copiedEnd, min(b.since, p.from.end)-1, count(b.doubtful, "key"))
	}
}
