package streams

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"math"

	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/internal/batch"
)

const (
	// maxPageBytes bounds a page, as stored and as decoded, but for its first record.
	maxPageBytes     = 16 << 20
	defaultPageBytes = 4 << 20
	// stepBytes is how much is asked of the engine at a time, so that a read of a
	// few records does not fetch a whole page.
	stepBytes = 1 << 20
	// crowdedPageBytes is the whole of a page while the budget is crowded, so that a
	// few slow readers of large pages cannot hold up all the others.
	crowdedPageBytes = 64 << 10
	// A reader that asks for no more than skimRecords gets no read-ahead.
	skimRecords = 100
)

// Range is what a client asks to read. A page that could have a record has at
// least one, whatever its size.
type Range struct {
	// From before the partition's start means the start, or with Exact [errTrimmed].
	From  int64
	Exact bool
	// Until, unless it is 0, is the first offset that is not wanted.
	Until int64
	// MaxBytes counts keys, headers and bodies. Each has a default if it is 0.
	MaxRecords, MaxBytes int64
}

// Page is some consecutive records. Where it ends is known before any is sent, as
// a response's headers need, yet it holds them only in their stored form.
type Page struct {
	core.StreamInfo
	// From is where the page starts, and Next where the next one does.
	From, Next int64
	Count      int

	batches []batch.Batch
	claim   claim
	// unread is the end of a page that is longer than its batches: see [Partition.Lengthen].
	unread Range

	room         Range // what the page can still take
	full         bool
	storedBytes  int64
	decodedBytes int64 // of the largest batch, since they are decoded one at a time
}

// AskedFrom is where the page was to start. It is before From if those records have been trimmed.
func (p *Page) AskedFrom() int64 { return p.room.From }

// UpToDate reports whether the page reaches the partition's end, or an open transaction.
func (p *Page) UpToDate() bool { return p.Next >= p.Stable }

// Final reports whether no record will ever follow the page.
func (p *Page) Final() bool { return p.Closed && p.Next >= p.End }

// Release drops the page's records, and gives their memory back to the budget.
func (p *Page) Release() {
	p.batches = nil
	p.claim.release()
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

// Read never waits for new records. The caller releases the page, unless there
// is an error.
func (p Partition) Read(ctx context.Context, want Range) (*Page, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	want.MaxRecords, want.MaxBytes = cmp.Or(want.MaxRecords, math.MaxInt64), min(cmp.Or(want.MaxBytes, defaultPageBytes), maxPageBytes)
	want.Until = cmp.Or(want.Until, math.MaxInt64)
	page := &Page{From: want.From, Next: want.From, room: want, claim: claim{budget: p.service.reads}}
	for {
		step := int64(stepBytes)
		if p.service.reads.crowded() {
			if len(page.batches) > 0 {
				return page, nil
			}
			step = crowdedPageBytes
		}
		if err := p.extend(ctx, page, step); err != nil {
			page.Release()
			return nil, err
		}
		if page.full || page.UpToDate() || page.Next >= want.Until || page.storedBytes >= maxPageBytes || page.room.MaxRecords == 0 {
			return page, nil
		}
	}
}

// extend adds one step to page.
func (p Partition) extend(ctx context.Context, page *Page, bytes int64) error {
	// The tail is in memory anyway, and crowds of live readers take little of it each.
	read := core.Read{From: page.Next, MaxBytes: int(bytes), AtLeastOne: true, TailOnly: true, Committed: true}
	step, err := p.handle.Read(ctx, read)
	if step.Cold {
		if err := page.claim.resize(ctx, page.storedBytes+page.decodedBytes+bytes); err != nil {
			return err
		}
		if read.TailOnly = false; page.room.MaxRecords > skimRecords {
			read.Ahead = int(min(page.room.MaxBytes, 8*bytes))
		}
		step, err = p.handle.Read(ctx, read)
	}
	if len(page.batches) > 0 && step.Start > max(page.Start, page.From) {
		page.full = true // it was trimmed meanwhile, and a page tells of the stream that had its records
		return nil
	}
	page.StreamInfo = step.StreamInfo
	switch outOfRange := errors.Is(err, core.ErrOutOfRange); {
	case outOfRange && page.Next < step.Start && page.room.Exact:
		return fmt.Errorf("%w: the stream now starts at %d", errTrimmed, step.Start)
	case outOfRange && page.Next < step.Start:
		page.From, page.Next = step.Start, step.Start
		return nil
	case outOfRange:
		return pastEnd(page.Next, step.End)
	case err != nil:
		return err
	}
	if err := page.addStep(step, p.service.measuring); err != nil {
		return err
	}
	return page.claim.resize(ctx, page.storedBytes+page.decodedBytes)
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

// addBatch takes the records of b that fit. If one does not, the page is full and
// the next starts there.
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
		if first := !taken && len(p.batches) == 0; record.Offset >= p.room.Until || !first && (p.room.MaxRecords == 0 || size > p.room.MaxBytes) {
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
