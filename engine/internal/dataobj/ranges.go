package dataobj

import (
	"cmp"
	"iter"
	"slices"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/internal/cache"
	"github.com/pico/pico/engine/internal/object"
)

// One GET covers up to rangeBytes, and reads across gaps of up to gapBytes between the runs that it wants.
const (
	rangeBytes = 4 << 20
	gapBytes   = 128 << 10
	// anySpread puts no other limit on the gaps.
	anySpread = rangeBytes
)

// Placed is a run, with its object.
type Placed struct {
	Object catalog.Object
	object.Run
}

// CacheKey is the run's key in the cache.
func (p Placed) CacheKey() cache.Key { return cache.Key{Object: p.Object.Key, Position: p.Position} }

func (p Placed) placed() Placed { return p }

// ranges sorts runs by their places, and yields those that can share a GET, whatever their streams. Beyond its first
// two gaps' worth, a GET reads at most spread bytes for each byte that is wanted.
func ranges[R interface{ placed() Placed }](runs []R, spread int64) iter.Seq[[]R] {
	slices.SortFunc(runs, func(a, b R) int {
		return cmp.Or(cmp.Compare(a.placed().Object.Key, b.placed().Object.Key), cmp.Compare(a.placed().Position, b.placed().Position))
	})
	return func(yield func([]R) bool) {
		for rest := runs; len(rest) > 0; {
			first, count := rest[0].placed(), 1
			for end, wanted := first.Position+first.Length, first.Length; count < len(rest); count++ {
				next := rest[count].placed()
				wanted += next.Length
				longest := min(rangeBytes, 2*gapBytes+spread*wanted)
				if next.Object.Key != first.Object.Key || next.Position-end > gapBytes || next.Position+next.Length-first.Position > longest {
					break
				}
				end = next.Position + next.Length
			}
			if !yield(rest[:count]) {
				return
			}
			rest = rest[count:]
		}
	}
}
