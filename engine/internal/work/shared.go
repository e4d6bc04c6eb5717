package work

import (
	"context"
	"sync/atomic"
)

// A Turn lets one goroutine at a time run a step, in the order in which they came. Unlike a mutex it heeds a context.
type Turn chan struct{}

// NewTurn returns a turn that nobody has.
func NewTurn() Turn { return make(Turn, 1) }

// Do runs step in the caller's turn, or returns ctx's error if ctx ends first.
func (t Turn) Do(ctx context.Context, step func() error) error {
	select {
	case t <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	defer func() { <-t }()
	return step()
}

// A Shared is a step that many goroutines need, and of which one run serves all those that were waiting when it began.
type Shared struct {
	turn Turn
	// begun counts the runs, and succeeded is the number of the last that returned nil.
	begun, succeeded *atomic.Int64
}

// NewShared returns a step that has never run.
func NewShared() Shared { return Shared{NewTurn(), new(atomic.Int64), new(atomic.Int64)} }

// Do returns nil once a run that began after the call has succeeded. If there is none by the caller's turn, it runs step.
func (s Shared) Do(ctx context.Context, step func() error) error {
	before := s.begun.Load()
	return s.turn.Do(ctx, func() error {
		if s.succeeded.Load() > before {
			return nil
		}
		number := s.begun.Add(1)
		err := step()
		if err == nil {
			s.succeeded.Store(number)
		}
		return err
	})
}
