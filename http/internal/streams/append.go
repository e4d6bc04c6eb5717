package streams

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/internal/batch"
)

const (
	// maxAppendRecords bounds the records of one append, each of which costs far
	// more memory than the two bytes that a line can be.
	maxAppendRecords = 1_000_000

	// The size of a [batch.Record] and of a [batch.Header].
	recordStructBytes, headerStructBytes = 88, 40
	// The most that a batch spends on a record's lengths and deltas, and on a header's.
	recordFramingBytes, headerFramingBytes = 24, 10
)

// Receipt says where an append went, and the time that its records were given.
type Receipt struct {
	core.Receipt
	Timestamp int64
}

// Append stores all the records or none, on the conditions in a, and waits until
// they are durable. There may be none if a closes. They come from body, whose claim
// on the budget pays for the batch too. It goes through records twice: to learn their
// cost, and once that is paid to keep them.
//
// With a refusal that rests on the partition's state, the receipt describes that.
func (p Partition) Append(ctx context.Context, body *Body, records iter.Seq[batch.Record], a core.Append) (Receipt, error) {
	count, cost, err := measureAppend(records)
	if err == nil && count == 0 && !a.Close {
		err = BadRequest("the body has no records")
	}
	if err == nil {
		err = body.Reserve(ctx, cost)
	}
	if err != nil {
		return Receipt{}, err
	}
	now := time.Now().UnixMilli()
	stamped := make([]batch.Record, 0, count)
	for record := range records {
		record.Timestamp = now
		stamped = append(stamped, record)
	}
	if count > 0 {
		a.Batch = batch.Build(stamped, batch.Options{Producer: tagOf(a.Writer)})
	}
	return p.submit(ctx, a, now)
}

func (p Partition) submit(ctx context.Context, a core.Append, now int64) (Receipt, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	receipt, err := p.handle.Append(ctx, a)
	if errors.Is(err, core.ErrClosed) || errors.Is(err, core.ErrMismatch) {
		err = endError{err, receipt.Next}
	}
	return Receipt{Receipt: receipt, Timestamp: now}, err
}

func measureAppend(records iter.Seq[batch.Record]) (count int, costBytes int64, _ error) {
	var payload int64
	for record := range records {
		count++
		payload += payloadBytes(record)
		costBytes += recordStructBytes + recordFramingBytes + int64(len(record.Headers))*(headerStructBytes+headerFramingBytes)
		if count > maxAppendRecords {
			return 0, 0, fmt.Errorf("%w: it may have %d records; send fewer at a time", errTooLarge, maxAppendRecords)
		}
		if payload > core.MaxBatchBytes {
			return 0, 0, fmt.Errorf("%w: its keys and bodies may come to %d bytes; send less at a time", errTooLarge, core.MaxBatchBytes)
		}
	}
	return count, batch.HeaderSize + costBytes + payload, nil
}

// payloadBytes is the size of what a client put in a record.
func payloadBytes(record batch.Record) int64 {
	size := len(record.Key) + len(record.Value)
	for _, header := range record.Headers {
		size += len(header.Key) + len(header.Value)
	}
	return int64(size)
}
