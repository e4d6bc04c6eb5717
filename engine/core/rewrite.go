package core

import (
	"context"
	"maps"
	"slices"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/internal/object"
	"github.com/pico/pico/engine/internal/pace"
)

// swapsPerStep bounds a transaction, which confirmations and offset commits wait for.
const swapsPerStep = 1024

// A rewriter moves pieces into new objects. It joins a stream's consecutive pieces
// into one extent, and commits a step whenever it has an object's worth.
type rewriter struct {
	t          *tenure
	pacer      *pace.Pacer
	generation int64
	// room refuses a step that the disk has too little space for.
	room func(bytes int64) error
	// compacting is the policy that lets records go, if any do. The objects are then
	// never merged, however small: the next pass will take them.
	compacting *Policy

	moves []*move
	bytes int64
	// lost is set once the catalog has refused a swap.
	lost bool
}

// A move is the pieces that become one extent.
type move struct {
	pieces []*piece
	bytes  int64
}

// add takes loaded pieces in order of stream and offset.
func (w *rewriter) add(p *piece) error {
	var last *piece
	if len(w.moves) > 0 {
		pieces := w.moves[len(w.moves)-1].pieces
		last = pieces[len(pieces)-1]
	}
	policy := p.stream.Policy
	follows := last != nil && last.stream.ID == p.stream.ID && last.End == p.Start && periodOf(policy, last.Extent) >= periodOf(policy, p.Extent)
	// A small extent is finished first, as its halves would only be merged again.
	if w.bytes >= objectBytes && (!follows || w.moves[len(w.moves)-1].bytes >= largeBytes) || len(w.moves) >= swapsPerStep && !follows {
		if err := w.commit(); err != nil {
			return err
		}
		follows = false
	}
	if !follows {
		w.moves = append(w.moves, &move{})
	}
	m := w.moves[len(w.moves)-1]
	m.pieces = append(m.pieces, p)
	for _, run := range p.runs {
		m.bytes, w.bytes = m.bytes+run.Length, w.bytes+run.Length
	}
	return nil
}

// commit stores and swaps what has been added.
func (w *rewriter) commit() error {
	if len(w.moves) == 0 {
		return nil
	}
	if err := w.room(w.bytes); err != nil {
		return err
	}
	t, r := w.t, catalog.Rewrite{Log: w.t.number, Generation: w.generation, Under: w.compacting}
	// Streams that have moved away go apart, so that their owners come to merge them.
	type kind struct {
		settled, owned bool
		class          int
	}
	drafts := map[kind]*draft{}
	for _, m := range w.moves {
		k := kind{w.compacting != nil || m.bytes >= largeBytes, t.owns(m.pieces[0].stream.ID), classOf(m.pieces[0].stream.Policy)}
		if drafts[k] == nil {
			drafts[k] = newDraft(k.settled)
		}
		r.Swaps = append(r.Swaps, m.layOut(drafts[k]))
	}
	w.moves, w.bytes = nil, 0
	var err error
	if r.Objects, err = t.storeDrafts(w.pacer.Into(t.ctx), upkeepWork, slices.Collect(maps.Values(drafts))); err != nil {
		return err
	}
	made, err := t.swap(r)
	w.lost = w.lost || made < len(r.Swaps)
	w.pacer.Rest(t.ctx)
	return err
}

func (t *tenure) swap(r catalog.Rewrite) (made int, _ error) {
	defer notify(t.litter.signal)
	return ask(t, "swap extents", func(ctx context.Context) (int, error) { return t.Catalog.Swap(ctx, r) })
}

// layOut adds the move to d. Its runs tile the offsets of its pieces: each takes in
// those of the runs before it that were filtered away, and the last batch stays even
// if it is empty, so that a reader's position reaches the end.
func (m *move) layOut(d *draft) catalog.Swap {
	first, last := m.pieces[0], m.pieces[len(m.pieces)-1]
	swap, firstRun := catalog.Swap{Stream: first.stream.ID}, len(d.runs)
	next := max(first.Start, first.stream.Start)
	add := func(run object.Run, data []byte) {
		run.Start, next = next, run.End
		d.add(run, len(d.runs) > firstRun, data)
	}
	for _, p := range m.pieces {
		swap.Old = append(swap.Old, p.Extent)
		for i, run := range p.runs {
			if run.Length > 0 {
				add(run, p.data[i])
			}
		}
	}
	if b := last.closer; next < last.End {
		add(object.Run{
			Stream: int64(swap.Stream), End: last.End, MaxTimestamp: b.MaxTimestamp(), AppendTime: last.AppendTime,
			Length: int64(len(b)), Checksum: object.Checksum(b),
		}, b)
	}
	swap.New = d.extent(d.runs[firstRun:])
	return swap
}
