package budget

import (
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/pico/pico/internal/bubbletest"
)

func TestGrowingClaimsAllFinishWithinTheBound(t *testing.T) {
	bubbletest.Run(t, func(t *testing.T) {
		const limit, largest = 100, 150
		b := New(limit)
		var (
			mu         sync.Mutex
			used, peak int
			requests   sync.WaitGroup
		)
		use := func(bytes int) {
			mu.Lock()
			defer mu.Unlock()
			used += bytes
			peak = max(peak, used)
		}
		for seed := range uint64(50) {
			requests.Go(func() {
				random, c, size := rand.New(rand.NewPCG(seed, 0)), b.Claim(), 0
				defer c.Release()
				for range 3 {
					more := 1 + random.IntN(largest/3)
					if err := c.Resize(t.Context(), size+more); err != nil {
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
		if b.free != limit || b.overdrawn != nil {
			t.Errorf("%d are free at the end, and overdrawn is %t", b.free, b.overdrawn != nil)
		}
	})
}

func TestLargeClaimsLeaveRoomForSmallOnes(t *testing.T) {
	b := NewWithReserve(32<<20, 8<<20, 2<<20)
	for range 10 {
		b.Claim().TryResize(8 << 20)
	}
	if !b.Claim().TryResize(64 << 10) {
		t.Error("a small claim must wait")
	}
}
