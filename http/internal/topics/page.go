package topics

import (
	"fmt"
	"iter"

	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/http/internal/web"
	"github.com/pico/pico/internal/batch"
)

// Range is what a client asks to read. If any record is available the page has at least one, however large.
type Range struct {
	// A From before the partition's start reads from the start, or with Exact fails with [errTrimmed].
	From  int64
	Exact bool
	// Until, unless it is 0, is the first offset that is not wanted.
	Until int64
	// MaxBytes counts keys, headers and bodies. For both limits, 0 means the default.
	MaxRecords, MaxBytes int64
}

// Page is consecutive records. It holds them in their stored form, but knows where they end before any is sent,
// because the response's headers must say so.
type Page struct {
	core.StreamInfo
	// From is where the page starts, and Next where the next one does.
	From, Next int64
	Count      int

	batches []batch.Batch
	claim   web.Claim
	// unread is the part of the page that has not been read into batches: see [Reader.ExtendToEnd].
	unread Range

	room         Range // what the page can still take
	full         bool
	storedBytes  int64
	decodedBytes int64 // of the largest batch, since they are decoded one at a time
}

// AskedFrom is the offset that the client asked for. It is before From if those records have been trimmed.
func (p *Page) AskedFrom() int64 { return p.room.From }

// UpToDate reports whether the page reaches the partition's end, or an open transaction.
func (p *Page) UpToDate() bool { return p.Next >= p.Stable }

// Final reports whether no record will ever follow the page.
func (p *Page) Final() bool { return p.Closed && p.Next >= p.End }

// Release drops the page's records, and returns their memory to the budget.
func (p *Page) Release() {
	p.batches = nil
	p.claim.Release()
}

// Records decodes the records that the page has in memory. An error ends the sequence.
func (p *Page) Records() iter.Seq2[batch.Record, error] {
	end := p.Next
	if p.unread.Until > 0 {
		end = p.unread.From
	}
	return func(yield func(batch.Record, error) bool) {
		for _, b := range p.batches {
			for record, err := range b.Records() {
				if err == nil && record.Offset < p.From {
					continue
				}
				if err == nil && record.Offset >= end || !yield(record, err) || err != nil {
					return
				}
			}
		}
	}
}

func (p *Page) addStep(step core.Page, measuring chan struct{}) error {
	p.storedBytes += int64(step.Bytes)
	for _, piece := range step.Batches {
		for len(piece) > 0 {
			b, rest, err := batch.First(piece)
			if err == nil && !b.Control() && !step.IsAborted(b.ProducerID(), b.BaseOffset()) {
				err = p.addBatch(b, measuring)
			}
			if err != nil {
				return fmt.Errorf("%w: decode the records from offset %d: %w", core.ErrDamaged, p.Next, err)
			}
			if p.full {
				return nil
			}
			piece = rest
		}
	}
	p.Next = step.Next
	return nil
}

// addBatch adds the records of b that fit. At the first record that does not fit, the page is full and the next page
// starts.
func (p *Page) addBatch(b batch.Batch, measuring chan struct{}) error {
	if b.Codec() != batch.None {
		measuring <- struct{}{}
		defer func() { <-measuring }()
	}
	var decoded int64
	taken := false
	for record, err := range b.Records() {
		if err != nil {
			return err
		}
		size := payloadBytes(record)
		decoded += size + recordFramingBytes + int64(len(record.Headers))*headerStructBytes
		if record.Offset < p.From || p.full {
			continue
		}
		size = max(size, 1) // or a page of empty records would have no end
		first := !taken && len(p.batches) == 0
		if record.Offset >= p.room.Until || !first && (p.room.MaxRecords == 0 || size > p.room.MaxBytes) {
			p.Next, p.full = record.Offset, true
			continue
		}
		p.Count++
		p.room.MaxRecords--
		p.room.MaxBytes -= size
		taken = true
	}
	if taken {
		p.batches = append(p.batches, b)
		if b.Codec() != batch.None {
			p.decodedBytes = max(p.decodedBytes, decoded)
		}
	}
	return nil
}

// unload releases the page's records, so that they are read again when they are sent.
func (p *Page) unload() {
	p.Release()
	p.unread = Range{From: p.From, Until: p.Next, Exact: true}
}
