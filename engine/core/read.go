package core

import (
	"cmp"
	"context"
	"slices"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/internal/dataobj"
	"github.com/pico/pico/engine/internal/local"
	"github.com/pico/pico/engine/internal/wal"
	"github.com/pico/pico/engine/internal/work"
	"github.com/pico/pico/internal/piece"
)

// Read asks for whole batches, beginning with the batch that has the offset From. If From is in a gap, it begins with the next batch.
type Read struct {
	From int64
	// MaxBytes bounds the page, which ends before the first batch that does not fit.
	MaxBytes int
	// AtLeastOne returns the first batch even if it is larger than MaxBytes.
	AtLeastOne bool
	// Budgeted is for a caller that has reserved memory for only MaxBytes. A stored batch of over 2 MiB that does not fit
	// is then left out, even with AtLeastOne. See [Page.Needs].
	Budgeted bool
	// TailOnly keeps the read from waiting for the store. See [Page.Cold].
	TailOnly bool
	// Ahead is how many bytes past the page to fetch from the store in the background, for a caller that will read on.
	Ahead int
	// Committed ends the page at the stream's Stable offset, and fills [Page.Aborted].
	Committed bool
}

// Page is the answer to a [Read]. It may be shorter than MaxBytes allows.
type Page struct {
	StreamInfo
	// Batches has buffers, each of one or more whole batches. They are shared with
	// other readers and must not be changed. They stay valid for ever.
	Batches [][]byte
	// Bytes is the size of all the buffers.
	Bytes int
	// Next is the offset to read from next.
	Next int64
	// Cold is set if a TailOnly read stopped because it needed the store.
	Cold bool
	// Needs is set if a Budgeted read has left out its first batch. It is the MaxBytes that would get the batch.
	Needs int
	// Aborted has the transactions whose records in the page a reader must skip, in the order of their markers.
	Aborted []Aborted
}

// A LentPage is a page that has Pieces in place of Batches.
type LentPage struct {
	Page
	// Pieces is whole batches, end to end. They are valid until the loan is returned.
	Pieces piece.List
}

// IsAborted reports whether a producer's batch at an offset is in one of [Page.Aborted].
func (p Page) IsAborted(producerID, offset int64) bool {
	return catalog.IsAborted(p.Aborted, producerID, offset)
}

// A reader serves reads, from a stream's tail in memory or from data objects. It takes no lock while it waits for
// the store, so a stream can be trimmed, rewritten or deleted under it. When it sees signs of that, it reads again.
type reader struct {
	life    *lifetime
	streams *streamTable
	objects dataobj.Reader
	// files is nil unless the store is a directory.
	files      *local.Files
	cacheBytes int64
}

func (r *reader) read(ctx context.Context, id StreamID, asked Read, how lending) (LentPage, error) {
	for p := (pager{}); ; {
		p = pager{Read: asked, LentPage: LentPage{Page: Page{Next: asked.From}}, lending: how, compacted: p.compacted}
		if err := r.fill(ctx, id, &p); err != nil {
			return LentPage{Page: Page{StreamInfo: p.StreamInfo}}, err
		}
		p.Start = min(p.Start, asked.From) // a trim may have come meanwhile
		if asked.Committed && p.hasTransactions {
			if complete, err := r.listAborted(ctx, id, &p); err != nil {
				return LentPage{}, err
			} else if !complete {
				continue
			}
		}
		return p.LentPage, nil
	}
}

func (r *reader) fill(ctx context.Context, id StreamID, p *pager) error {
	for {
		tailStart, err := r.readTail(ctx, id, p)
		switch {
		case err != nil:
			return err
		case p.Next < p.Start && p.Bytes == 0 || p.Next > p.End:
			return r.life.outOfRange(ctx, p.Next, p.StreamInfo)
		case p.Next >= min(tailStart, p.limit()) || p.Bytes > 0 || p.full:
			return nil
		case p.TailOnly:
			p.Cold = true
			return nil
		}
		// The tail may have moved on by the time that this returns, so the loop looks at the tail again.
		if err := r.readStored(ctx, id, p, tailStart); err != nil {
			if p.Bytes > 0 {
				return nil // the next read gets the error
			}
			return err
		}
	}
}

// readTail fills the page from memory, if the page's next offset is there.
func (r *reader) readTail(ctx context.Context, id StreamID, p *pager) (tailStart int64, err error) {
	s, err := r.streams.lock(ctx, id)
	if err != nil {
		return 0, err
	}
	p.StreamInfo, tailStart, p.recentAborted = s.visible, s.tailStart(), s.transactions.abortedSince(p.From)
	if p.Bytes == 0 {
		p.compacted = max(p.compacted, s.compacted)
	}
	var few [8]*wal.Run
	runs := few[:0]
	if p.Next < max(tailStart, p.Start) {
		p.fromStore = true
	} else if !p.full {
		runs = s.appendTail(runs, p.Next, p.MaxBytes-p.Bytes)
	}
	s.mu.Unlock() // a published run never changes, so appends need not wait for the walk through its batches
	for _, run := range runs {
		if err := p.take(run.End, run.Batches...); err != nil || p.full {
			return tailStart, err
		}
	}
	return tailStart, nil
}

// listAborted gives a page its aborted transactions. It reports false if a trim or a compaction has meanwhile
// made the catalog forget some that the page may hold. The page must then be read again.
func (r *reader) listAborted(ctx context.Context, id StreamID, p *pager) (complete bool, _ error) {
	all := p.recentAborted
	if p.fromStore {
		found, err := r.life.catalog.Aborted(ctx, catalog.AbortedQuery{Stream: id, From: p.From, Until: p.Next})
		if err != nil {
			return false, unavailableUnlessGone(err)
		}
		if found.Start > p.From || found.Clean > max(p.From, p.compacted) {
			p.compacted = found.Clean
			r.streams.RaiseStart(id, found.Start)
			r.streams.MarkCompacted(id, found.Clean)
			return false, nil
		}
		// Leave out the transactions that the catalog has forgotten, since compaction may have dropped their markers.
		all = slices.Concat(found.Aborted, slices.DeleteFunc(slices.Clone(all), func(a Aborted) bool { return a.Marker < found.Clean }))
		slices.SortFunc(all, func(a, b Aborted) int { return cmp.Compare(a.Marker, b.Marker) })
		all = slices.Compact(all)
	}
	for _, a := range all {
		if a.First < p.Next {
			p.Aborted = append(p.Aborted, a)
		}
		if a.Stable >= p.Next {
			break
		}
	}
	return true, nil
}

func (r *reader) sizes(ctx context.Context, ids []StreamID) (map[StreamID]int64, error) {
	// Copy the tails first: a run that leaves a tail meanwhile is then counted by the catalog.
	tails := map[StreamID][]*wal.Run{}
	for _, id := range ids {
		r.streams.ifLoaded(id, func(s *stream) { tails[id] = slices.Clone(s.tail) })
	}
	stored, err := r.life.catalog.Sizes(ctx, ids)
	if err != nil {
		return nil, work.Unavailable(err)
	}
	sizes := make(map[StreamID]int64, len(stored))
	for _, size := range stored {
		for _, run := range tails[size.ID] {
			if run.End > max(size.Start, size.End) {
				size.Bytes += run.Length
			}
		}
		sizes[size.ID] = size.Bytes
	}
	return sizes, nil
}
