package core

import (
	"sort"

	"github.com/pico/pico/engine/internal/state"
	"github.com/pico/pico/internal/batch"
)

// A transaction is open in a stream from its producer's first transactional batch until its marker. The
// coordinator numbers each producer's transactions, and the stream remembers the number of the producer's
// last marker. Under the stream's lock, that decides both races between a producer and its coordinator:
//
//   - A late batch cannot open a transaction whose marker has already come, and so leave it open for ever.
//   - A late or repeated marker cannot end the producer's next transaction.

// Ending is how one of a producer's transactions has ended.
type Ending struct {
	ProducerID int64
	// Epoch fences the producer's lower epochs.
	Epoch  int16
	Commit bool
	// Number rises with each of the producer's transactions, from 1. An operator's abort has
	// Number 0, and applies only to a transaction that is open from the offset First.
	Number, First int64
	// Decision, if set, is a commit's encoded [catalog.Decision]. The log keeps it with the marker, for a restore.
	Decision []byte
	// These are as in an [Append].
	EpochBase int32
	More      bool
}

// needsMarker reports whether a marker has anything to do. A closed stream takes a marker only for an open transaction.
func (s *stream) needsMarker(end *Ending) bool {
	first, _, open := s.admitted.Open(end.ProducerID)
	if end.Number == 0 {
		return open && first == end.First
	}
	return end.Number > s.admitted.LastEndedTransaction(end.ProducerID) && (open || !s.admitted.Closed)
}

// transactions is a loaded stream's transactions as readers must see them. That lags behind the
// stream's admitted state, because a marker counts only once it is durable.
type transactions struct {
	// firstOpen is where the oldest open transaction begins, as of the stream's visible end.
	firstOpen int64
	// inFlight has what firstOpen becomes as each transactional batch in flight becomes visible.
	inFlight []openAt
	// aborted has the aborted transactions whose markers are in flight or in the tail, in order.
	aborted []Aborted
}

type openAt struct{ end, firstOpen int64 }

// note must be called after a transactional batch has been applied to the admitted state.
func (t *transactions) note(admitted *state.State) {
	t.inFlight = append(t.inFlight, openAt{admitted.End, admitted.FirstOpen()})
	t.aborted = append(t.aborted, admitted.TakeAborted()...)
}

// updateStable must be called after any change of the visible start or end.
func (t *transactions) updateStable(visible *StreamInfo) {
	for ; len(t.inFlight) > 0 && t.inFlight[0].end <= visible.End; t.inFlight = t.inFlight[1:] {
		t.firstOpen = t.inFlight[0].firstOpen
	}
	visible.Stable = max(min(t.firstOpen, visible.End), visible.Start)
}

// abortedSince returns the aborted transactions whose markers are at an offset or after it.
func (t *transactions) abortedSince(offset int64) []Aborted {
	return t.aborted[sort.Search(len(t.aborted), func(i int) bool { return t.aborted[i].Marker >= offset }):]
}

// noteTransaction adds to a change what the append does to its producer's transaction. The caller has locked the stream.
func (s *stream) noteTransaction(a Append, change *state.Change, withDecision bool) {
	switch b := batch.Batch(a.Batch); {
	case a.ending != nil:
		change.Producer, change.Ended = a.ending.ProducerID, a.ending.Number
		if withDecision {
			change.Decision = string(a.ending.Decision)
		}
	case a.Transaction > 0 && len(b) > 0 && b.Transactional():
		if _, _, open := s.admitted.Open(b.ProducerID()); !open {
			change.Producer, change.Ended = b.ProducerID(), a.Transaction-1
		}
	}
}
