package upkeep

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/internal/dataobj"
	"github.com/pico/pico/engine/internal/object"
	"github.com/pico/pico/engine/internal/state"
	"github.com/pico/pico/internal/batch"
)

// A piece is a loaded extent from which records may have been dropped.
type piece struct {
	*dataobj.Piece
	changed bool
	// emptyLast is the extent's last batch, if filter has left it with no records and dropped it.
	emptyLast batch.Batch
}

// filter replaces each batch with what change returns for it, and drops the batches that are left with no record.
// An empty batch that ends at stable stays, so that the position of a read_committed consumer gets that far.
func (p *piece) filter(stable int64, change func(batch.Batch) (batch.Batch, error)) error {
	for i := range p.Runs {
		run, kept := &p.Runs[i], make([]byte, 0, len(p.Data[i]))
		run.MaxTimestamp = math.MinInt64
		for b, err := range dataobj.Batches(p.Data[i : i+1]) {
			var after batch.Batch
			if err == nil {
				after, err = change(b)
			}
			if err != nil {
				return dataobj.ErrorIn(p.Object, fmt.Errorf("%w: stream %d, after offset %d: %w", object.ErrDamaged, run.Stream, run.Start, err))
			}
			p.changed = p.changed || &after[0] != &b[0]
			switch {
			case after.Count() > 0 || after.NextOffset() == stable:
				kept, run.End = append(kept, after...), after.NextOffset()
				run.MaxTimestamp = max(run.MaxTimestamp, after.MaxTimestamp())
			case after.NextOffset() == p.End:
				p.emptyLast = slices.Clone(after)
			default:
				p.changed = true
			}
		}
		p.Data[i], run.Length, run.Checksum = slices.Clone(kept), int64(len(kept)), object.Checksum(kept)
	}
	return nil
}

// dropTrimmed removes the records before the stream's start.
func (p *piece) dropTrimmed() error {
	start := p.Stream.Start
	if p.Start >= start {
		return nil
	}
	stable, _ := state.StableEnd(*p.Stream) // a damaged row is reported to whoever uses the stream
	return p.filter(stable, func(b batch.Batch) (batch.Batch, error) {
		if b.BaseOffset() >= start {
			return b, nil
		}
		return b.Filter(func(r batch.Record) bool { return r.Offset >= start }, b.DeleteHorizon())
	})
}

// filterBatch compacts one batch. It returns b itself if there is no record to drop and no delete horizon to set.
func (p *pass) filterBatch(b batch.Batch) (batch.Batch, error) {
	horizon := b.DeleteHorizon()
	if b.BaseOffset() >= p.clean {
		horizon = -1 // a horizon here was set by a producer, or by a pass that was interrupted
	}
	keep, isTombstone := p.rulesFor(b, horizon >= 0 && horizon <= p.now)
	drops, keeps, tombstones := false, false, false
	p.verdicts = p.verdicts[:0]
	for r, err := range b.Records() {
		if err != nil {
			return nil, err
		}
		kept := r.Offset >= p.stream.Start && keep(r)
		drops, keeps, tombstones = drops || !kept, keeps || kept, tombstones || kept && isTombstone(r)
		p.verdicts = append(p.verdicts, kept)
	}
	if b.Transactional() && !b.Control() && b.Count() > 0 {
		p.keepsRecords[b.ProducerID()] = p.keepsRecords[b.ProducerID()] || keeps
	}
	if tombstones && b.NextOffset() <= p.Offset {
		if horizon < 0 {
			horizon = min(later(p.Now().UnixMilli(), p.rule.TombstoneMs), batch.MaxHorizon)
		}
		p.TombstonesDue = min(cmp.Or(p.TombstonesDue, catalog.Never), horizon)
	}
	if !drops && horizon == b.DeleteHorizon() {
		return b, nil
	}
	next := 0
	return b.Filter(func(batch.Record) bool { next++; return p.verdicts[next-1] }, horizon)
}

// rulesFor says which of a batch's records stay, and which of those stay only until a delete horizon.
func (p *pass) rulesFor(b batch.Batch, pastHorizon bool) (keep, isTombstone func(batch.Record) bool) {
	if b.Control() {
		// A marker must outlast the pass that drops its records, since the catalog may refuse the swap that drops them.
		keepsRecords, hadRecords := p.keepsRecords[b.ProducerID()]
		delete(p.keepsRecords, b.ProducerID())
		return func(batch.Record) bool { return hadRecords || !pastHorizon }, func(batch.Record) bool { return !keepsRecords }
	}
	aborted := p.isAborted(b)
	keep = func(r batch.Record) bool {
		if r.Offset >= p.Offset { // the pass has not mapped this far
			return true
		}
		expiredTombstone := r.Value == nil && pastHorizon && r.Offset < p.clean
		return !aborted && r.Key != nil && p.lastOffsets.get(r.Key) <= r.Offset && !expiredTombstone
	}
	return keep, func(r batch.Record) bool { return r.Key != nil && r.Value == nil }
}
