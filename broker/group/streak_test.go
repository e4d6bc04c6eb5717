package group

import (
	"slices"
	"testing"
	"time"
)

func TestAStreakKeepsItsGroupLoadedAndMarksOverwrites(t *testing.T) {
	run(t, func(h *harness) {
		a, b := Offset{Stream: 1}, Offset{Stream: 2}
		for _, offsets := range [][]Offset{{a}, {a}, {a}, {a, b}, {b}} {
			succeed(h, h.commit(outsider(), offsets...))
			time.Sleep(streakGap / 2)
		}
		if h.groupsInMemory() != 1 || h.world.loads != 1 {
			h.Fatalf("the group was loaded %d times", h.world.loads)
		}
		if time.Sleep(streakGap); h.groupsInMemory() != 0 {
			h.Fatal("the group has stayed in memory")
		}
		succeed(h, h.commit(outsider(), a))
		succeed(h, h.commit(outsider(), a))
		h.world.set(faults{writeErr: errDatabase})
		_, _ = h.commit(outsider(), a).Wait(h.Context())
		h.world.set(faults{})
		succeed(h, h.commit(outsider(), a))
		if want := []int{0, 0, 1, 0, 2, 0, 0, 0}; !slices.Equal(h.world.overwrites, want) {
			h.Fatalf("the hints were %v, want %v", h.world.overwrites, want)
		}
	})
}
