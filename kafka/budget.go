package kafka

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
)

// ownBytes is what a connection may use of each account without borrowing, so
// that small requests and responses never wait.
const ownBytes = 64 << 10

// budget bounds one use of memory across connections.
//
// Shares grow, as a frame does while its bytes arrive, so they could all be half
// grown with the budget spent, each waiting for another. To rule that out, one
// share at a time is exempt, and may grow to any size. Waiters get that right in
// turn, so it is also how a share gets to be larger than the whole budget.
type budget struct {
	mu      sync.Mutex
	free    int
	exempt  *share
	waiters []*waiter
}

// share is what one holder has taken from a budget. It is under the budget's lock.
type share struct{ charged int }

type waiter struct {
	share   *share
	size    int
	granted chan struct{}
}

// raise waits until s may hold size bytes in all. After an error it holds none.
func (b *budget) raise(ctx context.Context, s *share, size int) error {
	b.mu.Lock()
	if b.grant(s, size) {
		b.mu.Unlock()
		return nil
	}
	w := &waiter{share: s, size: size, granted: make(chan struct{})}
	b.waiters = append(b.waiters, w)
	b.mu.Unlock()

	select {
	case <-w.granted:
		return nil
	case <-ctx.Done():
		b.release(s)
		return ctx.Err()
	}
}

func (b *budget) grant(s *share, size int) bool {
	switch more := size - s.charged; {
	case b.exempt == s:
	case more <= b.free:
		b.free -= more
		s.charged = size
	case b.exempt == nil:
		b.exempt = s
	default:
		return false
	}
	return true
}

// release takes back all that s holds or waits for.
func (b *budget) release(s *share) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.free += s.charged
	s.charged = 0
	if b.exempt == s {
		b.exempt = nil
	}
	b.waiters = slices.DeleteFunc(b.waiters, func(w *waiter) bool {
		if w.share == s {
			return true
		}
		granted := b.grant(w.share, w.size)
		if granted {
			close(w.granted)
		}
		return granted
	})
}

func (b *budget) hasWaiters() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.waiters) > 0
}

// account is one connection's use of a budget.
type account struct {
	budget *budget
	own    atomic.Int64 // bytes in use, of ownBytes
	loans  atomic.Int64 // charges that have a share of the budget
}

// charge is the memory of one request or response.
type charge struct {
	bytes int
	own   int
	loan  *share
}

// add waits until c may be larger by bytes. Even after an error c must be settled.
func (a *account) add(ctx context.Context, c *charge, bytes int) error {
	c.bytes += bytes
	if c.loan != nil {
		return a.budget.raise(ctx, c.loan, c.bytes-c.own)
	}
	if a.own.Load()+int64(bytes) <= ownBytes {
		a.own.Add(int64(bytes))
		c.own += bytes
		return nil
	}
	c.loan = new(share)
	defer a.loans.Add(1) // a connection that only waits is in nobody's way
	return a.budget.raise(ctx, c.loan, bytes)
}

func (a *account) settle(c *charge) {
	a.own.Add(-int64(c.own))
	if c.loan != nil {
		a.budget.release(c.loan)
		a.loans.Add(-1)
	}
	*c = charge{}
}

// inDemand reports whether someone is waiting for memory that a has borrowed.
func (a *account) inDemand() bool { return a.loans.Load() > 0 && a.budget.hasWaiters() }
