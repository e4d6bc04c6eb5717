package migrate

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"math"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/pico/pico/broker/config"
	"github.com/pico/pico/internal/batch"
)

// rescueBytes is the most that a rescue puts in a batch, unless one record is larger.
const rescueBytes = 512 << 10

const howToRescue = "stop whatever still writes to the source, and then append its records to Pico with pico migrate rescue, which takes the same flags"

// A rescuer finds late records, which were written to the source after the cutover, and appends them to Pico.
type rescuer struct {
	clusters
	surveyor *surveyor
	auditor  *auditor
}

type digest = [sha256.Size]byte

// A lateContent tracks the late records that have the same content.
type lateContent struct {
	firstOffset int64
	// onPico counts the records with this content that have been written to Pico since the cutover.
	onPico int
}

// A lateKey tracks what has been written to Pico since the cutover with a late record's key, in a compacted topic.
type lateKey struct {
	// rescuedOffset is the source offset of the last late record that Pico has. newestTimestamp is the newest
	// timestamp among Pico's other records with the key.
	rescuedOffset, newestTimestamp int64
}

// lateRecords is the committed records that were written to a partition on the source after its cutover. Pico can have
// them only at different offsets, so they are matched by content.
type lateRecords struct {
	*partition
	configs config.View
	// since is the offset at which the two sides diverge.
	since int64

	// Each late record is counted in exactly one of these. first and last are the offsets of the missing records.
	missing, rescued, replaced int64
	first, last                int64
}

func (s *lateRecords) digestOf(r batch.Record) digest {
	if s.configs.Text(config.TimestampType) == "LogAppendTime" {
		r.Timestamp = 0
	}
	return sha256.Sum256(batch.Build([]batch.Record{r}, batch.Options{}))
}

// findLate counts the late records, and calls missing in order for each one that Pico lacks. configs is the topic's on
// Pico.
func (rs *rescuer) findLate(ctx context.Context, p *partition, since int64, configs config.View,
	missing func(batch.Record) error) (*lateRecords, error) {
	s, from := &lateRecords{partition: p, configs: configs, since: since}, max(since, p.from.start)
	contents, keys := map[digest]*lateContent{}, map[digest]*lateKey{}
	err := rs.sourceCursor(p, from).eachCommitted(ctx, func(r batch.Record) error {
		if content := s.digestOf(r); contents[content] == nil {
			contents[content] = &lateContent{firstOffset: r.Offset}
		}
		if configs.Compacts() {
			keys[sha256.Sum256(r.Key)] = &lateKey{math.MinInt64, math.MinInt64}
		}
		return nil
	})
	if err != nil || len(contents) == 0 {
		return s, err
	}
	err = rs.eachOnPico(ctx, p, max(since, p.to.start), func(r batch.Record) error {
		content, key := contents[s.digestOf(r)], keys[sha256.Sum256(r.Key)]
		if content != nil {
			content.onPico++
		}
		if key != nil && content != nil {
			key.rescuedOffset = max(key.rescuedOffset, content.firstOffset)
		} else if key != nil {
			key.newestTimestamp = max(key.newestTimestamp, r.Timestamp)
		}
		return nil
	})
	if err != nil {
		return s, err
	}
	return s, rs.sourceCursor(p, from).eachCommitted(ctx, func(r batch.Record) error {
		switch content, key := contents[s.digestOf(r)], keys[sha256.Sum256(r.Key)]; {
		case content != nil && content.onPico > 0:
			content.onPico--
			s.rescued++
		case key != nil && (key.rescuedOffset > r.Offset || key.newestTimestamp > r.Timestamp): // rescuing it would restore an old value
			s.replaced++
		default:
			s.missing++
			if s.missing == 1 {
				s.first = r.Offset
			}
			s.last = r.Offset
			return missing(r)
		}
		return nil
	})
}

