package core

import (
	"fmt"

	"github.com/pico/pico/engine/internal/local"
	"github.com/pico/pico/internal/batch"
	"github.com/pico/pico/internal/piece"
)

// lending is what [Engine.Lend] asks for.
type lending struct {
	inPieces bool
	loan     *Loan
}

// A pager fills a page from runs.
type pager struct {
	Read
	LentPage
	lending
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
		switch {
		case to == from:
		case !p.inPieces:
			p.Batches = append(p.Batches, buffer[from:to:to])
		default:
			p.Pieces = append(p.Pieces, piece.Piece{Bytes: buffer[from:to:to]})
		}
	}
	if !p.full {
		p.Next = max(p.Next, min(end, p.limit()))
	}
	return nil
}

// takeLent is take for a run that is lent. The run must end within the page's limit.
func (p *pager) takeLent(run *local.Run, layout local.Layout) {
	position, length, next := layout.Cut(p.Next, p.MaxBytes-p.Bytes, p.AtLeastOne && p.Bytes == 0)
	p.Bytes, p.Next, p.full = p.Bytes+length, next, next < run.End
	p.hasTransactions = p.hasTransactions || layout.Transactional
	p.Pieces = run.AppendPieces(p.Pieces, position, length)
}
