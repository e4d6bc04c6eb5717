package kafka

import (
	"context"
	"math/bits"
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
	share
	budget *budget
	buffer *[]byte
}

func (f *frame) bytes() []byte { return *f.buffer }

// grow moves the first keep bytes to a buffer of at least size, once the budget
// allows it.
func (f *frame) grow(ctx context.Context, size, keep int) error {
	class := max(classOf(size), smallestClass)
	if class > smallestClass {
		if err := f.budget.raise(ctx, &f.share, 1<<class); err != nil {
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
		f.budget.release(&f.share)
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
