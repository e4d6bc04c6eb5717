package work

import (
	"context"
	"time"

	"github.com/pico/pico/internal/wake"
)

// A Signal wakes one goroutine, which may be busy. Any number of calls to Notify before it next waits count as one.
type Signal chan struct{}

// NewSignal returns a signal that has not been given.
func NewSignal() Signal { return make(Signal, 1) }

// Notify gives the signal. It never blocks.
func (s Signal) Notify() {
	wake.Notify(s)
}

// Ready receives from a channel if that does not block, and reports whether it did.
func Ready(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// Await receives from a channel, and reports false if ctx ends first. If both are ready, the channel wins.
func Await(ctx context.Context, c <-chan struct{}) bool {
	if Ready(c) {
		return true
	}
	select {
	case <-c:
		return true
	case <-ctx.Done():
		return false
	}
}

// Earliest is the first of the times that is after now, or zero.
func Earliest(now time.Time, times ...time.Time) (first time.Time) {
	for _, t := range times {
		if t.After(now) && (first.IsZero() || t.Before(first)) {
			first = t
		}
	}
	return first
}
