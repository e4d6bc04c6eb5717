// Package budget bounds the memory that many requests hold together. It is Pico's own, and imports no other part of Pico.
//
// A request often learns its size as it goes, as when its bytes arrive, so its [Claim] grows bit by bit. On a
// plain semaphore that would deadlock, with every request half read and waiting for the others. So one claim at
// a time may overdraw the budget, and that claim never waits. Waiting claims get the right to overdraw in the
// order in which they came. The memory in use is therefore at most the limit plus the largest single claim.
//
// A claim waits only while it does not fit and another claim has the overdraft. Each call that frees memory or ends
// the overdraft grants every waiter that it can. One pass is enough, because granting a waiter never frees anything.
package budget

import (
	"context"
	"slices"
	"sync"
)

// Budget is a limit on one use of memory. It is safe for concurrent use.
type Budget struct {
	smallClaim, reserved int

	mu        sync.Mutex
	free      int
	overdrawn *Claim
	waiters   []*waiter
}

type waiter struct {
	claim   *Claim
	bytes   int
	granted chan struct{}
}

// New returns a budget of limit bytes.
func New(limit int) *Budget { return &Budget{free: limit} }

// NewWithReserve returns a budget that keeps reserved bytes of its limit for claims of at most
// smallClaim bytes, so that a few large requests cannot hold up all the small ones.
func NewWithReserve(limit, reserved, smallClaim int) *Budget {
	return &Budget{free: limit, reserved: reserved, smallClaim: smallClaim}
}

// Free returns how many bytes nobody holds.
func (b *Budget) Free() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.free
}

// HasWaiters reports whether a claim is waiting for memory.
func (b *Budget) HasWaiters() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.waiters) > 0
}

// TryAcquire takes bytes if they are free, for a caller that neither waits nor overdraws. Taking 0 always succeeds.
func (b *Budget) TryAcquire(bytes int) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if bytes > max(b.free, 0) {
		return false
	}
	b.free -= bytes
	return true
}

// TryOverdraw is [Budget.TryAcquire], but takes the bytes even if only some are free.
func (b *Budget) TryOverdraw(bytes int) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if bytes > 0 && b.free <= 0 {
		return false
	}
	b.free -= bytes
	return true
}

// Release returns bytes from [Budget.TryAcquire]. A negative number charges for something that turned out larger than expected.
func (b *Budget) Release(bytes int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.free += bytes
	b.grantWaiters()
}

// Claim is one request's share of a budget. Only one goroutine at a time may use it. The budget knows
// a claim by its address, so a claim must not be copied once it has been used.
type Claim struct {
	budget *Budget
	held   int // under the budget's lock; it leaves out an overdraft
}

// Claim returns an empty claim.
func (b *Budget) Claim() *Claim { return &Claim{budget: b} }

// Resize makes the claim cover bytes in all, and waits if the memory is not free. The caller
// must call [Claim.Release] in the end, even if Resize returned ctx's error.
func (c *Claim) Resize(ctx context.Context, bytes int) error {
	b := c.budget
	b.mu.Lock()
	if b.resize(c, bytes) {
		b.mu.Unlock()
		return nil
	}
	w := &waiter{claim: c, bytes: bytes, granted: make(chan struct{})}
	b.waiters = append(b.waiters, w)
	b.mu.Unlock()

	select {
	case <-w.granted:
		return nil
	case <-ctx.Done():
		b.mu.Lock()
		defer b.mu.Unlock()
		b.waiters = slices.DeleteFunc(b.waiters, func(other *waiter) bool { return other == w })
		return ctx.Err()
	}
}

// TryResize is [Claim.Resize] for a caller that will not wait. It reports whether the claim now covers bytes.
func (c *Claim) TryResize(bytes int) bool {
	c.budget.mu.Lock()
	defer c.budget.mu.Unlock()
	return c.budget.resize(c, bytes)
}

// Release returns all that the claim holds. The claim can then be used again.
func (c *Claim) Release() { c.TryResize(0) } // shrinking always succeeds

func (b *Budget) resize(c *Claim, bytes int) bool {
	mayFree := bytes < c.held || b.overdrawn == c
	granted := b.grant(c, bytes)
	if granted && mayFree {
		b.grantWaiters()
	}
	return granted
}

func (b *Budget) grant(c *Claim, bytes int) bool {
	available := b.free
	if bytes > b.smallClaim {
		available -= b.reserved
	}
	switch more := bytes - c.held; {
	case more <= max(available, 0):
		b.free, c.held = b.free-more, bytes
		if b.overdrawn == c {
			b.overdrawn = nil
		}
	case b.overdrawn == nil || b.overdrawn == c:
		b.overdrawn = c
	default:
		return false
	}
	return true
}

func (b *Budget) grantWaiters() {
	b.waiters = slices.DeleteFunc(b.waiters, func(w *waiter) bool {
		granted := b.grant(w.claim, w.bytes)
		if granted {
			close(w.granted)
		}
		return granted
	})
}
