package engine

import (
	"context"
	"fmt"
	"sort"

	"github.com/pico/pico/internal/batch"
)

// Read asks for whole batches, beginning with the one that has offset From, or
// if From is in a gap the next one.
type Read struct {
	From int64
	// MaxBytes bounds the page. It only ever cuts the end off.
	MaxBytes int
	// AtLeastOne returns the first batch even if it is larger than MaxBytes.
	AtLeastOne bool
	// TailOnly keeps the read from waiting for the store. See [Page.Cold].
	TailOnly bool
	// Ahead is how many bytes past the page to fetch from the store in the
	// background, for a caller that will read on.
	Ahead int
}

// Page is the answer to a [Read]. It may be shorter than MaxBytes allows.
type Page struct {
	StreamInfo
	// Batches is pieces, each one or more whole batches. They are shared with other
	// readers and must not be changed, and they stay valid for ever.
	Batches [][]byte
	// Bytes is the size of all the pieces.
	Bytes int
	// Next is where to read on from.
	Next int64
	// Cold is set if a TailOnly read stopped because it needed the store.
	Cold bool
}

// Read returns what is durable now, and does not wait for more: see
// [Engine.Watch]. With [ErrOutOfRange] the page still describes the stream.
func (e *Engine) Read(ctx context.Context, id StreamID, r Read) (Page, error) {
	t := e.current.Load()
	p := pager{Read: r, Page: Page{Next: r.From}}
	for {
		tailStart, err := t.readTail(ctx, id, &p)
		switch {
		case err != nil:
			return Page{}, err
		case p.Next < p.Start && p.Bytes == 0 || p.Next > p.End:
			return Page{StreamInfo: p.StreamInfo}, t.outOfRange(ctx, p.Next, p.StreamInfo)
		case p.Next >= tailStart || p.Bytes > 0 || p.full:
			return p.Page, nil
		case r.TailOnly:
			p.Cold = true
			return p.Page, nil
		}
		// The tail may have moved on by the time that this returns, so look again.
		if err := t.readStored(ctx, id, &p, tailStart); err != nil {
			if p.Bytes > 0 {
				return p.Page, nil // the next read meets the error
			}
			return Page{}, err
		}
	}
}

// readTail fills the page from memory, if that is where it goes on.
func (t *tenure) readTail(ctx context.Context, id StreamID, p *pager) (tailStart int64, err error) {
	s, err := t.lockStream(ctx, id)
	if err != nil {
		return 0, err
	}
	defer s.mu.Unlock()
	p.StreamInfo, tailStart = s.visible, s.tailStart()
	if p.Next < max(tailStart, p.Start) {
		return tailStart, nil
	}
	first := sort.Search(len(s.tail), func(i int) bool { return s.tail[i].End > p.Next })
	for _, run := range s.tail[first:] {
		if p.full {
			break
		}
		if err := p.take(run.End, run.Batches...); err != nil {
			return 0, err
		}
	}
	return tailStart, nil
}

// A pager fills a page from runs.
type pager struct {
	Read
	Page
	full bool
}

// take adds the wanted batches of a run that ends at end. It leaves those past
// the page's End, which a later checkpoint may have put in the same run.
func (p *pager) take(end int64, pieces ...[]byte) error {
	for _, piece := range pieces {
		from, to := 0, 0
		for to < len(piece) && !p.full {
			b, _, err := batch.First(piece[to:])
			switch {
			case err != nil:
				return fmt.Errorf("%w: after offset %d: %w", ErrDamaged, p.Next, err)
			case b.NextOffset() <= p.Next:
				to += len(b)
				from = to
			case b.NextOffset() > p.End, p.Bytes+len(b) > p.MaxBytes && (p.Bytes > 0 || !p.AtLeastOne):
				p.full = true
			default:
				to += len(b)
				p.Bytes, p.Next = p.Bytes+len(b), b.NextOffset()
			}
		}
		if to > from {
			p.Batches = append(p.Batches, piece[from:to:to])
		}
	}
	if !p.full {
		p.Next = max(p.Next, min(end, p.End))
	}
	return nil
}
