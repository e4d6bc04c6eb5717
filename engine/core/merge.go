package core

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"sync"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/internal/object"
	"github.com/pico/pico/engine/internal/pace"
)

// indexesAtOnce is how many a merge opens when it needs the first of them.
const indexesAtOnce = 16

// A merger empties some objects. It sweeps their streams in order, and has open only
// the indexes that the sweep is in, so its memory does not grow with their number.
type merger struct {
	rewriter
	waiting []catalog.LiveObject // by first stream
	open    map[string]object.Index
	// next is the first stream not yet swept.
	next StreamID
	// unreadable has the first error of each object that keeps an extent for it.
	unreadable map[string]error
}

// merge moves all that is live in the objects to the generation of last, and then
// commits that too. It stops at an object that room refuses.
func (t *tenure) merge(objects []catalog.LiveObject, last catalog.Rewrite, now int64, room func(bytes int64) error) error {
	slices.SortFunc(objects, func(a, b catalog.LiveObject) int { return cmp.Compare(a.FirstStream, b.FirstStream) })
	m := &merger{
		rewriter: rewriter{t: t, pacer: pace.New(), generation: last.Generation, room: room},
		waiting:  objects, open: map[string]object.Index{}, unreadable: map[string]error{},
	}
	for len(m.waiting)+len(m.open) > 0 {
		if err := m.sweep(); err != nil {
			return err
		}
	}
	if err := cmp.Or(m.commit(), t.ctx.Err()); err != nil {
		return err
	}
	for key, err := range m.unreadable {
		if !errors.Is(t.unlessCollected(key, err), catalog.ErrConflict) {
			t.Logger.Error("Upkeep cannot read an object, and leaves it as it is", "error", err)
			last.Postponed = append(last.Postponed, key)
		}
	}
	last.Log, last.PostponedUntil = t.number, now+t.patienceMs()
	_, err := t.swap(last)
	return err
}

// sweep moves the next streams.
func (m *merger) sweep() error {
	holders := map[StreamID]map[string]object.Index{}
	var ids []StreamID
	for runs := 0; len(ids) < swapsPerStep && runs < 16*swapsPerStep; {
		id, indexes := m.nextStream()
		if len(indexes) == 0 {
			break
		}
		ids, holders[id], runs = append(ids, id), indexes, runs+len(indexes)
	}
	rows, err := m.t.readStreams(ids)
	if err != nil {
		return err
	}
	slices.SortFunc(rows, func(a, b catalog.Stream) int { return cmp.Compare(a.ID, b.ID) })
	pieces, err := m.t.piecesIn(rows, holders)
	if err != nil {
		return err
	}
	for load := range inLoads(pieces) {
		m.t.loadPieces(m.pacer.Into(m.t.ctx), load)
		for _, p := range load {
			if err := m.move(p); err != nil {
				return err
			}
		}
	}
	return context.Cause(m.t.ctx)
}

func (m *merger) move(p *piece) error {
	if p.err == nil {
		p.err = p.dropTrimmed()
	}
	if p.err != nil {
		m.unreadable[p.Object.Key] = cmp.Or(m.unreadable[p.Object.Key], p.err)
		return nil
	}
	return m.add(p)
}

// nextStream returns the next that any object has, with the indexes of all that do.
func (m *merger) nextStream() (StreamID, map[string]object.Index) {
	for {
		least, holders := StreamID(math.MaxInt64), map[string]object.Index{}
		for key, index := range m.open {
			switch id, found := index.NextStream(int64(m.next)); {
			case !found:
				delete(m.open, key)
			case StreamID(id) < least:
				least = StreamID(id)
				clear(holders)
				fallthrough
			case StreamID(id) == least:
				holders[key] = index
			}
		}
		if len(m.waiting) == 0 || m.waiting[0].FirstStream > least {
			m.next = least + 1
			return least, holders
		}
		m.openNext()
	}
}

// openNext reads past the cache, where the indexes would only push out what readers need.
func (m *merger) openNext() {
	next := m.waiting[:min(len(m.waiting), indexesAtOnce)]
	m.waiting = m.waiting[len(next):]
	indexes, errs := make([]object.Index, len(next)), make([]error, len(next))
	var reads sync.WaitGroup
	for i, o := range next {
		reads.Go(func() {
			indexes[i], errs[i] = insist(m.t.ctx, func() (object.Index, error) { return readIndex(m.t.ctx, m.t.Store, o.Object) })
		})
	}
	reads.Wait()
	for i, o := range next {
		if errs[i] != nil {
			m.unreadable[o.Key] = errs[i]
		} else {
			m.open[o.Key] = indexes[i]
		}
	}
}
