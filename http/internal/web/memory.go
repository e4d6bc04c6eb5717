package web

import (
	"context"
	"fmt"
	"time"

	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/internal/budget"
)

const (
	// memoryTimeout is how long a request waits for memory before it is rejected.
	memoryTimeout = 10 * time.Second
	// Claims over smallClaimBytes must leave 1/reservedShare of a budget free, so that a few
	// slow clients with large records cannot hold up everyone else.
	smallClaimBytes = 2 << 20
	reservedShare   = 4
)

// Memory is a budget that requests share.
type Memory struct {
	budget *budget.Budget
	limit  int
}

// NewMemory returns a budget of limit bytes.
func NewMemory(limit int) Memory {
	return Memory{budget.NewWithReserve(limit, limit/reservedShare, smallClaimBytes), limit}
}

// Low reports whether more than half of the budget is in use.
func (m Memory) Low() bool { return m.budget.Free() < m.limit/2 }

// Claim is one request's share of a [Memory]. It must not be copied once it has been used.
type Claim struct {
	claim budget.Claim
	bytes int64
}

// Claim returns an empty claim.
func (m Memory) Claim() Claim { return Claim{claim: *m.budget.Claim()} }

// Resize makes the claim cover bytes in total. It waits up to memoryTimeout if the memory is not free.
func (c *Claim) Resize(ctx context.Context, bytes int64) error {
	if c.tryResize(bytes) { // only a request that has to wait pays for a timer
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, memoryTimeout)
	defer cancel()
	if c.claim.Resize(ctx, int(bytes)) != nil {
		return fmt.Errorf("%w: other requests hold all the memory", core.ErrUnavailable)
	}
	c.bytes = bytes
	return nil
}

func (c *Claim) tryResize(bytes int64) bool {
	resized := c.claim.TryResize(int(bytes))
	if resized {
		c.bytes = bytes
	}
	return resized
}

// Release returns all of the claim's memory.
func (c *Claim) Release() {
	c.claim.Release()
	c.bytes = 0
}

// SlowTime is how long the node waits in total for a client to send one body, or receive one page, before it treats
// the client as slow.
const SlowTime = 500 * time.Millisecond

// slowDetector notices a slow client. An HTTP read or write cannot be resumed after its deadline, so instead a timer
// calls spill while the read or write is still blocked.
type slowDetector struct {
	// spill runs at most once, and only during a call of wait. It must not touch what that call is using.
	spill func()

	waited time.Duration
	slow   bool
	timer  *time.Timer
	done   chan struct{} // closed once spill has returned
}

// wait makes a read or write call, and counts the time that it blocks.
func (d *slowDetector) wait(call func([]byte) (int, error), data []byte) (int, error) {
	if d.slow {
		return call(data)
	}
	if d.timer == nil {
		d.done = make(chan struct{})
		d.timer = time.AfterFunc(SlowTime, func() {
			defer close(d.done)
			d.spill()
		})
	} else {
		d.timer.Reset(SlowTime - d.waited)
	}
	began := time.Now()
	n, err := call(data)
	d.waited += time.Since(began)
	d.slow = !d.timer.Stop()
	if d.slow {
		<-d.done
	}
	return n, err
}
