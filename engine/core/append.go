package core

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/pico/pico/internal/batch"
)

const (
	// MaxBatchBytes is the largest batch that can be appended.
	MaxBatchBytes = 64 << 20
	// MaxLabelBytes bounds [Writer.Name] and [Append.Order].
	MaxLabelBytes = 256
)

// ErrLogChanged means that [Append.Log] has ended, and may have lost appends that it never
// acknowledged. Send those again first.
var ErrLogChanged = errors.New("the log has changed")

// ErrUnknownProducer means that [Append.MayStart] has refused a batch. It may be sent again.
var ErrUnknownProducer = errors.New("the stream does not know the producer, whose earlier batches may still be on their way")

var errMemorySpent = errors.New("no memory for the append until a checkpoint ends")

// Append is one atomic addition to a stream.
type Append struct {
	// Batch is one Kafka record batch of version 2, such as [NewBatch] makes. The
	// engine copies it, reads only its header, and sets its base offset and leader
	// epoch. A batch with a producer id is appended at most once, and in sequence.
	// It may be empty if Close is set.
	Batch []byte
	// Match, if set, is where the stream must end.
	Match *int64
	// Writer, if it has a name, makes the append happen at most once, and in sequence.
	Writer Writer
	// Order, unless empty, must sort after that of every earlier append.
	Order string
	// Close closes the stream, after the batch.
	Close bool
	// More says that another append follows at once, so that the log may wait a
	// millisecond to carry both in one write.
	More bool

	// KeepOffsets stores the batch unchanged, at its own base offset, which may
	// leave a gap. Its sequence is remembered but not checked.
	KeepOffsets bool
	// EpochBase is added to the leader epoch that the batch gets. It must never fall in a stream, as
	// a restore goes by those epochs.
	EpochBase int32
	// Log, if not 0, is that of the caller's earlier appends. It keeps this one from
	// overtaking any of them that a failed log has lost.
	Log int64
	// Transaction, if not 0, lets a transactional batch begin the one of that number in the
	// stream. The caller has seen to it that the stream will get its [Ending].
	Transaction int64
	// MayStart, if set, decides whether a producer that the stream does not know may start at a sequence
	// above 0. It runs under the stream's lock. Without it a producer may, unless the stream has never held a record.
	MayStart func() bool

	ending *Ending // set if Batch is its marker
}

// Writer is a producer that names itself, and numbers its appends to a stream from
// 0 in each epoch. A higher epoch fences the lower ones. An append that is a little
// ahead of its turn waits half a second for those before it.
//
// An append with a number that has been used is taken for a repeat, whatever its batch, so raise
// Epoch whenever Sequence starts again. A stream may forget a writer after seven days of
// silence, or once 10,000 others have written.
type Writer struct {
	Name            string
	Epoch, Sequence int64
}

// Receipt says where a batch is.
type Receipt struct {
	// The batch has the offsets from Offset up to Next. With [ErrClosed] and
	// [ErrMismatch], and for a repeat of any but a writer's last append, both are
	// the stream's end.
	Offset, Next int64
	// Start is the stream's start.
	Start int64
	// Timestamp is the largest of the batch that an idempotent producer has repeated.
	Timestamp int64
	// Duplicate is set if an earlier append had already done this one's work.
	Duplicate bool
	// Closed is set if the stream takes no more records.
	Closed bool
	// Writer is the last append of [Append.Writer], or has sequence -1. It is also
	// set with [ErrSequence] and [ErrStaleProducer].
	Writer Writer
}

// Pending is an append's answer, which may not be true yet.
type Pending struct {
	receipt Receipt
	err     error
	// settled is closed when all that the answer rests on is durable.
	settled <-chan struct{}
	tenure  *tenure
}

// Refused returns the error of an append that is already known not to be
// written. It does not block.
func (p Pending) Refused() error {
	if p.settled == nil {
		return p.err
	}
	return nil
}

