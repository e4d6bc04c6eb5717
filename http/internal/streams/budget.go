package streams

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/pico/pico/engine/core"
)

const (
	// memoryTimeout is how long a request waits for the budget before it is refused.
	memoryTimeout = 10 * time.Second
	// A claim over smallClaimBytes leaves one part in reservedShare free, so that a
	// few slow clients with large records cannot hold up all the others.
	smallClaimBytes = 2 << 20
	reservedShare   = 4
)

// budget bounds the memory of requests that learn their size as they go.
//
// A request takes memory bit by bit, so a length that is only claimed costs
// nothing. On a plain semaphore that would deadlock, with every request half read
// and waiting for the others. So one request at a time may overdraw, and it never
// waits again. The bound is therefore the limit plus the largest single request.
type budget struct {
	limit int64

	mu        sync.Mutex
	free      int64
	overdrawn bool
	released  chan struct{} // closed at the next release; nil while nobody waits
}

func newBudget(limitBytes int64) *budget { return &budget{limit: limitBytes, free: limitBytes} }

// crowded reports whether more than half is taken.
func (b *budget) crowded() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.free < b.limit/2
}

// claim is one request's share of a budget. It belongs to one goroutine.
type claim struct {
	budget    *budget
	held      int64
	overdraws bool
}

// resize makes the claim cover bytes, waiting if that is more than it has.
func (c *claim) resize(ctx context.Context, bytes int64) error {
	released := c.tryResize(bytes)
	if released == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, memoryTimeout)
	defer cancel()
	for ; released != nil; released = c.tryResize(bytes) {
		select {
		case <-released:
		case <-ctx.Done():
			return fmt.Errorf("%w: other requests hold all the memory", core.ErrUnavailable)
		}
	}
	return nil
}

// tryResize returns nil if it succeeds, and otherwise what to wait for.
func (c *claim) tryResize(bytes int64) <-chan struct{} {
	b := c.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	available := b.free
	if bytes > smallClaimBytes {
		available = max(0, available-b.limit/reservedShare)
	}
	switch more := bytes - c.held; {
	case more <= available:
		wake := more < 0 || c.overdraws
		b.free, c.held = b.free-more, bytes
		if c.overdraws {
			b.overdrawn, c.overdraws = false, false
		}
		if wake && b.released != nil {
			close(b.released)
			b.released = nil
		}
	case c.overdraws || !b.overdrawn:
		b.overdrawn, c.overdraws = true, true
	default:
		if b.released == nil {
			b.released = make(chan struct{})
		}
		return b.released
	}
	return nil
}

func (c *claim) release() { c.tryResize(0) }
