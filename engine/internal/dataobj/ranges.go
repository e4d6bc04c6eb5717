package dataobj

import (
	"cmp"
	"iter"
	"slices"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/internal/object"
)

// One GET covers up to rangeBytes, and reads across gaps of up to gapBytes between the runs that it wants.
const (
	rangeBytes = 4 << 20
	gapBytes   = 128 << 10
)

// Placed is a run, with its object.
type Placed struct {
	Object catalog.Object
	object.Run
}

func (p Placed) placed() Placed { return p }

// ranges sorts runs by their places, and yields those that can share a GET, whatever their streams.
func ranges[R interface{ placed() Placed }](runs []R) iter.Seq[[]R] {
	slices.SortFunc(runs, func(a, b R) int {
		return cmp.Or(cmp.Compare(a.placed().Object.Key, b.placed().Object.Key), cmp.Compare(a.placed().Position, b.placed().Position))
	})
	return func(yield func([]R) bool) {
		for rest := runs; len(rest) > 0; {
			first, count := rest[0].placed(), 1
			for end := first.Position + first.Length; count < len(rest); count++ {
				next := rest[count].placed()
				if next.Object.Key != first.Object.Key || next.Position-end > gapBytes || next.Position+next.Length-first.Position > rangeBytes {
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