// eachOnPico visits Pico's committed records from an offset on. It reads past an open transaction, because an earlier
// rescue may have appended after one.
func (rs *rescuer) eachOnPico(ctx context.Context, p *partition, from int64, visit func(batch.Record) error) error {
	if err := rs.targetCursor(p, from).eachCommitted(ctx, visit); err != nil {
		return err
	}
	rest := rs.targetCursor(p, max(from, p.to.stable))
	rest.end, rest.pastStable = p.to.end, true
	return rest.eachCommitted(ctx, visit)
}

// sayWhatCannotBeRescued returns an error if a transaction is open, because its records may still need a rescue.
func (rs *rescuer) sayWhatCannotBeRescued(s *lateRecords) error {
	if s.replaced > 0 {
		rs.say("In %v, Pico has newer values for the keys of %s written to the source after the cutover. The topic is compacted, so those are left out.",
			s.partition, count(s.replaced, "record"))
	}
	if s.from.start > s.since {
		rs.say("In %v, offsets %d to %d were written to the source after the cutover, and have expired there.", s.partition, s.since, s.from.start-1)
	}
	if s.from.stable < s.from.end && s.from.end > s.since {
		return fmt.Errorf("a producer has begun a transaction on the source after the cutover, from offset %d, and it is still open", s.from.stable)
	}
	return nil
}

func (rs *rescuer) run(ctx context.Context) error {
	all, _, err := rs.auditor.surveyChosen(ctx)
	if err != nil {
		return err
	}
	topics := inStage(moved, all)
	if len(topics) == 0 {
		return cmp.Or(faults(all), errors.New("none of these topics has been cut over, so use pico migrate copy for their records"))
	}
	configs, err := rs.surveyor.targetConfigs(ctx, topics)
	if err != nil {
		return err
	}
	var total atomic.Int64
	var rescues errgroup.Group
	rescues.SetLimit(comparedAtOnce)
	for _, p := range partitionsOf(movable(topics)) {
		rescues.Go(func() error {
			appended, err := rs.rescuePartition(ctx, p, configs[p.name])
			total.Add(appended)
			if appended > 0 {
				rs.say("Appended %s to %v.", count(appended, "record"), p)
			}
			if err != nil {
				return fmt.Errorf("%v: %w; a rescue that is run again appends only what is still missing", p, err)
			}
			return nil
		})
	}
	if err := cmp.Or(rescues.Wait(), faults(all)); err != nil {
		return err
	}
	rs.say("Rescued %s written to the source after the cutover.", count(total.Load(), "record"))
	return nil
}

func (rs *rescuer) rescuePartition(ctx context.Context, p *partition, configs config.View) (appended int64, _ error) {
	found, err := rs.findBoundary(ctx, p, configs)
	if err != nil {
		return 0, err
	}
	rs.sayDoubts(p, found)
	var gathered []batch.Record
	size, limit := int64(0), min(configs.Int(config.MaxMessageBytes)/2, rescueBytes)
	flush := func() error {
		if len(gathered) == 0 {
			return nil
		}
		if err := rs.produce(ctx, p, gathered, size > limit); err != nil {
			return err
		}
		appended, gathered, size = appended+int64(len(gathered)), nil, 0
		return nil
	}
	s, err := rs.findLate(ctx, p, found.since, configs, func(r batch.Record) error {
		bytes := int64(len(batch.Build([]batch.Record{r}, batch.Options{})))
		if size+bytes > limit {
			if err := flush(); err != nil {
				return err
			}
		}
		gathered, size = append(gathered, r), size+bytes
		return nil
	})
	if err == nil {
		err = flush()
	}
	if err != nil {
		return appended, err
	}
	return appended, rs.sayWhatCannotBeRescued(s)
}

// produce appends as an ordinary producer. It never retries, because the failed attempt may have been stored. A large
// record is compressed, because it may have fitted the topic's limit on the source only when compressed.
func (rs *rescuer) produce(ctx context.Context, p *partition, records []batch.Record, large bool) error {
	if !p.isOnPico() {
		return errors.New("this partition was added on the source after the cutover; add it to the topic on Pico")
	}
	var options batch.Options
	if large {
		options.Codec = batch.Gzip
	}
	asked := kmsg.ProduceRequestTopicPartition{Partition: p.index, Records: batch.Build(records, options)}
	request := &kmsg.ProduceRequest{Acks: -1, Topics: []kmsg.ProduceRequestTopic{p.produceTopic(asked)}}
	response, err := request.RequestWith(ctx, rs.target.raw.Broker(int(p.target.Partitions[p.index].Leader)))
	for i := 0; err == nil && i < len(response.Topics); i++ {
		for _, result := range response.Topics[i].Partitions {
			err = cmp.Or(err, responseError(result.ErrorCode, result.ErrorMessage))
		}
	}
	return rs.target.failed("append", err)
}

