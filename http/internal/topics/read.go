package topics

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/http/internal/web"
)

const (
	// maxPageBytes limits a page, both as stored and as decoded. Only its first record may exceed the limit.
	maxPageBytes     = 16 << 20
	defaultPageBytes = 4 << 20
	// stepBytes is how much is asked of the engine at a time, so that a read of a
	// few records does not fetch a whole page.
	stepBytes = 1 << 20
	// lowMemoryPageBytes is the size of a page while memory is low, so that a few slow readers of large pages cannot
	// hold up everyone else.
	lowMemoryPageBytes = 64 << 10
	// A reader that asks for no more than smallReadRecords gets no read-ahead.
	smallReadRecords = 100
)

// Reader reads pages from the partitions that this node owns, within a memory budget.
type Reader struct {
	memory web.Memory
	// measuring limits how many batches are decompressed at once to learn their size. Until then they cannot be charged.
	measuring chan struct{}
	// serving ends when live reads must end.
	serving     context.Context
	pollTimeout time.Duration
}

// Read reads a page, and never waits for new records. Unless there is an error, the caller must release the page.
func (r *Reader) Read(ctx context.Context, p Partition, want Range) (*Page, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	want.MaxRecords, want.MaxBytes = cmp.Or(want.MaxRecords, math.MaxInt64), min(cmp.Or(want.MaxBytes, defaultPageBytes), maxPageBytes)
	want.Until = cmp.Or(want.Until, math.MaxInt64)
	page := &Page{From: want.From, Next: want.From, room: want, claim: r.memory.Claim()}
	for {
		step := int64(stepBytes)
		if r.memory.Low() {
			if len(page.batches) > 0 {
				return page, nil
			}
			step = lowMemoryPageBytes
		}
		if err := r.readStep(ctx, p, page, step); err != nil {
			page.Release()
			return nil, err
		}
		if page.full || page.UpToDate() || page.Next >= want.Until || page.storedBytes >= maxPageBytes || page.room.MaxRecords == 0 {
			return page, nil
		}
	}
}

// readStep makes one read of the engine, and adds the records to page.
func (r *Reader) readStep(ctx context.Context, p Partition, page *Page, bytes int64) error {
	// Try the tail first, without reserving memory: it is in memory already, and each live reader takes little of it.
	read := core.Read{From: page.Next, MaxBytes: int(bytes), AtLeastOne: true, TailOnly: true, Committed: true}
	step, err := p.handle.Read(ctx, read)
	if step.Cold {
		read.TailOnly, read.Budgeted = false, true
		if page.room.MaxRecords > smallReadRecords {
			read.Ahead = int(min(page.room.MaxBytes, 8*bytes))
		}
		for ; read.MaxBytes > 0; read.MaxBytes = step.Needs {
			if err := page.claim.Resize(ctx, page.storedBytes+page.decodedBytes+int64(read.MaxBytes)); err != nil {
				return err
			}
			step, err = p.handle.Read(ctx, read)
		}
	}
	if len(page.batches) > 0 && step.Start > max(page.Start, page.From) {
		page.full = true // trimmed since the last step; keep the page's Start consistent with its records
		return nil
	}
	page.StreamInfo = step.StreamInfo
	switch outOfRange := errors.Is(err, core.ErrOutOfRange); {
	case outOfRange && page.Next < step.Start && page.room.Exact:
		return fmt.Errorf("%w: the partition now starts at %d", errTrimmed, step.Start)
	case outOfRange && page.Next < step.Start:
		page.From, page.Next = step.Start, step.Start
		return nil
	case outOfRange:
		return pastEnd(page.Next, step.End)
	case err != nil:
		return err
	}
	if err := page.addStep(step, r.measuring); err != nil {
		return err
	}
	return page.claim.Resize(ctx, page.storedBytes+page.decodedBytes)
}

// Poll is [Reader.Read], but waits for a record until the long poll's timeout.
func (r *Reader) Poll(ctx context.Context, p Partition, want Range) (*Page, error) {
	waiting, cancel := web.LiveContext(ctx, r.serving, r.pollTimeout)
	defer cancel()
	page, err := r.readNext(ctx, waiting, p, want)
	if ended := context.Cause(ctx); errors.Is(ended, auth.ErrUnauthenticated) {
		if err == nil {
			page.Release()
		}
		return nil, ended
	}
	return page, err
}

// readNext waits for records. It returns an empty page only at the end of a closed partition, or once waiting has
// ended. The end of waiting does not interrupt a read that has begun.
func (r *Reader) readNext(ctx, waiting context.Context, p Partition, want Range) (*Page, error) {
	for {
		page, err := r.Read(ctx, p, want)
		if err != nil || page.Count > 0 || page.Final() {
			return page, err
		}
		page.Release()
		want.From = page.Next
		if !awaitRecords(waiting, p, want.From) {
			return page, nil
		}
	}
}

// awaitRecords waits until the partition may have records at from, and reports whether to read again. It ignores
// errors, because that read will return them.
func awaitRecords(waiting context.Context, p Partition, from int64) bool {
	changed := make(chan struct{}, 1)
	if stop, err := p.handle.Watch(waiting, changed); err == nil {
		defer stop()
		if info, err := p.handle.Stat(waiting); err == nil && info.Stable <= from && (!info.Closed || info.End > from) {
			timeout := time.NewTimer(p.handle.MaxReadWait(time.Hour))
			defer timeout.Stop()
			select {
			case <-changed:
			case <-timeout.C:
			case <-waiting.Done():
			}
		}
	}
	return waiting.Err() == nil
}

// ExtendToEnd makes a page reach to where the partition ended when the page was read, or to maxRecords records if that
// is not 0. The added records are not in Count. They are read a part at a time, while the page is sent.
func (r *Reader) ExtendToEnd(ctx context.Context, p Partition, page *Page, maxRecords int64) error {
	if page.UpToDate() || maxRecords > 0 && int64(page.Count) >= maxRecords {
		return nil
	}
	if maxRecords == 0 || maxRecords >= page.Stable-page.From {
		page.Next, page.unread = page.Stable, Range{From: page.Next, Until: page.Stable, Exact: true}
		return nil
	}
	// Offsets can have gaps, so only reading the records shows where maxRecords of them end.
	page.Release()
	rest := Range{From: page.Next, Until: page.Stable, Exact: true, MaxRecords: maxRecords - int64(page.Count)}
	err := r.eachPart(ctx, p, rest, func(part *Page) error {
		page.Next = part.Next
		return nil
	})
	page.unload()
	return err
}

// eachPart reads a range that has an end, with one page in memory at a time.
func (r *Reader) eachPart(ctx context.Context, p Partition, rest Range, visit func(*Page) error) error {
	for limited := rest.MaxRecords > 0; rest.From < rest.Until && (!limited || rest.MaxRecords > 0); {
		part, err := r.Read(ctx, p, rest)
		if err != nil {
			return err
		}
		err = visit(part)
		part.Release()
		if err != nil {
			return err
		}
		if part.Next <= rest.From {
			return fmt.Errorf("%w: the partition no longer reaches offset %d", core.ErrUnavailable, rest.Until)
		}
		rest.From = part.Next
		if limited {
			rest.MaxRecords -= int64(part.Count)
		}
	}
	return nil
}
