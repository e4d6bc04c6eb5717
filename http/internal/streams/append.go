package streams

import (
	"context"
	"fmt"
	"iter"
	"time"

	"github.com/pico/pico/engine"
	"github.com/pico/pico/internal/batch"
)

const (
	// MaxAppendRecords bounds the records of one append, each of which costs far
	// more memory than the two bytes that a line can be.
	MaxAppendRecords = 1_000_000

	// The size of a [batch.Record] and of a [batch.Header].
	recordStructBytes, headerStructBytes = 88, 40
	// The most that a batch spends on a record's lengths and deltas, and on a header's.
	recordFramingBytes, headerFramingBytes = 24, 10
)

// Receipt says where an append went, and the time that its records were given.
type Receipt struct {
	engine.Receipt
	Timestamp int64
}

// Append stores all the records or none, and waits until they are durable. They
// come from body, whose claim on the budget pays for the batch too. It goes
// through records twice: to learn their cost, and once that is paid to keep them.
func (p Partition) Append(ctx context.Context, body *Body, records iter.Seq[batch.Record]) (Receipt, error) {
	count, cost, err := measureAppend(records)
	if err != nil {
		return Receipt{}, err
	}
	if err := body.claim.resize(ctx, int64(cap(body.Data))+cost); err != nil {
		return Receipt{}, err
	}
	now := time.Now().UnixMilli()
	stamped := make([]batch.Record, 0, count)
	for record := range records {
		record.Timestamp = now
		stamped = append(stamped, record)
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	receipt, err := p.handle.Append(ctx, engine.Append{Batch: batch.Build(stamped, batch.Options{})})
	return Receipt{Receipt: receipt, Timestamp: now}, err
}

func measureAppend(records iter.Seq[batch.Record]) (count int, costBytes int64, _ error) {
	var payload int64
	for record := range records {
		count++
		payload += payloadBytes(record)
		costBytes += recordStructBytes + recordFramingBytes + int64(len(record.Headers))*(headerStructBytes+headerFramingBytes)
		if count > MaxAppendRecords {
			return 0, 0, fmt.Errorf("%w: it may have %d records; send fewer at a time", ErrTooLarge, MaxAppendRecords)
		}
		if payload > engine.MaxBatchBytes {
			return 0, 0, fmt.Errorf("%w: its keys and bodies may come to %d bytes; send less at a time", ErrTooLarge, engine.MaxBatchBytes)
		}
	}
	if count == 0 {
		return 0, 0, fmt.Errorf("%w: the body has no records", ErrBadRequest)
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
