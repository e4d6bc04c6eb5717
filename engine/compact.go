package engine

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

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
type pass struct {
	t      *tenure
	pace   *pacer
	stream *Stream
	rule   Compaction
	now    int64
	// Cleaning moves on as the pass does, and clean is its Offset at first.
	Cleaning
	clean int64

	latest   map[keyHash]int64
	keysFull bool
}

var errEnough = errors.New("the scan has gone far enough")

func (p *pass) run(takeDirty bool) error {
	p.clean, p.latest = p.Offset, map[keyHash]int64{}
	if takeDirty {
		p.DirtySince = 0
		if err := p.scan(p.Offset, p.stream.End, p.mapKeys); err != nil && !errors.Is(err, errEnough) {
			return err
		}
	}
	if p.Offset == p.clean && cmp.Or(p.TombstonesDue, Never) > p.now {
		return nil
	}
	p.TombstonesDue = 0
	w := &rewriter{t: p.t, pace: p.pace, generation: p.now, compacting: &p.stream.Policy}
	err := p.scan(p.stream.Start, p.Offset, func(load []*piece) error { return p.rewrite(w, load) })
	if err = cmp.Or(err, w.commit()); err == nil && w.lost {
		return ErrConflict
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
			return fmt.Errorf("%w: the stream has been trimmed or deleted", ErrConflict)
		}
		if err := cmp.Or(p.load(pieces), p.t.ctx.Err()); err != nil {
			return err
		}
		if err := visit(pieces); err != nil {
			return err
		}
		p.pace.rest()
	}
	return nil
}

func (p *pass) load(pieces []*piece) error {
	for i, found := range pieces {
		index, err := p.t.indexOf(found.Object)
		if err != nil {
			return err
		}
		pieces[i] = newPiece(p.stream, found.Extent, index)
	}
	p.t.loadPieces(pieces)
	for _, loaded := range pieces {
		if loaded.err != nil {
			return loaded.err
		}
	}
	return nil
}

// compactable leaves out what belongs to transactions, which is neither dropped nor
// a reason to drop anything: an aborted record must never erase a committed one.
func compactable(b batch.Batch) bool { return !b.Control() && !b.Transactional() }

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
	if !compactable(b) {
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
		return ErrConflict
	}
	changed, anyChanged := make([]bool, len(load)), false
	for i, in := range load {
		var err error
		if changed[i], err = in.filter(p.filterBatch); err != nil {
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

// filterBatch returns b itself if it has nothing to drop or to mark.
func (p *pass) filterBatch(b batch.Batch) (batch.Batch, error) {
	horizon := b.DeleteHorizon()
	if b.BaseOffset() >= p.clean {
		horizon = -1 // it is a producer's own, or from a pass that was cut short
	}
	expired := horizon >= 0 && horizon <= p.now
	keep := func(r batch.Record) bool {
		switch {
		case r.Offset < p.stream.Start:
			return false
		case r.Offset >= p.Offset || !compactable(b):
			return true
		}
		return r.Key != nil && p.latest[hashKey(r.Key)] <= r.Offset && (r.Value != nil || !expired || r.Offset >= p.clean)
	}
	drops, tombstones := false, false
	for r, err := range b.Records() {
		if err != nil {
			return nil, err
		}
		kept := keep(r)
		drops, tombstones = drops || !kept, tombstones || kept && r.Key != nil && r.Value == nil
	}
	if tombstones && compactable(b) && b.NextOffset() <= p.Offset {
		if horizon < 0 {
			horizon = min(later(time.Now().UnixMilli(), p.rule.TombstoneMs), batch.MaxHorizon)
		}
		p.TombstonesDue = min(cmp.Or(p.TombstonesDue, Never), horizon)
	}
	if !drops && horizon == b.DeleteHorizon() {
		return b, nil
	}
	return b.Filter(keep, horizon)
}
