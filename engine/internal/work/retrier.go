// Package work runs the engine's steps against its stores and its catalog: it retries a step that fails, and
// remembers which steps are failing, so that the engine can report its health. It does no I/O of its own.
package work

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/internal/disk"
	"github.com/pico/pico/engine/internal/object"
	"github.com/pico/pico/engine/internal/wal"
	"github.com/pico/pico/internal/retry"
)

const (
	// startAttempts is how often a step is tried during start-up, when someone is waiting to hear what is wrong.
	startAttempts = 3
	// readAttempts is how often [Read] tries.
	readAttempts = 5
	// UnhealthyAfter is how long something must have been failing before the engine reports it.
	UnhealthyAfter = 2 * time.Second
)

// Backoff is the delay between the engine's attempts.
var Backoff = retry.Backoff{First: 10 * time.Millisecond, Max: time.Second}

// ErrUnavailable means that a call cannot be served now, and may be retried.
var ErrUnavailable = errors.New("temporarily unavailable")

// Unavailable wraps a cause in [ErrUnavailable]. It returns nil for nil.
func Unavailable(cause error) error {
	if cause == nil {
		return nil
	}
	return fmt.Errorf("%w: %w", ErrUnavailable, cause)
}

// Kind says who is affected when a step fails. Kinds are bits, so that [Retrier.Failing] can take several.
type Kind int

// The kinds of step.
const (
	Background Kind = 1 << iota // the node is not ready while it fails, but appends go on
	Log                         // appends wait for it
	Upkeep                      // nobody waits for it
)

// A Retrier retries the steps of one log. It is safe for concurrent use.
type Retrier struct {
	// Forever is set once start-up is over. Until then a step fails after a few attempts, and nothing is logged.
	Forever bool
	// Logger is needed only with Forever.
	Logger *slog.Logger
	// Disks have their reserves released when a step finds no space.
	Disks disk.Disks

	mu      sync.Mutex
	failing map[*Kind]retry.Failure // each call of Do has its own key
}

// Do repeats a step until it succeeds, fails in a way that no retry can fix, or ctx ends. The step must be safe to repeat.
func (r *Retrier) Do(ctx context.Context, kind Kind, what string, step func() error) error {
	var key *Kind
	err := Backoff.Do(ctx, step, func(f retry.Failure) bool {
		noSpace := disk.IsFull(f.Err)
		// Upkeep that waited for space would keep the purge that frees the space from running.
		if isPermanent(f.Err) || !r.Forever && f.Attempts == startAttempts || kind == Upkeep && noSpace {
			return false
		}
		if noSpace {
			r.Disks.ReleaseReserves()
		}
		if key == nil {
			key = new(kind)
		}
		f.Err = fmt.Errorf("%s: %w", what, f.Err)
		first := r.noteFailure(key, f)
		if first && r.Forever {
			r.Logger.Warn("Storage is failing; retrying until it is back", "error", f.Err)
		}
		return true
	})
	recovered := key != nil && r.clearFailure(key)
	if err != nil {
		return fmt.Errorf("%s: %w", what, err)
	}
	if recovered && r.Forever {
		r.Logger.Info("Storage is back")
	}
	return nil
}

// Ask is [Retrier.Do] for a step that returns a value.
func Ask[T any](ctx context.Context, r *Retrier, kind Kind, what string, step func() (T, error)) (value T, err error) {
	err = r.Do(ctx, kind, what, func() (err error) {
		value, err = step()
		return err
	})
	return value, err
}

// Read tries a read of an object only a few times, so that one object which always fails does not stop the upkeep of the others.
func Read[T any](ctx context.Context, read func() (T, error)) (value T, err error) {
	err = Backoff.Do(ctx, func() (err error) {
		value, err = read()
		return err
	}, func(f retry.Failure) bool { return !isPermanent(f.Err) && f.Attempts < readAttempts })
	return value, err
}

func isPermanent(err error) bool {
	return slices.ContainsFunc([]error{
		catalog.ErrFenced, catalog.ErrConflict, catalog.ErrForeign, object.ErrDamaged, wal.ErrEnded, errors.ErrUnsupported,
	}, func(permanent error) bool { return errors.Is(err, permanent) })
}

// noteFailure reports whether nothing was failing until now.
func (r *Retrier) noteFailure(key *Kind, f retry.Failure) (first bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	first = len(r.failing) == 0
	if first {
		r.failing = map[*Kind]retry.Failure{}
	}
	r.failing[key] = f
	return first
}

// clearFailure reports whether nothing is failing any more.
func (r *Retrier) clearFailure(key *Kind) (last bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.failing, key)
	return len(r.failing) == 0
}

// Failing returns [ErrUnavailable] if a step of one of the kinds has been failing for [UnhealthyAfter].
func (r *Retrier) Failing(kinds Kind) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	for kind, f := range r.failing {
		if *kind&kinds != 0 && time.Since(f.Since) >= UnhealthyAfter {
			return Unavailable(f.Err)
		}
	}
	return nil
}
