package txn

import (
	"cmp"
	"context"
	"math"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/pico/pico/internal/retry"
	"github.com/pico/pico/internal/wake"
)

const (
	// sweepInterval is how late a timeout can be noticed.
	sweepInterval = 500 * time.Millisecond
	// idleSweepInterval is how often an idle node in a cluster looks for the transactions of a node that has failed.
	idleSweepInterval = 2 * time.Second
	pageLength        = 256
)

// sweeper finds the transactions that are due: those that have timed out, and those whose markers are unwritten after a
// crash or an error. On a single node with no open or decided transaction, it sleeps without a timer.
type sweeper struct {
	Config
	handle func(ctx context.Context, id string) error
	wake   chan struct{}
}

func (s *sweeper) run(ctx context.Context) {
	for failing := false; ctx.Err() == nil; {
		busy, err := s.sweep(ctx)
		if err != nil && !failing && ctx.Err() == nil {
			s.Logger.Warn("Cannot time out or finish transactions; retrying", "error", err)
		}
		failing = err != nil
		if busy || failing {
			wake.Notify(s.wake)
		}
		var poll <-chan time.Time
		if !s.Broker.Cluster().Alone() {
			poll = time.After(idleSweepInterval)
		}
		select {
		case <-s.wake:
		case <-poll:
		case <-ctx.Done():
		}
		_ = retry.Sleep(ctx, sweepInterval) // it fails only when ctx has ended, which ends the loop
	}
}

// sweep handles the transactions that are due, and reports whether any transaction is open or decided.
func (s *sweeper) sweep(ctx context.Context) (busy bool, _ error) {
	ctx, cancel := context.WithTimeout(ctx, markerTimeout)
	defer cancel()
	var handlers errgroup.Group
	handlers.SetLimit(pageLength)
	for after, now := (Deadline{At: math.MinInt64}), s.Now().UnixMilli(); after.At <= now; {
		page, err := s.Store.Busy(ctx, after, pageLength)
		if err != nil || len(page) == 0 {
			return busy, cmp.Or(handlers.Wait(), err)
		}
		for _, due := range page {
			if due.At <= now {
				handlers.Go(func() error { return s.handle(ctx, due.ID) })
			}
		}
		after, busy = page[len(page)-1], true
	}
	return busy, handlers.Wait()
}

// background runs goroutines until it is stopped.
type background struct {
	ctx     context.Context
	cancel  context.CancelFunc
	mutex   sync.Mutex // keeps start from racing with stop
	running sync.WaitGroup
}

// start runs task in a goroutine, unless stop has been called.
func (b *background) start(task func(context.Context)) (started bool) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	if b.ctx.Err() != nil {
		return false
	}
	b.running.Go(func() { task(b.ctx) })
	return true
}

func (b *background) stop() {
	b.mutex.Lock()
	b.cancel()
	b.mutex.Unlock()
	b.running.Wait()
}
