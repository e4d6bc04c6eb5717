package core

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/internal/cache"
	"github.com/pico/pico/engine/internal/object"
)

const (
	// These bound the work of one read, whatever it asks for.
	extentsPerRead = 32
	runsPerRead    = 1024
	maxAheadBytes  = 32 << 20
	// maxJoinBytes is the most that one GET reads ahead. A request costs a bucket
	// much, in time and in money, and a directory nothing.
	maxJoinBytes = 4 << 20
)

// readStored fills the page from data objects, which have the offsets before until.
func (t *tenure) readStored(ctx context.Context, id StreamID, p *pager, until int64) error {
	return t.twice(ctx, id, p.Next, func() error {
		query := catalog.ExtentQuery{Stream: id, From: p.Next, MinTimestamp: math.MinInt64, Limit: extentsPerRead}
		extents, err := t.Catalog.Extents(ctx, query)
		if err != nil {
			return err
		}
		if len(extents) == 0 {
			return errHole(id, p.Next)
		}
		plan := readPlan{t: t, id: id, next: p.Next, until: until,
			wanted: int64(max(p.MaxBytes-p.Bytes, 1)), ahead: int64(min(p.Ahead, maxAheadBytes))}
		if plan.enough = plan.wanted / 2; t.Store.Info().Files == nil {
			plan.joinBytes = min(plan.ahead, maxJoinBytes, t.BlockCacheBytes/8)
		} else {
			plan.ahead = min(plan.ahead, plan.wanted) // a disk is near, and one page hides it
		}
		if err := plan.fetch(ctx, extents); err != nil && len(plan.runs) == 0 {
			return err
		}
		for _, run := range plan.runs {
			data, err := run.item.Wait(ctx)
			if err == nil {
				err = p.take(run.end, data)
			}
			if err != nil || p.full {
				return err
			}
		}
		return nil
	})
}

// twice gives a read that meets a hole, or damage, a second look. The stream may
// have been trimmed, rewritten or deleted under it.
// After a trim past from it returns nil, and the caller finds the new start.
func (t *tenure) twice(ctx context.Context, id StreamID, from int64, read func() error) error {
	err := read()
	if errors.Is(err, ErrDamaged) {
		var row catalog.Stream
		if row, err = t.readStream(ctx, id); err != nil {
			return err
		}
		if t.raiseStart(id, row.Start); row.Start > from {
			return nil
		}
		err = read()
	}
	if err != nil && !errors.Is(err, ErrDamaged) {
		return unavailable(err)
	}
	return err
}

// errHole is for offsets that nothing covers. Compaction leaves gaps inside runs,
// never between them, so this cannot be one.
func errHole(id StreamID, offset int64) error {
	return fmt.Errorf("%w: no object has offset %d of stream %d", ErrDamaged, offset, id)
}

// A readPlan starts the GETs for a page, all at once, and then those of the
// read-ahead.
type readPlan struct {
	t           *tenure
	id          StreamID
	next, until int64
	// wanted and ahead are the bytes yet to be started.
	wanted, ahead int64
	// With no more than enough wanted, the page ends rather than cut a run.
	enough    int64
	joinBytes int64
	started   int
	runs      []plannedRun
}

type plannedRun struct {
	item *cache.Item
	end  int64
}

func (p *readPlan) fetch(ctx context.Context, extents []catalog.Extent) error {
	for i, index := range p.fetchIndexes(extents) {
		data := index.Peek()
		if data == nil && p.wanted <= 0 {
			return nil // read-ahead waits for nothing; the next read goes on from here
		}
		data, err := index.Wait(ctx)
		if err != nil {
			return err
		}
		for run := range object.Index(data).Runs(int64(p.id), p.next) {
			if run.Start > p.next || run.Start >= extents[i].End {
				break
			}
			if !p.fetchRun(extents[i], data, run) {
				return nil
			}
		}
		if p.next < extents[i].End {
			return errHole(p.id, p.next)
		}
	}
	return nil
}

// fetchIndexes starts those of the extents that may be needed. How much of the
// first is still to be read is not known yet, so it counts for nothing.
func (p *readPlan) fetchIndexes(extents []catalog.Extent) []*cache.Item {
	items := []*cache.Item{p.t.cache.Get(p.t.indexSource(extents[0].Object))}
	var covered int64
	for _, x := range extents[1:] {
		if x.Start >= p.until || covered >= p.wanted+p.ahead {
			break
		}
		items = append(items, p.t.cache.Get(p.t.indexSource(x.Object)))
		covered += x.Bytes
	}
	return items
}

// fetchRun reports whether the plan goes on.
func (p *readPlan) fetchRun(x catalog.Extent, index object.Index, run object.Run) bool {
	if p.wanted <= p.enough && p.wanted < run.Length {
		p.wanted = 0
	}
	if p.wanted > 0 {
		p.runs = append(p.runs, plannedRun{p.t.cache.Get(p.t.runSource(x.Object, run)), run.End})
		// Of a run that the page begins inside, the share is taken to be by offsets.
		p.wanted -= int64(float64(run.Length) * float64(run.End-p.next) / float64(run.End-run.Start))
	} else {
		if !p.readAhead(x, index, run) {
			return false
		}
		p.ahead -= run.Length
	}
	p.next = run.End
	p.started++
	return p.next < p.until && p.started < runsPerRead && (p.wanted > 0 || p.ahead > 0)
}

// readAhead starts a run together with those that lie right after it, unless they
// must wait for the reader to make room.
func (p *readPlan) readAhead(x catalog.Extent, index object.Index, first object.Run) bool {
	if p.ahead <= 0 {
		return false
	}
	if p.t.cache.Renew(cache.Key{Object: x.Object.Key, Position: first.Position}) {
		return true
	}
	runs, size := []object.Run{first}, first.Length
	for run := range index.Runs(first.Stream, first.End) {
		if run.Start >= min(x.End, p.until) || run.Position != first.Position+size || size >= p.joinBytes {
			break
		}
		runs, size = append(runs, run), size+run.Length
	}
	return size-runs[len(runs)-1].Length <= p.ahead && p.t.cache.Prefetch(p.t.runSources(x.Object, runs)...)
}
