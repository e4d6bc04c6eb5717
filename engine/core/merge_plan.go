package core

import (
	"cmp"
	"context"
	"slices"

	"github.com/pico/pico/engine/catalog"
)

// An object is settled if its extents are large enough for good. The others belong
// to generations, as in a tiered LSM tree whose key is the stream: merging some
// consecutive generations makes one, in which each stream has one extent, or has
// grown large and moved to a settled object.

const (
	// largeBytes is the size of an extent that is worth its row and its GETs.
	largeBytes = 512 << 10
	// extentWeight is what moving an extent costs besides its bytes, as so many bytes.
	extentWeight = 1 << 10
	// maxFanIn bounds the indexes that a merge has open.
	maxFanIn = 32
	// Generations are at rest once none has been added for restIntervals.
	restIntervals = 2
	// An object with fullExtents is not worth rewriting only to have company.
	fullExtents = swapsPerStep / 2
)

// A mergeRule takes consecutive generations that number at least least, if the
// largest is no more than ratio times the others together.
type mergeRule struct {
	least int
	ratio int64
}

// While more are coming it pays to wait. At rest, each that is left is five times its neighbour.
var whileBusy, atRest = mergeRule{least: 4, ratio: 1}, mergeRule{least: 2, ratio: 4}

// choose returns the longest stretch that the rule takes, or none.
func (r mergeRule) choose(generations []catalog.Generation) (best []catalog.Generation) {
	for first := range generations {
		var largest, sum int64
		for i, g := range generations[first:min(first+maxFanIn, len(generations))] {
			weight := g.LiveBytes + extentWeight*g.Extents
			largest, sum = max(largest, weight), sum+weight
			if count := i + 1; count >= r.least && count > len(best) && largest <= r.ratio*(sum-largest) {
				best = generations[first:][:count]
			}
		}
	}
	return best
}

// mergeGenerations leaves those that are newer than the round, and whatever remains
// of those that it has merged, so that it ends.
func (t *tenure) mergeGenerations(now int64) error {
	for merged := map[int64]bool{}; ; {
		generations, err := ask(t, "list generations", func(ctx context.Context) ([]catalog.Generation, error) {
			return t.Catalog.Generations(ctx, t.number, now)
		})
		if err != nil || len(generations) == 0 {
			return err
		}
		rule := whileBusy
		if now-generations[len(generations)-1].Time >= restIntervals*t.UpkeepInterval.Milliseconds() {
			rule = atRest
		}
		chosen := rule.choose(slices.DeleteFunc(generations, func(g catalog.Generation) bool { return g.Time > now || merged[g.Time] }))
		if len(chosen) == 0 {
			return nil
		}
		for _, g := range chosen[:len(chosen)-1] {
			merged[g.Time] = true
		}
		first, last := chosen[0].Time, chosen[len(chosen)-1].Time
		objects, err := ask(t, "list objects", func(ctx context.Context) ([]catalog.LiveObject, error) {
			return t.Catalog.ObjectsToMerge(ctx, t.number, first, last, now)
		})
		if err != nil {
			return err
		}
		objects, apart := setApart(objects)
		if err := t.merge(objects, catalog.Rewrite{Generation: last, Joined: apart}, now, t.disks.data.roomToSpare); err != nil {
			return err
		}
	}
}

// setApart takes out the full objects that share no stream with another, as a merge
// would only copy them.
func setApart(objects []catalog.LiveObject) (rest []catalog.LiveObject, apart []string) {
	slices.SortFunc(objects, func(a, b catalog.LiveObject) int { return cmp.Compare(a.FirstStream, b.FirstStream) })
	var reach StreamID
	for i, o := range objects {
		alone := o.FirstStream > reach && (i+1 == len(objects) || objects[i+1].FirstStream > o.LastStream)
		if reach = max(reach, o.LastStream); alone && o.Extents >= fullExtents && !o.HasDeadBytes {
			apart = append(apart, o.Key)
		} else {
			rest = append(rest, o)
		}
	}
	return rest, apart
}

// purge rewrites the objects that have held deleted data for too long, and sooner
// those that hold little else. Even those wait a little, as they may be about to die.
func (t *tenure) purge(now int64) error {
	q := catalog.PurgeQuery{
		Log: t.number, By: now - t.PurgeAfter.Milliseconds(), SparseBy: now - restIntervals*t.UpkeepInterval.Milliseconds(), Now: now, Limit: maxFanIn,
	}
	for {
		objects, err := ask(t, "list spoiled objects", func(ctx context.Context) ([]catalog.LiveObject, error) { return t.Catalog.ObjectsToPurge(ctx, q) })
		if err != nil || len(objects) == 0 {
			return err
		}
		q.From = objects[len(objects)-1].Number + 1
		newest := slices.MaxFunc(objects, func(a, b catalog.LiveObject) int { return cmp.Compare(a.Generation, b.Generation) })
		if err := t.merge(objects, catalog.Rewrite{Generation: newest.Generation}, now, t.disks.data.roomToSpare); err != nil {
			return err
		}
	}
}
