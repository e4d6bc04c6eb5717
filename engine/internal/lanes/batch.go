package lanes

import (
	"context"
	"slices"
	"time"

	"github.com/pico/pico/engine/internal/work"
)

// A Batch is one batch, from when it is sent until nothing refers to its staged object. One goroutine at a time may use it.
type Batch struct {
	Arrived time.Time

	lanes  *Lanes
	sender *usage
	data   []byte
	// weight is how much its sender had lately sent.
	weight float64
	// chosen is nil unless the batch has had to queue. Once it is closed, the fields below do not change.
	chosen   chan struct{}
	queued   bool
	object   *object // nil for an inline batch
	position int64
	err      error
}

func (b *Batch) size() int64 { return int64(len(b.data)) }

// Ready reports whether Wait would return at once.
func (b *Batch) Ready() bool {
	return (b.chosen == nil || work.Ready(b.chosen)) && (b.object == nil || work.Ready(b.object.done))
}

// Wait returns once the batch may be admitted. After an error it must not be.
func (b *Batch) Wait(ctx context.Context) error {
	if b.chosen != nil && !work.Await(ctx, b.chosen) {
		return ctx.Err()
	}
	if b.object == nil {
		return b.err
	}
	if !work.Await(ctx, b.object.done) {
		return ctx.Err()
	}
	return b.object.err
}

// Staged says where the batch is, if it is not inline. Call it only after Wait has succeeded.
func (b *Batch) Staged() (object, position int64, staged bool) {
	if b.object == nil {
		return 0, 0, false
	}
	return b.object.number, b.position, true
}

// Answered says that the sender has had its answer, so the batch is no longer in flight.
func (b *Batch) Answered() { b.sender.inFlight.Add(-b.size()) }

// Release says that the batch will never be admitted, or that its entry is checkpointed. Call it once.
func (b *Batch) Release() {
	l := b.lanes
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case b.queued:
		l.queue = slices.DeleteFunc(l.queue, func(other *Batch) bool { return other == b })
		l.dequeued(b)
	case b.object != nil:
		l.stager.release(b.object)
	}
}
