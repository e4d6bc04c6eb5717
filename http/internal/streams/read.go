package streams

import (
	"context"
	"errors"
	"fmt"
	"iter"

	"github.com/pico/pico/engine"
	"github.com/pico/pico/internal/batch"
)

const (
	// MaxPageBytes bounds a page, as stored and as decoded, but for its first record.
	MaxPageBytes = 16 << 20
	// stepBytes is how much is asked of the engine at a time, so that a read of a
	// few records does not fetch a whole page.
	stepBytes = 1 << 20
	// crowdedPageBytes is the whole of a page while the budget is crowded, so that a
	// few slow readers of large pages cannot hold up all the others.
	crowdedPageBytes = 64 << 10
)

// PastEndError means that a read starts beyond the partition's end.
type PastEndError struct{ From, End int64 }

func (e PastEndError) Error() string {
	return fmt.Sprintf("%d is past the end of the stream, which is at %d", e.From, e.End)
}

func (PastEndError) Unwrap() error { return engine.ErrOutOfRange }

// Range is what a client asks to read. A page that could have a record has at
// least one, whatever its size.
type Range struct {
	From int64 // before the partition's start means from the start
	// MaxBytes counts keys, headers and bodies.
	MaxRecords, MaxBytes int64
}

// Page is some consecutive records. Where it ends is known before any is sent, as
// a response's headers need, yet it holds them only in their stored form.
type Page struct {
	engine.StreamInfo
	// Next is where the next page starts.
	Next int64

	from    int64
	batches []batch.Batch
	claim   claim

	room         Range // what the page can still take
	full         bool
	storedBytes  int64
	decodedBytes int64 // of the largest batch, since they are decoded one at a time
}

// UpToDate reports whether the page reaches the partition's end.
func (p *Page) UpToDate() bool { return p.Next >= p.End }

// Release gives the page's memory back to the budget.
func (p *Page) Release() { p.claim.release() }

// Records decodes the page. An error ends the sequence.
func (p *Page) Records() iter.Seq2[batch.Record, error] {
	return func(yield func(batch.Record, error) bool) {
		for _, b := range p.batches {
			for record, err := range b.Records() {
				if err == nil && record.Offset < p.from {
					continue
				}
				if err == nil && record.Offset >= p.Next || !yield(record, err) || err != nil {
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
	want.MaxBytes = min(want.MaxBytes, MaxPageBytes)
	page := &Page{from: want.From, Next: want.From, room: want, claim: claim{budget: p.service.reads}}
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
		if page.full || page.UpToDate() || page.storedBytes >= MaxPageBytes || page.room.MaxRecords == 0 {
			return page, nil
		}
	}
}

// extend adds one step to page.
func (p Partition) extend(ctx context.Context, page *Page, bytes int64) error {
	if err := page.claim.resize(ctx, page.storedBytes+page.decodedBytes+bytes); err != nil {
		return err
	}
	step, err := p.handle.Read(ctx, engine.Read{From: page.Next, MaxBytes: int(bytes), AtLeastOne: true})
	page.StreamInfo = step.StreamInfo
	switch outOfRange := errors.Is(err, engine.ErrOutOfRange); {
	case outOfRange && page.Next < step.Start:
		page.Next, page.full = step.Start, len(page.batches) > 0
		if !page.full {
			page.from = step.Start
		}
		return nil
	case outOfRange:
		return PastEndError{From: page.Next, End: step.End}
	case err != nil:
		return err
	}
	select {
	case p.service.measuring <- struct{}{}:
	case <-ctx.Done():
		return fmt.Errorf("%w: %w", engine.ErrUnavailable, ctx.Err())
	}
	err = page.addStep(step)
	<-p.service.measuring
	if err != nil {
		return err
	}
	return page.claim.resize(ctx, page.storedBytes+page.decodedBytes)
}

func (p *Page) addStep(step engine.Page) error {
	p.storedBytes += int64(step.Bytes)
	for _, piece := range step.Batches {
		for len(piece) > 0 {
			b, rest, err := batch.First(piece)
			if err == nil {
				err = p.addBatch(b)
			}
			if err != nil {
				return fmt.Errorf("%w: decode the records from offset %d: %w", engine.ErrDamaged, p.Next, err)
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
func (p *Page) addBatch(b batch.Batch) error {
	if b.Control() {
		return nil
	}
	var decoded int64
	taken := false
	for record, err := range b.Records() {
		if err != nil {
			return err
		}
		size := payloadBytes(record)
		decoded += size + recordFramingBytes + int64(len(record.Headers))*headerStructBytes
		if record.Offset < p.from || p.full {
			continue
		}
		size = max(size, 1) // or a page of empty records would have no end
		if first := !taken && len(p.batches) == 0; !first && (p.room.MaxRecords == 0 || size > p.room.MaxBytes) {
			p.Next, p.full = record.Offset, true
			continue
		}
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
