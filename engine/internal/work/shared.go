package work

import (
	"context"
	"sync/atomic"

	"golang.org/x/sync/semaphore"
)

// A Shared is a step that many goroutines need, and of which one run serves all those that were waiting when it began.
type Shared struct {
	turn *semaphore.Weighted
	// begun counts the runs, and succeeded is the number of the last that returned nil.
	begun, succeeded *atomic.Int64
}

// NewShared returns a step that has never run.
func NewShared() Shared {
	return Shared{semaphore.NewWeighted(1), new(atomic.Int64), new(atomic.Int64)}
}

// Do returns nil once a run that began after the call has succeeded. If there is none by the caller's turn, it runs step.
func (s Shared) Do(ctx context.Context, step func() error) error {
	before := s.begun.Load()
	if err := s.turn.Acquire(ctx, 1); err != nil {
		return err
	}
	defer s.turn.Release(1)
	if s.succeeded.Load() > before {
		return nil
	}
	number := s.begun.Add(1)
	err := step()
	if err == nil {
		s.succeeded.Store(number)
	}
	return err
}