// A boundary is where a partition was cut over. That offset is not stored, so it is inferred from the records on Pico.
type boundary struct {
	// copiedEnd is the end of the last copied batch that Pico has, or Pico's start if it has none.
	copiedEnd int64
	// since is the first offset known to be after the cutover. If nothing has been written to the source since, it is
	// at or past the source's end.
	since int64
	// doubtful counts the keys that Pico lacks, whose last record between those two offsets may or may not have been
	// copied.
	doubtful int64
}

// findBoundary does a binary search for the first batch that was produced to Pico directly. Such a batch has a leader
// epoch above any of the source's. configs is the topic's configs on Pico.
func (rs *rescuer) findBoundary(ctx context.Context, p *partition, configs config.View) (boundary, error) {
	own := p.to.stable
	low, high := p.to.start, min(p.to.stable, p.from.end)
	// Start at the source's last offset, which ends the search at once unless the source has late records.
	for at := high - 1; low < high; at = low + (high-low)/2 {
		c := rs.targetCursor(p, at)
		c.fetchBytes = 1
		switch b, err := c.peekBatch(ctx); {
		case err != nil:
			return boundary{}, err
		case b == nil:
			high = at
		case b.LeaderEpoch() >= p.mirrorConfigs.EpochBase():
			own, high = b.BaseOffset(), min(at, b.BaseOffset())
		default:
			low = b.NextOffset()
		}
	}
	found := boundary{copiedEnd: low, since: own}
	if configs.Compacts() && low < min(own, p.from.end) {
		return rs.searchCompactedGap(ctx, p, found, configs.Int(config.DeleteRetentionMs))
	}
	return found, nil
}

// searchCompactedGap refines a boundary where Pico has compacted away the offsets around the cutover. Compaction
// removes a record only for a later one with the same key, and keeps a tombstone for tombstoneMs. So if a record is
// younger than that and Pico lacks its key, then neither it nor any record after it was copied.
func (rs *rescuer) searchCompactedGap(ctx context.Context, p *partition, b boundary, tombstoneMs int64) (boundary, error) {
	type lastRecord struct {
		offset, timestamp int64
		tombstone, onPico bool
	}
	byKey := map[digest]*lastRecord{}
	gap := rs.sourceCursor(p, max(b.copiedEnd, p.from.start))
	gap.end = min(gap.end, b.since)
	err := gap.eachCommitted(ctx, func(r batch.Record) error {
		byKey[sha256.Sum256(r.Key)] = &lastRecord{offset: r.Offset, timestamp: r.Timestamp, tombstone: r.Value == nil}
		return nil
	})
	if err != nil || len(byKey) == 0 {
		return b, err
	}
	err = rs.eachOnPico(ctx, p, b.since, func(r batch.Record) error {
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

// sayDoubts reports the records that a rescue skips because they may be from before the cutover.
func (rs *rescuer) sayDoubts(p *partition, b boundary) {
	if unseenEnd := min(p.to.start, p.from.end); b.copiedEnd == p.to.start && p.from.start < unseenEnd {
		rs.say("In %v, Pico starts at %d, so a rescue cannot tell whether offsets %d to %d were written to the source after the cutover. They are left out.",
			p, p.to.start, p.from.start, unseenEnd-1)
	}
	if b.doubtful > 0 {
		rs.say("In %v, Pico has compacted offsets %d to %d, and lacks the source's values for %s there. "+
			"A rescue cannot tell whether they are from after the cutover, so they are left out.",
			p, b.copiedEnd, min(b.since, p.from.end)-1, count(b.doubtful, "key"))
	}
}
