package budget

import (
	"context"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pico/pico/internal/bubbletest"
)

func TestNoClaimWaitsForMemoryThatItCouldHave(t *testing.T) {
	for seed := range uint64(100) {
		bubbletest.Run(t, func(t *testing.T) {
			const limit, reserved, small = 100, 25, 10
			b, random := NewWithReserve(limit, reserved, small), rand.New(rand.NewPCG(seed, 0))
			var requests sync.WaitGroup
			for range 20 {
				sizes := []int{random.IntN(2 * small), random.IntN(limit), random.IntN(2 * limit), random.IntN(limit)}
				pause, timeout := time.Duration(1+random.IntN(5))*time.Second, time.Duration(random.IntN(200))*time.Second
				requests.Go(func() {
					ctx, cancel := context.WithTimeout(t.Context(), timeout)
					defer cancel()
					c := b.Claim()
					defer c.Release()
					for _, size := range sizes {
						if c.Resize(ctx, size) != nil {
							return
						}
						time.Sleep(pause)
					}
				})
			}
			for range 250 {
				synctest.Wait()
				b.mu.Lock()
				for _, w := range b.waiters {
					available := b.free
					if w.bytes > small {
						available -= reserved
					}
					if b.overdrawn == nil || w.bytes-w.claim.held <= available {
						t.Errorf("seed %d: a claim of %d waits for %d, with %d free", seed, w.claim.held, w.bytes, b.free)
					}
				}
				b.mu.Unlock()
				time.Sleep(time.Second)
			}
			requests.Wait()
			if b.Free() != limit || b.overdrawn != nil || b.HasWaiters() {
				t.Errorf("seed %d: %d are free at the end, and overdrawn is %t", seed, b.Free(), b.overdrawn != nil)
			}
		})
	}
}

func TestWaitersGetTheOverdraftInOrder(t *testing.T) {
	bubbletest.Run(t, func(t *testing.T) {
		b := New(10)
		first := b.Claim()
		first.TryResize(20)
		granted := make(chan int, 3)
		for i := range cap(granted) {
			go func() {
				c := b.Claim()
				defer c.Release()
				if c.Resize(t.Context(), 20) == nil {
					granted <- i
				}
			}()
			synctest.Wait()
		}
		first.Release()
		for want := range cap(granted) {
			if got := <-granted; got != want {
				t.Errorf("waiter %d got the overdraft before waiter %d", got, want)
			}
		}
	})
}
