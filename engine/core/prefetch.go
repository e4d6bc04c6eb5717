package core

import (
	"context"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/pico/pico/engine/internal/dataobj"
	"github.com/pico/pico/engine/internal/object"
)

const (
	// parallelLookups is how many streams' runs are looked up at once.
	parallelLookups = 16
	maxWindowBytes  = 256 << 20
)

// A Want is a read that a caller is about to make.
type Want struct {
	Stream StreamID
	From   int64
	Bytes  int
}

// Prefetch starts to fetch from a bucket what the first of the wants need, so that runs which lie close together in an object
// share a GET. It waits only for the catalog and the indexes, and leaves errors for the reads to meet. It reports
// whether the store is a bucket, and so whether the reads need no [Read.Ahead].
func (e *Engine) Prefetch(ctx context.Context, wants []Want) (inBucket bool) {
	r := &e.current.Load().reader
	if r.files != nil {
		return false
	}
	var all []dataobj.Placed
	// Once anything near is missing, a whole window is fetched. Topping it up at each call would take more and smaller GETs.
	near := min(r.cacheBytes/2, maxAheadBytes)
	window, covered, missing := min(max(r.cacheBytes/4, near), maxWindowBytes), int64(0), false
	for some := range slices.Chunk(wants, parallelLookups) {
		var lookups errgroup.Group
		found := make([][]dataobj.Placed, len(some))
		for i, want := range some {
			lookups.Go(func() (err error) {
				found[i], err = r.runsFor(ctx, want)
				return err
			})
		}
		failed := lookups.Wait() != nil
		for _, runs := range found {
			if covered < window {
				all = append(all, runs...)
			}
			for _, run := range runs {
				covered += run.Length
				missing = missing || !r.objects.Cache.Has(run.CacheKey())
			}
		}
		if failed || covered >= window || covered >= near && !missing {
			break
		}
	}
	r.objects.PrefetchTogether(all)
	return true
}

func (r *reader) runsFor(ctx context.Context, want Want) (runs []dataobj.Placed, _ error) {
	extents, err := r.streams.extents.from(ctx, want.Stream, want.From)
	if err != nil || len(extents) == 0 {
		return nil, err
	}
	left := int64(want.Bytes)
	for i, item := range (&readPlan{objects: r.objects, until: extents[len(extents)-1].End, wanted: left}).fetchIndexes(extents) {
		index, err := item.Wait(ctx)
		if err != nil {
			return runs, err
		}
		for run := range object.Index(index).Runs(int64(want.Stream), max(want.From, extents[i].Start)) {
			if run.Start >= extents[i].End {
				break
			}
			if left <= 0 || len(runs) == runsPerRead {
				return runs, nil
			}
			runs, left = append(runs, dataobj.Placed{Object: extents[i].Object, Run: run}), left-run.Length
		}
	}
	return runs, nil
}
