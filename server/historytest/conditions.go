package historytest

import (
	"math"
	"slices"

	"github.com/anishathalye/porcupine"
)

// An appendCall's Offset is where it was written, or if it was mismatched the end that it was told.
type appendCall struct {
	match      *int64
	mismatched bool
	offset     int64
}

// endModel's state is a partition's end.
var endModel = porcupine.Model{
	Init: func() any { return int64(0) },
	Step: func(state, input, _ any) (bool, any) {
		end, call := state.(int64), input.(appendCall)
		matches := call.match == nil || *call.match == end
		if call.mismatched {
			return !matches && call.offset == end, end
		}
		return matches && call.offset == end, end + 1
	},
}

// checkConditions is for a partition that has had conditional appends. Such a one must keep all its
// records, and have each sent once, in no transaction. One of unknown outcome counts if it was read.
func (c *checker) checkConditions(p *partition) {
	if !slices.ContainsFunc(p.sent, func(w *write) bool { return w.Match != nil }) {
		return
	}
	var calls []porcupine.Operation
	for _, e := range c.events {
		s := e.Send
		if s == nil || s.Partition != p.name {
			continue
		}
		switch w := c.writes[s.Value]; {
		case s.Mismatched || s.Outcome == Done:
			calls = append(calls, porcupine.Operation{Input: appendCall{s.Match, s.Mismatched, s.Offset}, Call: e.Began, Return: e.Ended})
		case w.placed:
			calls = append(calls, porcupine.Operation{Input: appendCall{s.Match, false, w.Offset}, Call: e.Began, Return: math.MaxInt64})
		}
	}
	if !porcupine.CheckOperations(endModel, calls) {
		c.report(NotLinearizable, "%s", p.name)
	}
}
