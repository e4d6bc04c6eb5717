package topics

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/http/internal/web"
	"github.com/pico/pico/internal/batch"
)

const (
	// maxAppendRecords limits the records in one append. A record can be two bytes in a body, but takes far more
	// memory.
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

// Append stores all the records or none, under the conditions in a, and waits until they are durable. There may be no
// records if a closes the partition. The batch's memory is charged to body. Append iterates over records twice: first
// to measure them, and then, with the memory acquired, to build the batch. If the partition's state causes an error,
// the receipt describes that state.
func (p Partition) Append(ctx context.Context, body *web.Body, records iter.Seq[batch.Record], a core.Append) (Receipt, error) {
	count, cost, err := measureAppend(records)
	if err == nil && count == 0 && !a.Close {
		err = web.BadRequest("the body has no records")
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
			return 0, 0, fmt.Errorf("%w: it may have %d records; send fewer at a time", web.ErrTooLarge, maxAppendRecords)
		}
		if payload > core.MaxBatchBytes {
			return 0, 0, fmt.Errorf("%w: its keys and bodies may total %d bytes; send less at a time", web.ErrTooLarge, core.MaxBatchBytes)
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
