package core

import (
	"cmp"
	"context"
	"slices"
	"sort"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/internal/state"
	"github.com/pico/pico/internal/batch"
)

// A transaction is open in a stream from its producer's first transactional batch until its
// marker. Whoever coordinates a producer's transactions numbers them, and the stream remembers
// the number of the last marker. That settles both races, under the stream's lock:
//
//   - A late batch cannot begin a transaction whose marker has come, and leave it open for ever.
//   - A late or repeated marker cannot end the producer's next transaction.

// Aborted is a transaction whose records a reader of committed ones must skip: those of ProducerID from the offset First up to Marker.
type Aborted = catalog.Aborted

// Ending is how one of a producer's transactions has ended.
type Ending struct {
	ProducerID int64
	// Epoch fences the lower ones.
	Epoch  int16
	Commit bool
	// Number rises with each of the producer's transactions, from 1. With 0 the ending is an
	// operator's, and is only for a transaction that is open from the offset First.
	Number, First int64
	// These are as in an append.
	EpochBase int32
	More      bool
}

// EndTransaction submits a marker, as [Engine.Submit] does a batch. It can be repeated.
func (e *Engine) EndTransaction(ctx context.Context, id StreamID, end Ending) Pending {
	marker := batch.Marker(end.ProducerID, end.Epoch, end.Commit, e.config.Now().UnixMilli())
	return e.submit(ctx, id, Append{Batch: marker, More: end.More, EpochBase: end.EpochBase, ending: &end})
}

// InTransaction reports whether a producer has a transaction open in a stream, in that epoch.
// Its batches then need no [Append.Transaction].
func (e *Engine) InTransaction(ctx context.Context, id StreamID, producerID int64, epoch int16) (bool, error) {
	s, err := e.current.Load().lockStream(ctx, id)
	if err != nil {
		return false, err
	}
	defer s.mu.Unlock()
	_, openEpoch, open := s.admitted.Open(producerID)
	return open && openEpoch == epoch, nil
}

// needs reports whether a marker has anything to do. A closed stream takes only one that it awaits.
func (s *stream) needs(end *Ending) bool {
	first, _, open := s.admitted.Open(end.ProducerID)
	if end.Number == 0 {
		return open && first == end.First
	}
	return end.Number > s.admitted.Ended(end.ProducerID) && (open || !s.admitted.Closed)
}

// ledger is a loaded stream's transactions, as readers are to see them.
type ledger struct {
	// firstOpen is as of the visible end. The later steps are still in flight.
	firstOpen int64
	steps     []openStep
	// aborted has those whose markers are in flight or in the tail, in order.
	aborted []Aborted
}

type openStep struct{ end, firstOpen int64 }

// note follows a transactional batch that has been applied.
func (l *ledger) note(admitted *state.State) {
	l.steps = append(l.steps, openStep{admitted.End, admitted.FirstOpen()})
	l.aborted = append(l.aborted, takeAborted(admitted)...)
}

func takeAborted(s *state.State) (aborted []Aborted) {
	for _, a := range s.TakeAborted() {
		aborted = append(aborted, Aborted(a))
	}
	return aborted
}

// stabilize follows any change of the visible start or end.
func (s *stream) stabilize() {
	l := &s.ledger
	for ; len(l.steps) > 0 && l.steps[0].end <= s.visible.End; l.steps = l.steps[1:] {
		l.firstOpen = l.steps[0].firstOpen
	}
	s.visible.Stable = max(min(l.firstOpen, s.visible.End), s.visible.Start)
}

// since returns the aborted transactions whose markers are at an offset or after it.
func (l *ledger) since(offset int64) []Aborted {
	return l.aborted[sort.Search(len(l.aborted), func(i int) bool { return l.aborted[i].Marker >= offset }):]
}

// listAborted gives a page its aborted transactions. It reports false if upkeep has meanwhile
// made the catalog forget some that the page may hold, and so it must be read again.
func (t *tenure) listAborted(ctx context.Context, id StreamID, p *pager) (sound bool, _ error) {
	all := p.recentAborted
	if p.stored {
		found, err := t.Catalog.Aborted(ctx, catalog.AbortedQuery{Stream: id, From: p.From, Until: p.Next})
		if err != nil {
			return false, unavailableUnlessGone(err)
		}
		if found.Start > p.From || found.Clean > max(p.From, p.clean) {
			p.clean = found.Clean
			t.raiseStart(id, found.Start)
			t.bypassTail(id, found.Clean)
			return false, nil
		}
		// Compaction may have dropped the markers of those that the catalog has forgotten.
		all = slices.Concat(found.Aborted, slices.DeleteFunc(slices.Clone(all), func(a Aborted) bool { return a.Marker < found.Clean }))
		slices.SortFunc(all, func(a, b Aborted) int { return cmp.Compare(a.Marker, b.Marker) })
		all = slices.Compact(all)
	}
	for _, a := range all {
		if a.First < p.Next {
			p.Aborted = append(p.Aborted, a)
		}
		if a.Stable >= p.Next {
			break
		}
	}
	return true, nil
}

// IsAborted reports whether the batch of a producer at an offset is in one of [Page.Aborted].
func (p Page) IsAborted(producerID, offset int64) bool { return covered(p.Aborted, producerID, offset) }

// covered takes transactions in the order of their markers.
func covered(aborted []Aborted, producerID, offset int64) bool {
	for _, a := range aborted[sort.Search(len(aborted), func(i int) bool { return aborted[i].Marker > offset }):] {
		if a.ProducerID == producerID || a.Stable > offset {
			return a.ProducerID == producerID && a.First <= offset
		}
	}
	return false
}

// stableEnd is where a stream's first open transaction begins as of its checkpoint, or its end.
func stableEnd(row catalog.Stream) (int64, error) {
	s, err := decodeState(row)
	return max(min(s.FirstOpen(), row.End), min(row.Start, row.End)), err
}
