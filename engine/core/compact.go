package core

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/internal/pace"
	"github.com/pico/pico/internal/batch"
)

// keyEntryBytes is the most that a key costs in a map that is growing.
const keyEntryBytes = 64

// keyHash stands for a key. Nobody can find two keys that share one.
type keyHash [16]byte

func hashKey(key []byte) keyHash {
	sum := sha256.Sum256(key)
	return keyHash(sum[:len(keyHash{})])
}

// A pass compacts a stream's checkpointed records, as Kafka's cleaner does. It maps
// the keys of as many dirty records as it has room for, and then goes through all
// the records up to there, dropping those that have a later one with their key.
//
// A tombstone that a pass keeps gets a delete horizon, in its batch. It is dropped
// after that, and only below where an earlier pass has ended, since a pass that was
// cut short may have left the records that it hides.
//
// It stops at the first open transaction. Aborted records are dropped, and hide nothing.
// A marker is treated as a tombstone once its transaction has no records left.
type pass struct {
	t      *tenure
	pacer  *pace.Pacer
	stream *catalog.Stream
	rule   Compaction
	now    int64
	// Cleaning moves on as the pass does, and clean is its Offset at first.
	catalog.Cleaning
	clean int64

	latest   map[keyHash]int64
	keysFull bool

	stable int64
	// aborted has the transactions in the load at hand.
	aborted []Aborted
	// remains has the transactions that the rewrite is in, by producer, if they had any
	// records. It says whether they still do.
	remains map[int64]bool
}

var errEnough = errors.New("the scan has gone far enough")

func (p *pass) run(takeDirty bool) error {
	p.clean, p.latest, p.remains = p.Offset, map[keyHash]int64{}, map[int64]bool{}
	var err error
	if p.stable, err = stableEnd(*p.stream); err != nil {
		return err
	}
	if takeDirty {
		p.DirtySince = 0
		if err := p.scan(p.Offset, p.stable, p.mapKeys); err != nil && !errors.Is(err, errEnough) {
			return err
		}
	}
	if p.Offset == p.clean && cmp.Or(p.TombstonesDue, catalog.Never) > p.now {
		return nil
	}
	p.TombstonesDue = 0
	w := &rewriter{t: p.t, pacer: p.pacer, generation: p.now, room: p.t.disks.data.roomToSpare, compacting: &p.stream.Policy}
	err = p.scan(p.stream.Start, p.Offset, func(load []*piece) error { return p.rewrite(w, load) })
	if err = cmp.Or(err, w.commit()); err == nil && w.lost {
		return catalog.ErrConflict
	}
	return err
}

// scan calls visit with loads of the pieces that have the offsets from one up to another.
func (p *pass) scan(from, until int64, visit func([]*piece) error) error {
	const maxPieces = 256
	for from < until {
		var pieces []*piece
		var bytes int64
		for x, err := range p.t.extentsOf(p.stream.ID, from, until, 16) {
			if err != nil {
				return err
			}
			if x.Start > from || len(pieces) == maxPieces || len(pieces) > 0 && bytes+x.Bytes > loadBytes {
				break
			}
			p.t.cache.Prefetch(p.t.indexSource(x.Object))
			pieces, from, bytes = append(pieces, &piece{Extent: x}), x.End, bytes+x.Bytes
		}
		if len(pieces) == 0 {
			return fmt.Errorf("%w: the stream has been trimmed or deleted", catalog.ErrConflict)
		}
		if err := cmp.Or(p.load(pieces), p.t.ctx.Err()); err != nil {
			return err
		}
		if err := visit(pieces); err != nil {
			return err
		}
		p.pacer.Rest(p.t.ctx)
	}
	return nil
}

func (p *pass) load(pieces []*piece) error {
	for i, found := range pieces {
		index, err := p.t.indexOf(found.Object)
		if err != nil {
			return p.t.unlessCollected(found.Object.Key, err)
		}
		pieces[i] = newPiece(p.stream, found.Extent, index)
	}
	p.t.loadPieces(p.pacer.Into(p.t.ctx), pieces)
	for _, loaded := range pieces {
		if loaded.err != nil {
			return p.t.unlessCollected(loaded.Object.Key, loaded.err)
		}
	}
	q := catalog.AbortedQuery{Stream: p.stream.ID, From: pieces[0].Start, Until: pieces[len(pieces)-1].End}
	found, err := ask(p.t, "list aborted transactions", func(ctx context.Context) (catalog.AbortedList, error) {
		found, err := p.t.Catalog.Aborted(ctx, q)
		if errors.Is(err, ErrNotFound) {
			err = fmt.Errorf("%w: the stream has been deleted", catalog.ErrConflict)
		}
		return found, err
	})
	p.aborted = found.Aborted
	return err
}

func (p *pass) isAborted(b batch.Batch) bool {
	return covered(p.aborted, b.ProducerID(), b.BaseOffset())
}

// mapKeys moves Offset past each record that it takes.
func (p *pass) mapKeys(load []*piece) error {
	room := int(max(p.t.KeyMapBytes/keyEntryBytes, 1))
	for _, in := range load {
		for b, err := range batchesIn(in.data) {
			if err != nil {
				return err
			}
			if b.NextOffset() <= p.Offset {
				continue
			}
			if b.NextOffset() > p.stable {
				p.Offset = p.stable
				return errEnough
			}
			if p.rule.MinLagMs > 0 && later(b.MaxTimestamp(), p.rule.MinLagMs) > p.now {
				p.DirtySince = min(b.MaxTimestamp(), p.now)
				return errEnough
			}
			if err := p.mapBatch(b, room); err != nil {
				return err
			}
			p.Offset = b.NextOffset()
		}
	}
	return nil
}

func (p *pass) mapBatch(b batch.Batch, room int) error {
	if b.Control() || p.isAborted(b) {
		return nil
	}
	for r, err := range b.Records() {
		if err != nil {
			return fmt.Errorf("%w: the batch at offset %d: %w", ErrDamaged, b.BaseOffset(), err)
		}
		if r.Offset < p.Offset || r.Key == nil {
			continue
		}
		key := hashKey(r.Key)
		if _, known := p.latest[key]; !known && len(p.latest) >= room {
			p.Offset, p.keysFull = r.Offset, true
			return errEnough
		}
		p.latest[key] = r.Offset
	}
	return nil
}

// rewrite moves the pieces that change, and with them the small ones, to be joined.
func (p *pass) rewrite(w *rewriter, load []*piece) error {
	if w.lost {
		return catalog.ErrConflict
	}
	changed, anyChanged := make([]bool, len(load)), false
	for i, in := range load {
		var err error
		if changed[i], err = in.filter(p.stable, p.filterBatch); err != nil {
			return err
		}
		anyChanged = anyChanged || changed[i]
	}
	for i, in := range load {
		if changed[i] || anyChanged && in.Bytes < largeBytes {
			if err := w.add(in); err != nil {
				return err
			}
		}
	}
	return nil
}
