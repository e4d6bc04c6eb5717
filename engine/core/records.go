package core

import (
	"cmp"
	"iter"

	"github.com/pico/pico/engine/internal/dataobj"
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
// a Timestamp of 0 as -1, so that a record whose timestamp was left out does not count as from 1970 and expire at once.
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

// Records decodes the page's records that are at or after the offset from, since the first batch may begin
// earlier. It skips markers and [Page.Aborted]. The records' bytes must not be changed. An error ends the sequence.
func (p Page) Records(from int64) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		for b, err := range dataobj.Batches(p.Batches) {
			if err != nil {
				yield(Record{}, err)
				return
			}
			if b.Control() || p.IsAborted(b.ProducerID(), b.BaseOffset()) {
				continue
			}
			for r, err := range b.Records() {
				if err != nil {
					yield(Record{}, dataobj.BatchError(b, err))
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
