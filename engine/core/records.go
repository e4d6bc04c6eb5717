package core

import (
	"cmp"
	"fmt"
	"iter"

	"github.com/pico/pico/internal/batch"
)

// Record is one record of a batch. A nil key or value differs from an empty one.
type Record struct {
	Offset int64
	// Timestamp is in Unix milliseconds, and retention goes by it. With -1 there is none, and
	// retention goes by the time of the append.
	Timestamp  int64
	Key, Value []byte
	Headers    []Header
}

// Header is a record's header.
type Header struct {
	Key   string
	Value []byte
}

// NewBatch encodes one or more records for [Append.Batch]. It ignores their offsets, and stores
// a Timestamp of 0 as -1: one that was left out is not from 1970, to expire at once.
func NewBatch(records ...Record) []byte {
	converted := make([]batch.Record, len(records))
	for i, r := range records {
		converted[i] = batch.Record{Timestamp: cmp.Or(r.Timestamp, -1), Key: r.Key, Value: r.Value}
		for _, h := range r.Headers {
			converted[i].Headers = append(converted[i].Headers, batch.Header(h))
		}
	}
	return batch.Build(converted, batch.Options{})
}

// Records decodes the page's records from offset from on, since its first batch
// may begin earlier, and skips [Page.Aborted]. Their bytes must not be changed. An error ends the sequence.
func (p Page) Records(from int64) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		for b, err := range batchesIn(p.Batches) {
			if err != nil {
				yield(Record{}, err)
				return
			}
			if b.Control() || p.IsAborted(b.ProducerID(), b.BaseOffset()) {
				continue
			}
			for r, err := range b.Records() {
				if err != nil {
					yield(Record{}, fmt.Errorf("%w: the batch at offset %d: %w", ErrDamaged, b.BaseOffset(), err))
					return
				}
				if r.Offset >= from && !yield(publicRecord(r), nil) {
					return
				}
			}
		}
	}
}

func publicRecord(r batch.Record) Record {
	out := Record{Offset: r.Offset, Timestamp: r.Timestamp, Key: r.Key, Value: r.Value}
	for _, h := range r.Headers {
		out.Headers = append(out.Headers, Header(h))
	}
	return out
}

// batchesIn splits pieces into their batches. An error ends the sequence.
func batchesIn(pieces [][]byte) iter.Seq2[batch.Batch, error] {
	return func(yield func(batch.Batch, error) bool) {
		for _, piece := range pieces {
			for len(piece) > 0 {
				b, rest, err := batch.First(piece)
				if err != nil {
					yield(nil, fmt.Errorf("%w: %w", ErrDamaged, err))
					return
				}
				if piece = rest; !yield(b, nil) {
					return
				}
			}
		}
	}
}
