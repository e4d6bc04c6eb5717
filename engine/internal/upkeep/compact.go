package upkeep

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/internal/dataobj"
	"github.com/pico/pico/engine/internal/pace"
	"github.com/pico/pico/engine/internal/state"
	"github.com/pico/pico/engine/internal/work"
	"github.com/pico/pico/internal/batch"
)

// A pass compacts a stream's checkpointed records, as Kafka's log cleaner does. Its invariants:
//
//   - Apart from tombstones and trimmed records, a record is dropped only if a later committed record has its key, or
//     if it has no key or was aborted. So a pass stops at the first open transaction.
//   - A tombstone that a pass keeps gets a delete horizon, in its batch. It is dropped after that time, and only
//     below where an earlier pass has ended: a pass that was interrupted may have left records that the tombstone hides.
//   - A transaction's marker is treated as a tombstone once the transaction has no records left.
//
// It first maps each key of the dirty records to its last offset, for as many keys as it has room for. It then
// goes through all the stream's records up to there, and rewrites the extents from which any must be dropped.
type pass struct {
	*round
	pacer  *pace.Pacer
	stream *catalog.Stream
	rule   catalog.Compaction

	// Cleaning advances with the pass. clean is the Offset that it had when the pass began.
	catalog.Cleaning
	clean int64

	lastOffsets *keyMap
	keysFull    bool
	// verdicts says which records of the batch at hand stay.
	verdicts []bool

	// stable is where the first open transaction begins.
	stable int64
	// aborted has the aborted transactions in the pieces that are loaded.
	aborted []catalog.Aborted
	// keepsRecords has, by producer, each transaction whose records the rewrite has met and whose marker it has not.
	// It says whether any of those records were kept.
	keepsRecords map[int64]bool
}

var errStopScan = errors.New("the scan has gone far enough")

func (p *pass) run(takeDirty bool) error {
	p.clean, p.lastOffsets, p.keepsRecords = p.Offset, newKeyMap(p.KeyMapBytes, rand.Uint64()), map[int64]bool{} //nolint:gosec // the runtime seeds it unpredictably
	var err error
	if p.stable, err = state.StableEnd(*p.stream); err != nil {
		return err
	}
	if takeDirty {
		p.DirtySince = 0
		if err := p.scan(p.Offset, p.stable, p.mapKeys); err != nil && !errors.Is(err, errStopScan) {
			return err
		}
	}
	if p.Offset == p.clean && cmp.Or(p.TombstonesDue, catalog.Never) > p.now {
		return nil
	}
	p.TombstonesDue = 0
	w := &rewriter{round: p.round, pacer: p.pacer, generation: p.now, room: p.Disk.RoomToSpare, compacting: &p.stream.Policy}
	err = p.scan(p.stream.Start, p.Offset, func(pieces []*dataobj.Piece) error { return p.rewrite(w, pieces) })
	err = cmp.Or(err, w.commit())
	if err == nil && w.refused {
		return catalog.ErrConflict
	}
	return err
}

// scan loads the pieces that have the offsets from one up to another, some at a time, and calls visit with each load.
func (p *pass) scan(from, until int64, visit func([]*dataobj.Piece) error) error {
	const maxExtents = 256
	for from < until {
		var extents []catalog.Extent
		var bytes int64
		for x, err := range p.extents(p.stream.ID, from, until, 16) {
			if err != nil {
				return err
			}
			if x.Start > from || len(extents) == maxExtents || len(extents) > 0 && bytes+x.Bytes > dataobj.LoadBytes {
				break
			}
			p.Objects.PrefetchIndex(x.Object)
			extents, from, bytes = append(extents, x), x.End, bytes+x.Bytes
		}
		if len(extents) == 0 {
			return fmt.Errorf("%w: the stream has been trimmed or deleted", catalog.ErrConflict)
		}
		pieces, err := p.load(extents)
		if err := cmp.Or(err, p.ctx.Err()); err != nil {
			return err
		}
		if err := visit(pieces); err != nil {
			return err
		}
		p.pacer.Rest(p.ctx)
	}
	return nil
}

// load reads consecutive extents, and the aborted transactions in them.
func (p *pass) load(extents []catalog.Extent) ([]*dataobj.Piece, error) {
	pieces := make([]*dataobj.Piece, len(extents))
	for i, x := range extents {
		index, err := work.Read(p.ctx, func() ([]byte, error) { return p.Objects.Index(x.Object).Wait(p.ctx) })
		if err != nil {
			return nil, p.unlessCollected(x.Object.Key, err)
		}
		pieces[i] = dataobj.NewPiece(p.stream, x, index)
	}
	dataobj.Load(p.pacer.Into(p.ctx), p.Store, pieces)
	for _, piece := range pieces {
		if piece.Err != nil {
			return nil, p.unlessCollected(piece.Object.Key, piece.Err)
		}
	}
	q := catalog.AbortedQuery{Stream: p.stream.ID, From: pieces[0].Start, Until: pieces[len(pieces)-1].End}
	found, err := ask(p.round, "list aborted transactions", func() (catalog.AbortedList, error) {
		found, err := p.Catalog.Aborted(p.ctx, q)
		if errors.Is(err, catalog.ErrNotFound) {
			err = fmt.Errorf("%w: the stream has been deleted", catalog.ErrConflict)
		}
		return found, err
	})
	p.aborted = found.Aborted
	return pieces, err
}

func (p *pass) isAborted(b batch.Batch) bool {
	return catalog.IsAborted(p.aborted, b.ProducerID(), b.BaseOffset())
}

// mapKeys fills lastOffsets, and moves Offset past each record that it has mapped.
func (p *pass) mapKeys(pieces []*dataobj.Piece) error {
	for _, piece := range pieces {
		for b, err := range dataobj.Batches(piece.Data) {
			switch {
			case err != nil:
				return err
			case b.NextOffset() <= p.Offset:
				continue
			case b.NextOffset() > p.stable:
				p.Offset = p.stable
				return errStopScan
			case p.rule.MinLagMs > 0 && later(b.MaxTimestamp(), p.rule.MinLagMs) > p.now:
				p.DirtySince = min(b.MaxTimestamp(), p.now)
				return errStopScan
			}
			if err := p.mapBatch(b); err != nil {
				return err
			}
			p.Offset = b.NextOffset()
		}
	}
	return nil
}

func (p *pass) mapBatch(b batch.Batch) error {
	if b.Control() || p.isAborted(b) {
		return nil
	}
	for r, err := range b.Records() {
		if err != nil {
			return dataobj.BatchError(b, err)
		}
		if r.Offset < p.Offset || r.Key == nil {
			continue
		}
		if stored := p.lastOffsets.put(r.Key, r.Offset); !stored {
			p.Offset, p.keysFull = r.Offset, true
			return errStopScan
		}
	}
	return nil
}

// rewrite filters the pieces, and hands those that change to w. If any changes, the small pieces go too, to be joined.
func (p *pass) rewrite(w *rewriter, loaded []*dataobj.Piece) error {
	if w.refused {
		return catalog.ErrConflict
	}
	pieces, anyChanged := make([]*piece, len(loaded)), false
	for i := range loaded {
		pieces[i] = &piece{Piece: loaded[i]}
		if err := pieces[i].filter(p.stable, p.filterBatch); err != nil {
			return err
		}
		anyChanged = anyChanged || pieces[i].changed
	}
	for _, piece := range pieces {
		if piece.changed || anyChanged && piece.Bytes < dataobj.LargeExtentBytes {
			if err := w.add(piece); err != nil {
				return err
			}
		}
	}
	return nil
}
