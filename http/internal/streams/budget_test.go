package streams

import (
	"errors"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/internal/bubbletest"
)

func TestGrowingClaimsAllFinishWithinTheBound(t *testing.T) {
	bubbletest.Run(t, func(t *testing.T) {
		const limit, largest = 100, 150
		b := newBudget(limit)
		var (
			mu         sync.Mutex
			used, peak int64
			requests   sync.WaitGroup
		)
		use := func(bytes int64) {
			mu.Lock()
			defer mu.Unlock()
			used += bytes
			peak = max(peak, used)
		}
		for seed := range uint64(50) {
			requests.Go(func() {
				random, c, size := rand.New(rand.NewPCG(seed, 0)), claim{budget: b}, int64(0)
				defer c.release()
				for range 3 {
					more := 1 + random.Int64N(largest/3)
					if err := c.resize(t.Context(), size+more); err != nil {
						t.Error(err)
						break
					}
					size += more
					use(more)
					time.Sleep(time.Millisecond)
				}
				use(-size)
			})
		}
		requests.Wait()
		if peak <= limit || peak > limit+largest {
			t.Errorf("at most %d were in use, want over %d and at most %d", peak, limit, limit+largest)
		}
		if b.free != limit || b.overdrawn {
			t.Errorf("%d are free at the end, and overdrawn is %t", b.free, b.overdrawn)
		}
	})
}

func TestWaitForMemoryEnds(t *testing.T) {
	bubbletest.Run(t, func(t *testing.T) {
		b := newBudget(100)
		large, small, late := claim{budget: b}, claim{budget: b}, claim{budget: b}
		if err := errors.Join(large.resize(t.Context(), 500), small.resize(t.Context(), 100)); err != nil {
			t.Fatalf("an overdraft must leave the budget to others: %v", err)
		}
		began := time.Now()
		if err := late.resize(t.Context(), 1); !errors.Is(err, core.ErrUnavailable) || time.Since(began) != memoryTimeout {
			t.Errorf("got %v after %s", err, time.Since(began))
		}
	})
}

func TestLargeClaimsLeaveRoomForSmallOnes(t *testing.T) {
	b := newBudget(32 << 20)
	for range 10 {
		(&claim{budget: b}).tryResize(8 << 20)
	}
	if (&claim{budget: b}).tryResize(crowdedPageBytes) != nil {
		t.Error("a small claim must wait")
	}
}
