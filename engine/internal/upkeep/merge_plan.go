package upkeep

import (
	"slices"

	"github.com/pico/pico/engine/catalog"
)

// An object is full-sized if its extents are large enough never to be merged. All other objects belong to generations,
// one for each checkpoint, as in a tiered LSM tree whose key is the stream. Merging consecutive generations
// makes one generation in which each stream has one extent. A stream that has grown large moves to a full-sized object.

const (
	// extentWeight is what moving an extent costs besides its bytes, expressed in bytes.
	extentWeight = 1 << 10
	// maxFanIn bounds the generations of one merge, and so the indexes that it has open.
	maxFanIn = 32
	// The generations count as idle once none has been added for idleIntervals.
	idleIntervals = 2
	// An object with manyExtents is not worth rewriting only to share an object with other streams.
	manyExtents = swapsPerStep / 2
)

// A mergeRule accepts atLeast consecutive generations, if the largest is no more than ratio times the others together.
type mergeRule struct {
	atLeast int
	ratio   int64
}

// While checkpoints keep coming, it pays to wait for several generations. Once they have stopped, merging
// goes on until each generation is more than four times the size of its neighbour.
var whileBusy, whileIdle = mergeRule{atLeast: 4, ratio: 1}, mergeRule{atLeast: 2, ratio: 4}

// choose returns the longest sequence of generations that the rule accepts, or none.
func (r mergeRule) choose(generations []catalog.Generation) (best []catalog.Generation) {
	for first := range generations {
		var largest, sum int64
		for i, g := range generations[first:min(first+maxFanIn, len(generations))] {
			weight := g.LiveBytes + extentWeight*g.Extents
			largest, sum = max(largest, weight), sum+weight
			if count := i + 1; count >= r.atLeast && count > len(best) && largest <= r.ratio*(sum-largest) {
				best = generations[first:][:count]
			}
		}
	}
	return best
}

// mergeGenerations merges for as long as a rule accepts any generations. So that it ends, it leaves out
// those that are newer than the round, and whatever remains of those that it has already merged.
func mergeGenerations(r *round) error {
	for merged := map[int64]bool{}; ; {
		generations, err := ask(r, "list generations", func() ([]catalog.Generation, error) { return r.Catalog.Generations(r.ctx, r.Log, r.now) })
		if err != nil || len(generations) == 0 {
			return err
		}
		rule := whileBusy
		if r.now-generations[len(generations)-1].Time >= idleIntervals*r.Interval.Milliseconds() {
			rule = whileIdle
		}
		chosen := rule.choose(slices.DeleteFunc(generations, func(g catalog.Generation) bool { return g.Time > r.now || merged[g.Time] }))
		if len(chosen) == 0 {
			return nil
		}
		for _, g := range chosen[:len(chosen)-1] {
			merged[g.Time] = true
		}
		first, last := chosen[0].Time, chosen[len(chosen)-1].Time
		objects, err := ask(r, "list objects", func() ([]catalog.LiveObject, error) {
			return r.Catalog.ObjectsToMerge(r.ctx, r.Log, first, last, r.now)
		})
		if err != nil {
			return err
		}
		objects, unchanged := worthRewriting(objects)
		if err := merge(r, objects, catalog.Rewrite{Generation: last, Joined: unchanged}, r.Disk.RoomToSpare); err != nil {
			return err
		}
	}
}

// worthRewriting leaves out the objects that have many extents and share no stream with another, since a merge would only copy them.
func worthRewriting(objects []catalog.LiveObject) (worth []catalog.LiveObject, unchanged []string) {
	slices.SortFunc(objects, byFirstStream)
	var highest catalog.StreamID
	for i, o := range objects {
		alone := o.FirstStream > highest && (i+1 == len(objects) || objects[i+1].FirstStream > o.LastStream)
		highest = max(highest, o.LastStream)
		if alone && o.Extents >= manyExtents && !o.HasDeadBytes {
			unchanged = append(unchanged, o.Key)
		} else {
			worth = append(worth, o)
		}
	}
	return worth, unchanged
}