// Log is the one that the answer rests on, or 0.
func (p Pending) Log() int64 {
	if p.tenure == nil {
		return 0
	}
	return p.tenure.number
}

// Wait returns once the append is durable and readable, or has been refused. If
// ctx ends first, or the log does, it returns [ErrUnknownOutcome].
func (p Pending) Wait(ctx context.Context) (Receipt, error) {
	if p.settled == nil || isClosed(p.settled) {
		return p.receipt, p.err
	}
	var cause error
	select {
	case <-p.settled:
	case <-ctx.Done():
		cause = errors.Join(ctx.Err(), p.tenure.troubles.lasting(logWork))
	case <-p.tenure.ctx.Done():
		cause = context.Cause(p.tenure.ctx)
	}
	if isClosed(p.settled) {
		return p.receipt, p.err
	}
	// The cause is only quoted, or the error could also match one that means "not written".
	return Receipt{}, fmt.Errorf("%w: %q", ErrUnknownOutcome, cause.Error())
}

func isClosed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}

// Append is [Engine.Submit] followed by [Pending.Wait].
func (e *Engine) Append(ctx context.Context, id StreamID, a Append) (Receipt, error) {
	return e.Submit(ctx, id, a).Wait(ctx)
}

// Submit gives an append its place in the stream and in the log, and returns
// without waiting for the write, so that a caller can have many in flight, in
// order. It blocks only to load the stream, while memory is spent, or for a
// [Writer]'s turn. One that fails does not stop those after it, unless they have
// a Writer or a Match.
func (e *Engine) Submit(ctx context.Context, id StreamID, a Append) Pending {
	if err := a.check(); err != nil {
		return Pending{err: err}
	}
	return e.submit(ctx, id, a)
}

func (e *Engine) submit(ctx context.Context, id StreamID, a Append) Pending {
	t := e.current.Load()
	if log := a.Log; log != 0 && log != t.number {
		return Pending{err: ErrLogChanged}
	}
	cost := t.memory.cost(len(a.Batch) + len(a.Writer.Name) + len(a.Order))
	// While the log is failing, a quick "not written" serves a client better than
	// a long wait for "outcome unknown".
	refusal := t.troubles.lasting(logWork)
	if refusal == nil {
		refusal = t.takeMemory(ctx, cost)
	}
	if refusal == nil && a.ending == nil { // a marker is small, and readers wait for it
		if refusal = t.takeSpace(ctx); refusal != nil {
			t.memory.give(cost)
		}
	}
	if refusal != nil {
		return t.refuse(ctx, id, a, refusal)
	}
	a.Batch = bytes.Clone(a.Batch)
	p, admitted := t.admit(ctx, id, a, cost)
	if !admitted {
		t.memory.give(cost)
	}
	return p
}

func (a Append) check() error {
	if max(len(a.Writer.Name), len(a.Order)) > MaxLabelBytes || min(a.Writer.Epoch, a.Writer.Sequence) < 0 {
		return fmt.Errorf("%w: a writer's name and an order may have %d bytes, and its numbers cannot be negative", ErrInvalid, MaxLabelBytes)
	}
	if len(a.Batch) == 0 && a.Close {
		return nil
	}
	b, rest, err := batch.First(a.Batch)
	switch {
	case err != nil:
		return fmt.Errorf("%w: %w", ErrInvalid, err)
	case len(rest) > 0:
		return fmt.Errorf("%w: it has more than one batch", ErrInvalid)
	case b.Control() && !a.KeepOffsets:
		return fmt.Errorf("%w: only a transaction's coordinator writes markers", ErrInvalid)
	case len(b) > MaxBatchBytes:
		return fmt.Errorf("%w: it has %d bytes, and the limit is %d", ErrInvalid, len(b), MaxBatchBytes)
	case b.NextOffset()-b.BaseOffset() <= 0 || a.KeepOffsets && b.NextOffset() <= b.BaseOffset():
		return fmt.Errorf("%w: its batch has no offsets", ErrInvalid)
	}
	return nil
}
