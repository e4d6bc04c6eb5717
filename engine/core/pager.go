package core

import (
	"fmt"

	"github.com/pico/pico/internal/batch"
)

// A pager fills a page from runs.
type pager struct {
	Read
	Page
	full bool
	// hasTransactions is set if the page has a transactional batch, and fromStore if any batch may be from the store.
	hasTransactions, fromStore bool
	// recentAborted is the aborted transactions that the catalog may not have yet.
	recentAborted []Aborted
	// compacted is an offset up to which the stream was compacted before the page was begun.
	compacted int64
}

func (p *pager) limit() int64 {
	if p.Committed {
		return p.Stable
	}
	return p.End
}

// take adds the wanted batches of a run that ends at end. It leaves out the batches past
// the page's limit, which a later checkpoint may have put in the same run.
func (p *pager) take(end int64, buffers ...[]byte) error {
	for _, buffer := range buffers {
		from, to := 0, 0
		for to < len(buffer) && !p.full {
			b, _, err := batch.First(buffer[to:])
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
				p.hasTransactions = p.hasTransactions || b.Transactional()
			}
		}
		if to > from {
			p.Batches = append(p.Batches, buffer[from:to:to])
		}
	}
	if !p.full {
		p.Next = max(p.Next, min(end, p.limit()))
	}
	return nil
}
