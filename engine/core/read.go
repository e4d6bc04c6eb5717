package core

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
	// Committed ends the page at the stream's Stable offset, and fills [Page.Aborted].
	Committed bool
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
	// Aborted has the transactions whose records in the page a reader must skip, in the order
	// of their markers.
	Aborted []Aborted
}

// Read returns what is durable now, and does not wait for more: see
// [Engine.OnChange]. With [ErrOutOfRange] the page still describes the stream.
func (e *Engine) Read(ctx context.Context, id StreamID, r Read) (Page, error) {
	t := e.current.Load()
	for p := (pager{}); ; {
		p = pager{Read: r, Page: Page{Next: r.From}, clean: p.clean}
		if err := t.fill(ctx, id, &p); err != nil {
			return Page{StreamInfo: p.StreamInfo}, err
		}
		p.Start = min(p.Start, r.From) // a trim may have come meanwhile
		if r.Committed && p.transactional {
			if sound, err := t.listAborted(ctx, id, &p); err != nil {
				return Page{}, err
			} else if !sound {
				continue
			}
		}
		return p.Page, nil
	}
}

func (t *tenure) fill(ctx context.Context, id StreamID, p *pager) error {
	for {
		tailStart, err := t.readTail(ctx, id, p)
		switch {
		case err != nil:
			return err
		case p.Next < p.Start && p.Bytes == 0 || p.Next > p.End:
			return t.outOfRange(ctx, p.Next, p.StreamInfo)
		case p.Next >= min(tailStart, p.limit()) || p.Bytes > 0 || p.full:
			return nil
		case p.TailOnly:
			p.Cold = true
			return nil
		}
		// The tail may have moved on by the time that this returns, so look again.
		if err := t.readStored(ctx, id, p, tailStart); err != nil {
			if p.Bytes > 0 {
				return nil // the next read meets the error
			}
			return err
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
	if p.recentAborted = s.ledger.since(p.From); p.Bytes == 0 {
		p.clean = max(p.clean, s.compacted)
	}
	if p.Next < max(tailStart, p.Start) {
		p.stored = true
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

	// transactional is set if it has such a batch, and stored if it may be from the store.
	transactional, stored bool
	// recentAborted is those that the catalog may lack.
	recentAborted []Aborted
	// clean is an offset up to which the stream was compacted before the page was begun.
	clean int64
}

func (p *pager) limit() int64 {
	if p.Committed {
		return p.Stable
	}
	return p.End
}

// take adds the wanted batches of a run that ends at end. It leaves those past
// the page's limit, which a later checkpoint may have put in the same run.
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
			case b.NextOffset() > p.limit():
				p.full, p.Next = true, max(p.Next, min(b.BaseOffset(), p.limit()))
			case p.Bytes+len(b) > p.MaxBytes && (p.Bytes > 0 || !p.AtLeastOne):
				p.full = true
			default:
				to += len(b)
				p.Bytes, p.Next = p.Bytes+len(b), b.NextOffset()
				p.transactional = p.transactional || b.Transactional()
			}
		}
		if to > from {
			p.Batches = append(p.Batches, piece[from:to:to])
		}
	}
	if !p.full {
		p.Next = max(p.Next, min(end, p.limit()))
	}
	return nil
}
