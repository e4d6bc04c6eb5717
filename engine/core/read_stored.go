package core

import (
	"context"
	"errors"
	"math"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/internal/cache"
	"github.com/pico/pico/engine/internal/dataobj"
	"github.com/pico/pico/engine/internal/local"
	"github.com/pico/pico/engine/internal/object"
	"github.com/pico/pico/engine/internal/work"
)

const (
	// These bound the work of one read, whatever it asks for.
	runsPerRead   = 1024
	maxAheadBytes = 32 << 20
	// maxJoinBytes is about the size of a read-ahead GET. Runs are joined into one GET
	// only in a bucket, where each request costs time and money.
	maxJoinBytes = 4 << 20
)

// readStored fills the page from data objects, which have the offsets before until.
func (r *reader) readStored(ctx context.Context, id StreamID, p *pager, until int64) error {
	return r.readTwice(ctx, id, p.Next, func() error {
		extents, err := r.streams.extents.from(ctx, id, p.Next)
		if err != nil {
			return err
		}
		if len(extents) == 0 {
			return dataobj.HoleError(id, p.Next)
		}
		plan := readPlan{objects: r.objects, id: id, next: p.Next, until: until,
			wanted: int64(max(p.MaxBytes-p.Bytes, 1)), ahead: int64(min(p.Ahead, maxAheadBytes))}
		plan.enough, plan.largest = plan.wanted/2, math.MaxInt64
		if p.Budgeted {
			plan.largest = max(plan.wanted, object.LargeRunBytes)
		}
		if r.files == nil {
			plan.joinBytes = min(plan.ahead, maxJoinBytes, r.cacheBytes/8)
		} else {
			plan.ahead = min(plan.ahead, plan.wanted) // a disk is quick, so one page ahead is enough
			plan.files, plan.loan, plan.limit = r.files, p.loan, p.limit()
		}
		err = plan.fetch(ctx, extents)
		plan.aheadLoan.Return(false)
		if plan.needs > 0 {
			p.Needs, p.full = int(plan.needs), true
			return nil
		}
		if err != nil && len(plan.runs) == 0 {
			return err
		}
		for i := range plan.runs {
			if err := plan.give(ctx, &plan.runs[i], p); err != nil || p.full {
				return err
			}
		}
		return nil
	})
}

// readTwice repeats a read that meets a hole or damage, since the stream may only have been trimmed, rewritten or
// deleted under it. If the stream now starts after from, readTwice returns nil, and the caller finds the new start.
func (r *reader) readTwice(ctx context.Context, id StreamID, from int64, read func() error) error {
	err := read()
	if errors.Is(err, ErrDamaged) {
		r.streams.extents.forget(id)
		var row catalog.Stream
		if row, err = r.streams.readRow(ctx, id); err != nil {
			return err
		}
		r.streams.RaiseStart(id, row.Start)
		if row.Start > from {
			return nil
		}
		err = read()
	}
	if err != nil && !errors.Is(err, ErrDamaged) {
		return work.Unavailable(err)
	}
	return err
}

// A readPlan starts all the GETs for a page at once, and then the GETs that read ahead.
type readPlan struct {
	objects     dataobj.Reader
	id          StreamID
	next, until int64
	// wanted and ahead are the bytes that have yet to be requested, for the page and past it.
	wanted, ahead int64
	// Once wanted is down to enough, the page ends rather than take only a part of a run.
	enough int64
	// A run that is longer than largest ends the page. If it would have been the page's first run, needs is its length.
	largest, needs int64
	joinBytes      int64
	started        int
	runs           []plannedRun
	// With a loan, the runs that end within limit may stay in their files.
	files *local.Files
	loan  *Loan
	limit int64
	// aheadLoan only starts the reads of runs past the page.
	aheadLoan Loan
}

// A plannedRun has an item, or else is lent.
type plannedRun struct {
	dataobj.Placed
	item *cache.Item
	lent local.Run
}

func (p *readPlan) give(ctx context.Context, r *plannedRun, to *pager) error {
	if r.item == nil {
		if layout, whole := r.lent.Await(ctx); whole {
			to.takeLent(&r.lent, layout)
			return nil
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		r.item = p.objects.Run(r.Object, r.Run)
	}
	data, err := r.item.Wait(ctx)
	if err != nil {
		return err
	}
	return to.take(r.End, data)
}

func (p *readPlan) request(o catalog.Object, run object.Run) plannedRun {
	planned, isLent := plannedRun{Placed: dataobj.Placed{Object: o, Run: run}}, false
	if p.loan != nil && run.End <= p.limit {
		planned.lent, isLent = p.files.Lend(p.loan, o, run)
	}
	if !isLent {
		planned.item = p.objects.Run(o, run)
	}
	return planned
}

func (p *readPlan) fetch(ctx context.Context, extents []catalog.Extent) error {
	for i, index := range p.fetchIndexes(extents) {
		if index.Peek() == nil && p.wanted <= 0 {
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
			return dataobj.HoleError(p.id, p.next)
		}
	}
	return nil
}

// fetchIndexes requests the indexes of the extents that may be needed. It is not yet known
// how much of the first extent is left to read, so that extent counts as empty.
func (p *readPlan) fetchIndexes(extents []catalog.Extent) []*cache.Item {
	items := []*cache.Item{p.objects.Index(extents[0].Object)}
	var covered int64
	for _, x := range extents[1:] {
		if x.Start >= p.until || covered >= p.wanted+p.ahead {
			break
		}
		items = append(items, p.objects.Index(x.Object))
		covered += x.Bytes
	}
	return items
}

// fetchRun requests a run, for the page or ahead of it, and reports whether the plan goes on.
func (p *readPlan) fetchRun(x catalog.Extent, index object.Index, run object.Run) bool {
	if run.Length > p.largest && p.started == 0 {
		p.needs = run.Length
	}
	if run.Length > p.largest || p.wanted <= p.enough && p.wanted < run.Length {
		p.wanted = 0
	}
	if p.wanted > 0 {
		p.runs = append(p.runs, p.request(x.Object, run))
		p.wanted -= bytesFrom(run, p.next)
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

// bytesFrom estimates how much of a run goes into a page that begins at an offset.
func bytesFrom(run object.Run, offset int64) int64 {
	if run.Length > object.LargeRunBytes {
		return run.Length // it is one batch
	}
	return int64(float64(run.Length) * float64(run.End-offset) / float64(run.End-run.Start))
}

// readAhead requests a run together with the runs that lie right after it. It reports false if
// they must wait until the consumer has read more.
func (p *readPlan) readAhead(x catalog.Extent, index object.Index, first object.Run) bool {
	if p.ahead <= 0 {
		return false
	}
	if p.loan != nil && local.CanLend(first) {
		_, lent := p.files.Lend(&p.aheadLoan, x.Object, first)
		return lent
	}
	if p.objects.Cache.Renew(dataobj.Placed{Object: x.Object, Run: first}.CacheKey()) {
		return true
	}
	runs, size := []object.Run{first}, first.Length
	for run := range index.Runs(first.Stream, first.End) {
		if run.Start >= min(x.End, p.until) || run.Position != first.Position+size || size >= p.joinBytes {
			break
		}
		runs, size = append(runs, run), size+run.Length
	}
	return size-runs[len(runs)-1].Length <= p.ahead && p.objects.PrefetchRuns(x.Object, runs)
}
