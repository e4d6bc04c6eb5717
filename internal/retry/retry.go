// Package retry repeats a step that fails, with a delay that doubles. It is Pico's own, and imports no other part of Pico.
package retry

import (
	"context"
	"math/rand/v2"
	"time"
)

// Backoff is the delay between attempts, which doubles from First up to Max.
type Backoff struct {
	First, Max time.Duration
	// Jitter spreads each delay at random, from half its length to one and a half times.
	Jitter bool
}

// Failure is an attempt that failed.
type Failure struct {
	Err error
	// Attempts counts the attempts so far, including this one.
	Attempts int
	// Since is when the first attempt failed.
	Since time.Time
}

// Do calls step until it succeeds, until again returns false for a failure, or until ctx
// ends. It returns step's last error. It does not call again once ctx has ended.
func (b Backoff) Do(ctx context.Context, step func() error, again func(Failure) bool) error {
	var f Failure
	for delay := b.First; ; delay = min(2*delay, b.Max) {
		f.Err = step()
		if f.Err == nil || ctx.Err() != nil {
			return f.Err
		}
		if f.Attempts == 0 {
			f.Since = time.Now()
		}
		f.Attempts++
		pause := delay
		if b.Jitter {
			pause = delay/2 + rand.N(delay) //nolint:gosec // jitter need not be secret
		}
		if !again(f) || Sleep(ctx, pause) != nil {
			return f.Err
		}
	}
}

// Sleep waits for d, or returns ctx's error if ctx ends first.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
