package kafka

import (
	"context"
	"math/bits"
	"slices"
	"sync"
)

// Frame buffers come in powers of two. The smallest are outside any budget: a
// connection has one frame at a time, and small requests should never wait.
const (
	smallestClass = 12 // 4 KiB
	largestClass  = 25 // 32 MiB; larger buffers are made to measure, and not kept
)

var framePools [largestClass + 1]sync.Pool

// frame is the memory of the request that a connection is reading or admitting.
type frame struct {
	budget *frameBudget
	buffer *[]byte
	// charged is what it has taken from the budget. It is under the budget's lock.
	charged int
}

func (f *frame) bytes() []byte { return *f.buffer }

// grow moves the first keep bytes to a buffer of at least size, once the budget
// allows it.
func (f *frame) grow(ctx context.Context, size, keep int) error {
	class := max(classOf(size), smallestClass)
	if class > smallestClass {
		if err := f.budget.raise(ctx, f, 1<<class); err != nil {
			return err
		}
	}
	var larger *[]byte
	if class <= largestClass {
		size = 1 << class
		larger, _ = framePools[class].Get().(*[]byte)
	}
	if larger == nil {
		larger = new(make([]byte, size))
	}
	if f.buffer != nil {
		copy(*larger, f.bytes()[:keep])
		recycle(f.buffer)
	}
	f.buffer = larger
	return nil
}

// inDemand reports whether another connection is waiting for memory that f holds.
func (f *frame) inDemand() bool { return f.budgeted() && f.budget.hasWaiters() }

func (f *frame) budgeted() bool { return f.buffer != nil && len(f.bytes()) > 1<<smallestClass }

func (f *frame) release() {
	if f.budgeted() {
		f.budget.release(f)
	}
	if f.buffer != nil {
		recycle(f.buffer)
		f.buffer = nil
	}
}

func classOf(size int) int { return bits.Len(uint(size - 1)) }

func recycle(buffer *[]byte) {
	if class := classOf(len(*buffer)); class <= largestClass {
		framePools[class].Put(buffer)
	}
}

// frameBudget bounds the memory of frames across connections.
//
// Frames grow as their bytes arrive, so they could all be half read with the
// budget spent, each waiting for another. To rule that out, one frame at a time
// is exempt, and may grow to any size. Waiters get that right in turn, so it is
// also how a frame that is larger than the whole budget is read.
type frameBudget struct {
	mu      sync.Mutex
	free    int
	exempt  *frame
	waiters []*frameWaiter
}

type frameWaiter struct {
	frame   *frame
	size    int
	granted chan struct{}
}

// raise waits until f may hold size bytes in all. After an error it holds none.
func (b *frameBudget) raise(ctx context.Context, f *frame, size int) error {
	b.mu.Lock()
	if b.grant(f, size) {
		b.mu.Unlock()
		return nil
	}
	waiter := &frameWaiter{frame: f, size: size, granted: make(chan struct{})}
	b.waiters = append(b.waiters, waiter)
	b.mu.Unlock()

	select {
	case <-waiter.granted:
		return nil
	case <-ctx.Done():
		b.release(f)
		return ctx.Err()
	}
}

func (b *frameBudget) grant(f *frame, size int) bool {
	switch more := size - f.charged; {
	case b.exempt == f:
	case more <= b.free:
		b.free -= more
		f.charged = size
	case b.exempt == nil:
		b.exempt = f
	default:
		return false
	}
	return true
}

// release takes back all that f holds or waits for.
func (b *frameBudget) release(f *frame) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.free += f.charged
	f.charged = 0
	if b.exempt == f {
		b.exempt = nil
	}
	b.waiters = slices.DeleteFunc(b.waiters, func(w *frameWaiter) bool {
		if w.frame == f {
			return true
		}
		granted := b.grant(w.frame, w.size)
		if granted {
			close(w.granted)
		}
		return granted
	})
}

func (b *frameBudget) hasWaiters() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.waiters) > 0
}
