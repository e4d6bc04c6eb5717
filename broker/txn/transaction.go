package txn

import (
	"errors"
	"math"
	"slices"
	"time"

	"github.com/pico/pico/engine/core"
)

// State is where a transactional id stands, under Kafka's name for it.
type State string

// The states. An id that is not known has none.
const (
	Empty          State = "Empty"
	Ongoing        State = "Ongoing"
	PrepareCommit  State = "PrepareCommit"
	PrepareAbort   State = "PrepareAbort"
	CompleteCommit State = "CompleteCommit"
	CompleteAbort  State = "CompleteAbort"
)

// Decided reports whether the outcome is settled, and markers are still to be written.
func (s State) Decided() bool { return s == PrepareCommit || s == PrepareAbort }

// Completed is the state that a decided one comes to.
func (s State) Completed() State {
	if s == PrepareCommit {
		return CompleteCommit
	}
	return CompleteAbort
}

// Producer is one incarnation of a transactional id's producer.
type Producer struct {
	ID    int64
	Epoch int16
}

// NoProducer is the id and epoch of one that has none yet.
var NoProducer = Producer{-1, -1}

// lastEpoch is the highest that a producer gets. The one above is for its markers.
const lastEpoch = math.MaxInt16 - 1

// BeganBeforeLoss is the [Transaction.Began] of an open transaction that may have lost records with
// an abandoned log. It is overdue, and cannot commit in the moment before it is timed out.
const BeganBeforeLoss = 0

// Parts is what a transaction writes to.
type Parts struct {
	Streams []core.StreamID
	// Offsets is set if it commits those of any group.
	Offsets bool
}

// Transaction is a transactional id, with its open or its last transaction. Its unexported
// methods are the state machine: Kafka's rules, with no I/O.
type Transaction struct {
	ID string
	Producer
	// Previous is what a request that is being repeated would still show: the last epoch,
	// and the last id if the epochs have run out. Either may be -1.
	Previous Producer
	Timeout  time.Duration
	State    State
	// Number counts the id's transactions.
	Number int64
	// Marking is the producer that the markers name.
	Marking Producer
	// Began and Changed are Unix milliseconds. Began is -1 in the state Empty.
	Began, Changed int64
	// Parts has its streams in order. Once it is decided, they are those that await a marker.
	Parts
}

// A moment is what a step needs from outside.
type moment struct {
	now int64
	// spareID is an unused producer id, or -1 until a step has returned errNeedsID.
	spareID int64
}

var errNeedsID = errors.New("the step needs a new producer id")

// Has reports whether the transaction includes a stream.
func (t *Transaction) Has(stream core.StreamID) bool {
	_, found := slices.BinarySearch(t.Streams, stream)
	return found
}

// Due is when the transaction times out or needs its markers. If it is neither open nor
// decided, busy is false and it is when the id was last used.
func (t *Transaction) Due() (at int64, busy bool) {
	switch {
	case t.State == Ongoing:
		return t.Began + t.Timeout.Milliseconds(), true
	case t.State.Decided():
		return 0, true // whatever a node's clock says
	}
	return t.Changed, false
}

// initialize fences every earlier producer. One that shows the id and epoch that it had
// is renewing itself. If a transaction is open it only aborts that, and must be repeated.
func (t *Transaction) initialize(m moment, had Producer, timeout time.Duration) error {
	renewing := had != NoProducer
	switch {
	case t.State == "":
		if m.spareID < 0 {
			return errNeedsID
		}
		t.Producer, t.Previous, t.Marking = Producer{ID: m.spareID}, NoProducer, NoProducer
	case renewing && had.ID != t.Producer.ID && (had.ID != t.Previous.ID || had.Epoch < lastEpoch):
		return ErrFenced
	case t.State.Decided():
		return ErrEnding
	case t.State == Ongoing:
		return t.decide(m, PrepareAbort, true)
	case !renewing || had.Epoch == t.Epoch:
		if err := t.advance(m); err != nil {
			return err
		}
		if !renewing {
			t.Previous.Epoch = -1
		}
	case had.Epoch != t.Previous.Epoch:
		return ErrFenced
	}
	t.State, t.Timeout, t.Began, t.Changed = Empty, timeout, -1, m.now
	return nil
}

func (t *Transaction) advance(m moment) error {
	switch {
	case t.Epoch < lastEpoch:
		t.Previous.Epoch = t.Epoch
		t.Epoch++
	case m.spareID < 0:
		return errNeedsID
	default:
		t.Previous, t.Producer = t.Producer, Producer{ID: m.spareID}
	}
	return nil
}

func (t *Transaction) checkProducer(p Producer) error {
	switch {
	case t.State == "" || p.ID != t.Producer.ID:
		return ErrOtherProducer
	case p.Epoch != t.Epoch:
		return ErrFenced
	}
	return nil
}

// add opens a transaction if there is none.
func (t *Transaction) add(m moment, p Producer, parts Parts) error {
	if err := t.checkProducer(p); err != nil {
		return err
	}
	if t.State.Decided() {
		return ErrEnding
	}
	if t.State != Ongoing {
		t.State, t.Began, t.Changed = Ongoing, m.now, m.now
		t.Number++
	}
	t.Streams = slices.Compact(slices.Sorted(slices.Values(slices.Concat(t.Streams, parts.Streams))))
	if t.Offsets = t.Offsets || parts.Offsets; len(t.Streams) > MaxPartitions {
		return ErrTooLarge
	}
	return nil
}

// end is EndTxn as before KIP-890, in which a producer keeps its epoch.
func (t *Transaction) end(m moment, p Producer, outcome State) error {
	switch err := t.checkProducer(p); {
	case err != nil:
		return err
	case t.State == Ongoing:
		return t.decide(m, outcome, false)
	case t.State != outcome && t.State != outcome.Completed():
		return ErrState
	}
	return nil
}

// endEpoch is EndTxn with an epoch for each transaction. A repeat shows the epoch before, and
// a producer that does not know whether it had begun a transaction may abort all the same.
func (t *Transaction) endEpoch(m moment, p Producer, outcome State) error {
	overflowed := p == Producer{t.Previous.ID, lastEpoch} && t.Epoch == 0
	repeated := (overflowed || p == Producer{t.Producer.ID, t.Epoch - 1}) && t.State != Ongoing && t.State != Empty
	switch err := t.checkProducer(p); {
	case repeated && (t.State == outcome || t.State == outcome.Completed()):
		return nil
	case repeated:
		return ErrState
	case err != nil:
		return err
	case t.State.Decided():
		return ErrEnding
	case t.State == Ongoing:
		return t.decide(m, outcome, true)
	case outcome == PrepareCommit:
		return ErrState
	}
	t.Began = m.now
	return t.decide(m, outcome, true)
}

// timeOut aborts a transaction that is overdue, and fences its producer.
func (t *Transaction) timeOut(m moment) error {
	if due, _ := t.Due(); t.State != Ongoing || due > m.now {
		return nil
	}
	return t.decide(m, PrepareAbort, true)
}

func (t *Transaction) decide(m moment, outcome State, newEpoch bool) error {
	if outcome == PrepareCommit && t.Began == BeganBeforeLoss {
		return ErrFenced
	}
	if t.Marking = t.Producer; newEpoch {
		t.Marking.Epoch++
		if err := t.advance(m); err != nil {
			return err
		}
	}
	if t.State, t.Offsets, t.Changed = outcome, false, m.now; len(t.Streams) == 0 {
		t.State = outcome.Completed()
	}
	return nil
}
