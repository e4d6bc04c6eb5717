package upkeep

import (
	"maps"
	"math"
	"slices"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/internal/dataobj"
	"github.com/pico/pico/engine/internal/pace"
	"github.com/pico/pico/engine/internal/work"
)

// swapsPerStep bounds a transaction, for which confirmations and offset commits wait.
const swapsPerStep = 1024

// A rewriter moves pieces into new objects, for a merge or a compaction. It joins a stream's consecutive pieces into one
// extent. Whenever it has an object's worth, it stores the objects and asks the catalog to swap the old extents for the new.
type rewriter struct {
	*round
	pacer      *pace.Pacer
	generation int64
	// room refuses a step for which the disk has too little space.
	room func(bytes int64) error
	// compacting, if set, is the policy under which records were dropped. The new objects
	// are then never merged, however small they are, since the next pass will rewrite them.
	compacting *catalog.Policy

	moves []*move
	bytes int64
	// refused is set once the catalog has refused a swap, because the stream had changed.
	refused bool
}

// A move is the pieces that become one extent.
type move struct {
	pieces []*piece
	bytes  int64
}

// add takes loaded pieces in order of stream and offset.
func (w *rewriter) add(p *piece) error {
	var m *move // the move that p continues, if any
	if len(w.moves) > 0 && w.moves[len(w.moves)-1].canTake(p) {
		m = w.moves[len(w.moves)-1]
	}
	// A small extent is finished before a commit, since its two halves would only be merged again.
	full := w.bytes >= dataobj.TargetBytes
	if m == nil && (full || len(w.moves) >= swapsPerStep) || m != nil && full && m.bytes >= dataobj.LargeExtentBytes {
		if err := w.commit(); err != nil {
			return err
		}
		m = nil
	}
	if m == nil {
		m = &move{}
		w.moves = append(w.moves, m)
	}
	m.pieces = append(m.pieces, p)
	for _, run := range p.Runs {
		m.bytes, w.bytes = m.bytes+run.Length, w.bytes+run.Length
	}
	return nil
}

// canTake reports whether p follows the move's last piece, and may be joined with it. Joining keeps the older
// records for as long as the newer, so a piece is not joined if it is from a later quarter of the retention time.
func (m *move) canTake(p *piece) bool {
	last := m.pieces[len(m.pieces)-1]
	if last.Stream.ID != p.Stream.ID || last.End != p.Start {
		return false
	}
	retention := p.Stream.Policy.RetentionMs
	return retention == nil || last.Time()/max(*retention/4, 1) >= p.Time()/max(*retention/4, 1)
}

// commit stores and swaps what has been added.
func (w *rewriter) commit() error {
	if len(w.moves) == 0 {
		return nil
	}
	if err := w.room(w.bytes); err != nil {
		return err
	}
	r := catalog.Rewrite{Log: w.Log, Generation: w.generation, Under: w.compacting}
	// Streams that other nodes own go in separate objects, so that their owners will merge them.
	type kind struct {
		fullSized, owned bool
		lifetime         int
	}
	drafts := map[kind]*dataobj.Draft{}
	for _, m := range w.moves {
		stream := m.pieces[0].Stream
		k := kind{w.compacting != nil || m.bytes >= dataobj.LargeExtentBytes, w.Streams.Owns(stream.ID), lifetimeClass(stream.Policy)}
		if drafts[k] == nil {
			drafts[k] = dataobj.NewDraft(k.fullSized)
		}
		r.Swaps = append(r.Swaps, m.layOut(drafts[k]))
	}
	w.moves, w.bytes = nil, 0
	var err error
	if r.Objects, err = w.Write(w.pacer.Into(w.ctx), work.Upkeep, slices.Collect(maps.Values(drafts))); err != nil {
		return err
	}
	made, err := w.swap(r)
	w.refused = w.refused || made < len(r.Swaps)
	w.pacer.Rest(w.ctx)
	return err
}

func (w *rewriter) swap(r catalog.Rewrite) (made int, _ error) {
	defer w.ObjectsDied()
	return ask(w.round, "swap extents", func() (int, error) { return w.Catalog.Swap(w.ctx, r) })
}

// lifetimeClass is the same for streams whose records expire at about the same age, so that an object of theirs dies whole.
func lifetimeClass(p catalog.Policy) int {
	const compacted, bySize, forever = -3, -2, -1
	switch {
	case p.Compaction != nil:
		return compacted
	case p.RetentionBytes != nil:
		return bySize
	case p.RetentionMs == nil:
		return forever
	}
	return int(math.Log2(float64(*p.RetentionMs)+1) / 2)
}

// layOut adds the move to d. The new runs cover all the offsets of the pieces: each run also covers those of the
// runs before it that were filtered away. The last batch stays even if it is empty, so that a consumer's position reaches the end.
func (m *move) layOut(d *dataobj.Draft) catalog.Swap {
	first, last := m.pieces[0], m.pieces[len(m.pieces)-1]
	swap, firstRun := catalog.Swap{Stream: first.Stream.ID}, len(d.Runs)
	next := max(first.Start, first.Stream.Start)
	for _, p := range m.pieces {
		swap.Old = append(swap.Old, p.Extent)
		for i, run := range p.Runs {
			if run.Length > 0 {
				run.Start, next = next, run.End
				d.Add(run, len(d.Runs) > firstRun, p.Data[i])
			}
		}
	}
	if next < last.End {
		d.Add(dataobj.RunOf(swap.Stream, next, last.emptyLast, last.AppendTime), len(d.Runs) > firstRun, last.emptyLast)
	}
	swap.New = d.ExtentFrom(firstRun)
	return swap
}
