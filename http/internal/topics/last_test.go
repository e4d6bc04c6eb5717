package topics

import (
	"testing"
)

func TestAWalkBackVisitsEachOffsetOnceAndCrossesAGapInFewReads(t *testing.T) {
	const filled, end, perRead, wanted = int64(1e9), int64(1e12), 1000, 10_000
	reads, visited := 0, end
	err := walkBack(0, end, 10, func(from, until int64) (reached int64, done bool, _ error) {
		if reads++; until != visited || from >= until {
			t.Fatalf("the window from %d to %d follows one that began at %d", from, until, visited)
		}
		if min(until, filled)-from > perRead {
			return from + perRead, false, nil
		}
		visited = from
		return until, filled-from >= wanted, nil
	})
	if err != nil || filled-visited < wanted || reads > 150 {
		t.Errorf("it got to %d in %d reads: %v", visited, reads, err)
	}
}
