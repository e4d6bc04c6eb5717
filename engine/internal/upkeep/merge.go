package upkeep

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"sync"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/internal/dataobj"
	"github.com/pico/pico/engine/internal/object"
	"github.com/pico/pico/engine/internal/pace"
	"github.com/pico/pico/engine/internal/work"
)

// indexesAtOnce is how many indexes a merge reads when it needs the next one.
const indexesAtOnce = 16

// A merger moves all the live extents out of some objects. It sweeps their streams in order, and holds only
// the indexes of the objects that the sweep is in, so its memory does not grow with the number of objects.
type merger struct {
	rewriter
	waiting []catalog.LiveObject // in order of first stream
	open    dataobj.Indexes
	// next is the first stream not yet swept.
	next catalog.StreamID
	// unreadable has the first error of each object from which an extent could not be moved.
	unreadable map[string]error
}

// merge moves the objects' live extents into new objects of last's generation, and then commits last.
// It stops if room refuses an object.
func merge(r *round, objects []catalog.LiveObject, last catalog.Rewrite, room func(bytes int64) error) error {
	slices.SortFunc(objects, byFirstStream)
	m := &merger{
		rewriter: rewriter{round: r, pacer: pace.New(), generation: last.Generation, room: room},
		waiting:  objects, open: dataobj.Indexes{}, unreadable: map[string]error{},
	}
	for len(m.waiting)+len(m.open) > 0 {
		if err := m.sweep(); err != nil {
			return err
		}
	}
	if err := cmp.Or(m.commit(), r.ctx.Err()); err != nil {
		return err
	}
	for key, err := range m.unreadable {
		if !errors.Is(r.unlessCollected(key, err), catalog.ErrConflict) {
			r.Logger.Error("Upkeep cannot read an object, and leaves it as it is", "error", err)
			last.Postponed = append(last.Postponed, key)
		}
	}
	last.Log, last.PostponedUntil = r.Log, r.now+r.postponeMs()
	_, err := m.swap(last)
	return err
}

func byFirstStream(a, b catalog.LiveObject) int { return cmp.Compare(a.FirstStream, b.FirstStream) }

// sweep moves the extents of the next few streams.
func (m *merger) sweep() error {
	objects := map[catalog.StreamID]dataobj.Indexes{}
	var ids []catalog.StreamID
	for runs := 0; len(ids) < swapsPerStep && runs < 16*swapsPerStep; {
		id, indexes := m.nextStream()
		if len(indexes) == 0 {
			break
		}
		ids, objects[id], runs = append(ids, id), indexes, runs+len(indexes)
	}
	rows, err := m.readStreams(ids)
	if err != nil {
		return err
	}
	slices.SortFunc(rows, func(a, b catalog.Stream) int { return cmp.Compare(a.ID, b.ID) })
	pieces, err := m.finder().Pieces(m.ctx, rows, objects)
	if err != nil {
		return err
	}
	for loaded := range dataobj.LoadEach(m.pacer.Into(m.ctx), m.Store, pieces) {
		p := &piece{Piece: loaded}
		if p.Err == nil {
			p.Err = p.dropTrimmed()
		}
		if p.Err != nil {
			m.unreadable[p.Object.Key] = cmp.Or(m.unreadable[p.Object.Key], p.Err)
		} else if err := m.add(p); err != nil {
			return err
		}
	}
	return context.Cause(m.ctx)
}

// nextStream returns the next stream that any object has, and the indexes of all the objects that have it.
func (m *merger) nextStream() (catalog.StreamID, dataobj.Indexes) {
	for {
		least, indexes := catalog.StreamID(math.MaxInt64), dataobj.Indexes{}
		for key, index := range m.open {
			switch id, found := index.NextStream(int64(m.next)); {
			case !found:
				delete(m.open, key)
			case catalog.StreamID(id) < least:
				least = catalog.StreamID(id)
				clear(indexes)
				fallthrough
			case catalog.StreamID(id) == least:
				indexes[key] = index
			}
		}
		if len(m.waiting) == 0 || m.waiting[0].FirstStream > least {
			m.next = least + 1
			return least, indexes
		}
		m.openNext()
	}
}

// openNext reads indexes without the cache, where they would only push out what consumers need.
func (m *merger) openNext() {
	next := m.waiting[:min(len(m.waiting), indexesAtOnce)]
	m.waiting = m.waiting[len(next):]
	indexes, errs := make([]object.Index, len(next)), make([]error, len(next))
	var reads sync.WaitGroup
	for i, o := range next {
		reads.Go(func() {
			indexes[i], errs[i] = work.Read(m.ctx, func() (object.Index, error) { return dataobj.ReadIndex(m.ctx, m.Store, o.Object) })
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
