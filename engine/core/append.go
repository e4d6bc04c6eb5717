package core

import (
	"context"
	"errors"
	"fmt"

	"github.com/pico/pico/engine/internal/work"
	"github.com/pico/pico/internal/batch"
)

const (
	// MaxBatchBytes is the largest batch that can be appended.
	MaxBatchBytes = 64 << 20
	// MaxLabelBytes bounds [Writer.Name] and [Append.Order].
	MaxLabelBytes = 256
)

// Append is one atomic addition to a stream.
type Append struct {
	// Batch is one Kafka record batch of version 2, such as [NewBatch] makes. The
	// engine copies it, reads only its header, and sets its base offset and leader
	// epoch. A batch with a producer id is appended at most once, and in sequence.
	// It may be empty if Close is set.
	Batch []byte
	// Match, if set, is the offset at which the stream must end.
	Match *int64
	// Writer, if it has a name, makes the append happen at most once, and in sequence.
	Writer Writer
	// Order, unless empty, must sort after the Order of every earlier append.
	Order string
	// Close closes the stream, after the batch.
	Close bool
	// More says that another append follows at once, so that the log may wait a millisecond to carry both in one write.
	More bool

	// KeepOffsets is for copying a partition. It stores the batch unchanged, at its own base offset, which
	// may leave a gap. The batch's sequence is remembered but not checked.
	KeepOffsets bool
	// EpochBase is added to the shard's epoch to make the batch's leader epoch. It must never fall within a stream.
	EpochBase int32
	// LeaderEpoch, if set, is the only leader epoch in which the batch may be admitted. In any other it gets [ErrNotOwner].
	// It is for a caller whose own checks hold only until the stream has had another owner.
	LeaderEpoch *int32
	// Log, if not 0, is the [Pending.Log] of the caller's earlier appends. If that log has failed and
	// may have lost them, this append gets [ErrLogChanged], and so cannot overtake them.
	Log int64
	// Transaction, if not 0, lets a transactional batch open the transaction with that number in
	// the stream. The caller has made sure that the stream will get the transaction's [Ending].
	Transaction int64
	// MayStart, if set, decides whether a producer that the stream does not know may start at a sequence above 0.
	// It runs under the stream's lock. If it is nil the producer may, unless the stream has never held a record.
	MayStart func() bool
	// Prepared, if set, stands for Batch. Submitting it spends it, whether or not it is admitted.
	Prepared *Prepared

	ending *Ending // set if Batch is a transaction's marker
}

// Writer is a producer that names itself, and numbers its appends to a stream from
// 0 in each epoch. A higher epoch fences the lower ones. An append that is a little
// ahead of its turn waits half a second for those before it.
//
// An append with a number that has been used is taken for a repeat, whatever its batch, so raise
// Epoch whenever Sequence starts again. A stream may forget a writer after seven days of
// silence, or once 10,000 other writers have written.
type Writer struct {
	Name            string
	Epoch, Sequence int64
}

// Receipt says where a batch is.
type Receipt struct {
	// The batch has the offsets from Offset up to Next. Both are the stream's end with [ErrClosed]
	// and [ErrMismatch], and for a repeat of an append that is not its writer's last.
	Offset, Next int64
	// Start is the stream's first offset.
	Start int64
	// Timestamp is the batch's largest timestamp, if an idempotent producer has repeated it.
	Timestamp int64
	// Duplicate is set if an earlier append had already done this one's work.
	Duplicate bool
	// Closed is set if the stream takes no more records.
	Closed bool
	// Writer describes the last append of [Append.Writer], with sequence -1 if there was none.
	// It is also set with [ErrSequence] and [ErrStaleProducer].
	Writer Writer
}

// Pending is an append's result, which is final only once the log entry that it depends on is durable.
type Pending struct {
	receipt Receipt
	err     error
	// durable is closed when that entry is durable. It is nil if the answer depends on no entry.
	durable <-chan struct{}
	life    *lifetime
}

// Refused returns the error of an append that is already known not to be written. It does not block.
func (p Pending) Refused() error {
	if p.durable == nil {
		return p.err
	}
	return nil
}

// Admitted reports whether the append has been given a place in the log. It does not block.
func (p Pending) Admitted() bool { return p.err == nil && !p.receipt.Duplicate }

// Ready reports whether [Pending.Wait] has its answer.
func (p Pending) Ready() bool { return p.durable == nil || work.Ready(p.durable) }

// Log is the number of the log that the answer depends on, or 0.
func (p Pending) Log() int64 {
	if p.life == nil {
		return 0
	}
	return p.life.log
}

// Wait returns once the append is durable and readable, or has been refused. If
// ctx ends first, or the log does, it returns [ErrUnknownOutcome].
func (p Pending) Wait(ctx context.Context) (Receipt, error) {
	if p.Ready() {
		return p.receipt, p.err
	}
	var cause error
	select {
	case <-p.durable:
	case <-ctx.Done():
		cause = errors.Join(ctx.Err(), p.life.retrier.Failing(work.Log))
	case <-p.life.ctx.Done():
		cause = context.Cause(p.life.ctx)
	}
	if work.Ready(p.durable) {
		return p.receipt, p.err
	}
	// The cause is quoted, not wrapped, or the error could also match one that means "not written".
	return Receipt{}, fmt.Errorf("%w: %q", ErrUnknownOutcome, cause.Error())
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
