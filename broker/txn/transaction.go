package txn

import (
	"errors"
	"math"
	"slices"
	"time"

	"github.com/pico/pico/engine/core"
)

// State is the state of a transactional id, under Kafka's name for it.
type State string

// The states. An unknown id has the empty string.
const (
	Empty          State = "Empty"
	Ongoing        State = "Ongoing"
	PrepareCommit  State = "PrepareCommit"
	PrepareAbort   State = "PrepareAbort"
	CompleteCommit State = "CompleteCommit"
	CompleteAbort  State = "CompleteAbort"
)

// Decided reports whether the outcome is final but markers are still to be written.
func (s State) Decided() bool { return s == PrepareCommit || s == PrepareAbort }

// Completed returns the state that follows a decided state once all markers are written.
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

// NoProducer is the id and epoch of a producer that has none yet.
var NoProducer = Producer{-1, -1}

// lastEpoch is the highest epoch that a producer gets. The epoch above it is reserved for markers.
const lastEpoch = math.MaxInt16 - 1

// BeganBeforeLoss is the [Transaction.Began] of an open transaction that may have lost records when a write-ahead log
// was abandoned. The value makes the transaction overdue, and stops it from committing before the sweeper aborts it.
const BeganBeforeLoss = 0

// Parts is what a transaction writes to.
type Parts struct {
	Streams []core.StreamID
	Offsets bool // it commits offsets for some group
}

// Transaction is a transactional id, with its open or its last transaction. Its unexported methods are the state
// machine: Kafka's rules, with no I/O.
type Transaction struct {
	ID string
	Producer
	// Previous is what a retried request would still carry: the previous epoch, and the previous producer id if that
	// id's epochs ran out. Either may be -1.
	Previous       Producer
	Timeout        time.Duration
	State          State
	Number         int64    // counts the id's transactions
	Marking        Producer // the producer that the markers name
	Began, Changed int64    // Unix milliseconds; Began is -1 in the state Empty
	// Parts has its streams sorted. Once the transaction is decided, they are the streams that still need a marker.
	Parts
	// Decision is what the markers of a commit carry for a restore. The [Store] sets it.
	Decision []byte
}

type stepFunc func(*Transaction, stepInput) error

// stepInput is what a step needs from outside.
type stepInput struct {
	now     int64
	spareID int64 // an unused producer id, or -1 until a step has returned errNeedsID
}

var errNeedsID = errors.New("the step needs a new producer id")

// Has reports whether the transaction includes a stream.
func (t *Transaction) Has(stream core.StreamID) bool {
	_, found := slices.BinarySearch(t.Streams, stream)
	return found
}

// Due returns when the transaction times out or needs its markers. If the transaction is neither open nor decided, busy
// is false and at is when the id was last used.
func (t *Transaction) Due() (at int64, busy bool) {
	switch {
	case t.State == Ongoing:
		return t.Began + t.Timeout.Milliseconds(), true
	case t.State.Decided():
		return 0, true // due at once, by any node's clock
	}
	return t.Changed, false
}

// initialize fences every earlier producer. A producer that passes the id and epoch that it had is renewing itself.
// If a transaction is open, initialize only aborts it, and must be called again.
func (t *Transaction) initialize(in stepInput, had Producer, timeout time.Duration) error {
	renewing := had != NoProducer
	switch {
	case t.State == "":
		if in.spareID < 0 {
			return errNeedsID
		}
		t.Producer, t.Previous, t.Marking = Producer{ID: in.spareID}, NoProducer, NoProducer
	case renewing && had.ID != t.Producer.ID && (had.ID != t.Previous.ID || had.Epoch < lastEpoch):
		return ErrFenced
	case t.State.Decided():
		return ErrEnding
	case t.State == Ongoing:
		return t.decide(in, PrepareAbort, true)
	case !renewing || had.Epoch == t.Epoch:
		if err := t.bumpEpoch(in); err != nil {
			return err
		}
		if !renewing {
			t.Previous.Epoch = -1
		}
	case had.Epoch != t.Previous.Epoch:
		return ErrFenced
	}
	t.State, t.Timeout, t.Began, t.Changed = Empty, timeout, -1, in.now
	return nil
}

func (t *Transaction) bumpEpoch(in stepInput) error {
	switch {
	case t.Epoch < lastEpoch:
		t.Previous.Epoch = t.Epoch
		t.Epoch++
	case in.spareID < 0:
		return errNeedsID
	default:
		t.Previous, t.Producer = t.Producer, Producer{ID: in.spareID}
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
func (t *Transaction) add(in stepInput, p Producer, parts Parts) error {
	if err := t.checkProducer(p); err != nil {
		return err
	}
	if t.State.Decided() {
		return ErrEnding
	}
	if t.State != Ongoing {
		t.State, t.Began, t.Changed = Ongoing, in.now, in.now
		t.Number++
	}
	t.Streams = slices.Compact(slices.Sorted(slices.Values(slices.Concat(t.Streams, parts.Streams))))
	t.Offsets = t.Offsets || parts.Offsets
	if len(t.Streams) > MaxPartitions {
		return ErrTooLarge
	}
	return nil
}

// end is EndTxn as before KIP-890, in which a producer keeps its epoch.
func (t *Transaction) end(in stepInput, p Producer, outcome State) error {
	switch err := t.checkProducer(p); {
	case err != nil:
		return err
	case t.State == Ongoing:
		return t.decide(in, outcome, false)
	case t.State != outcome && t.State != outcome.Completed():
		return ErrState
	}
	return nil
}

// endEpoch is EndTxn as in KIP-890, with a new epoch for each transaction. A retried request carries the previous
// epoch. A producer that does not know whether it has begun a transaction may abort anyway.
func (t *Transaction) endEpoch(in stepInput, p Producer, outcome State) error {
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
		return t.decide(in, outcome, true)
	case outcome == PrepareCommit:
		return ErrState
	}
	t.Began = in.now
	return t.decide(in, outcome, true)
}

func (t *Transaction) timedOut(now int64) bool {
	return t.State == Ongoing && t.Began+t.Timeout.Milliseconds() <= now
}

// timeOut aborts a transaction that is overdue, and fences its producer.
func (t *Transaction) timeOut(in stepInput) error {
	if !t.timedOut(in.now) {
		return nil
	}
	return t.decide(in, PrepareAbort, true)
}

func (t *Transaction) decide(in stepInput, outcome State, newEpoch bool) error {
	if outcome == PrepareCommit && t.Began == BeganBeforeLoss {
		return ErrFenced
	}
	t.Marking = t.Producer
	if newEpoch {
		t.Marking.Epoch++
		if err := t.bumpEpoch(in); err != nil {
			return err
		}
	}
	t.State, t.Offsets, t.Changed = outcome, false, in.now
	if len(t.Streams) == 0 {
		t.State = outcome.Completed()
	}
	return nil
}
