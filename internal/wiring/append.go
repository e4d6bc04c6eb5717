package wiring

import "errors"

// ErrLogChanged means that [Append.Log] has ended, and may have lost appends that it never
// acknowledged. Send those again first.
var ErrLogChanged = errors.New("the log has changed")

// ErrUnknownProducer means that [Append.MayStart] has refused a batch. It may be sent again.
var ErrUnknownProducer = errors.New("the stream does not know the producer, whose earlier batches may still be on their way")

// Log is the one that an append's answer rests on, or 0.
type Log int64

// Append is the server's part of an append.
type Append struct {
	// KeepOffsets stores the batch unchanged, at its own base offset, which may
	// leave a gap. Its sequence is remembered but not checked.
	KeepOffsets bool
	// EpochBase is added to the leader epoch that the batch gets. It must never fall in a stream, as
	// a restore goes by those epochs.
	EpochBase int32
	// Log, if not 0, is that of the caller's earlier appends. It keeps this one from
	// overtaking any of them that a failed log has lost.
	Log Log
	// Transaction, if not 0, lets a transactional batch begin the one of that number in the
	// stream. The caller has seen to it that the stream will get its [Ending].
	Transaction int64
	// MayStart, if set, decides whether a producer that the stream does not know may start at a sequence
	// above 0. It runs under the stream's lock. Without it a producer may, unless the stream has never held a record.
	MayStart func() bool
}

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
