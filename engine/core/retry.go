package core

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/internal/wal"
)

const (
	// startAttempts is how often a step is tried in Open, when
	// someone is waiting to hear what is wrong.
	startAttempts = 3
	// lastingAfter is when a failure stops being a hiccup.
	lastingAfter = 2 * time.Second
)

// workKind is who suffers when a step fails.
type workKind int

const (
	backgroundWork workKind = 1 << iota
	logWork                 // appends wait for it
	upkeepWork              // nobody waits for it
	anyWork        = backgroundWork | logWork
)

// persist repeats a step, which must be safe to repeat, until it succeeds, fails
// in a way that no repeat can mend, or ctx ends.
func (t *tenure) persist(ctx context.Context, kind workKind, what string, step func() error) error {
	err := step()
	if err == nil {
		return nil
	}
	trouble := &trouble{kind: kind, since: time.Now()}
	defer t.troubles.clear(trouble)
	for attempt, delay := 1, newBackoff(); err != nil; attempt++ {
		err = fmt.Errorf("%s: %w", what, err)
		// Upkeep that waited for space would keep the purge that frees it from running.
		if isFinal(err) || ctx.Err() != nil || !t.patient && attempt == startAttempts || kind == upkeepWork && isNoSpace(err) {
			return err
		}
		if isNoSpace(err) {
			t.disks.releaseReserves()
		}
		if t.troubles.note(trouble, err) && t.patient {
			t.Logger.Warn("Storage is failing; retrying until it is back", "error", err)
		}
		if !delay.sleep(ctx) {
			return err
		}
		err = step()
	}
	if t.troubles.clear(trouble) && t.patient {
		t.Logger.Info("Storage is back")
	}
	return nil
}

func isFinal(err error) bool {
	for _, final := range []error{ErrFenced, catalog.ErrConflict, ErrDamaged, ErrForeignCatalog, wal.ErrEnded, errors.ErrUnsupported} {
		if errors.Is(err, final) {
			return true
		}
	}
	return false
}

// A trouble is a step that is failing.
type trouble struct {
	kind  workKind
	since time.Time
}

// troubles has the latest error of each step that is failing.
type troubles struct {
	mu     sync.Mutex
	latest map[*trouble]error
}

// note reports whether all was well until now.
func (s *troubles) note(t *trouble, err error) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	first := len(s.latest) == 0
	if first {
		s.latest = map[*trouble]error{}
	}
	s.latest[t] = err
	return first
}

// clear reports whether all is well now.
func (s *troubles) clear(t *trouble) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.latest, t)
	return len(s.latest) == 0
}

// lasting returns [ErrUnavailable] if work of these kinds has been failing for a while.
func (s *troubles) lasting(kinds workKind) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for t, err := range s.latest {
		if t.kind&kinds != 0 && time.Since(t.since) >= lastingAfter {
			return unavailable(err)
		}
	}
	return nil
}

// backoff is a delay that doubles up to a second.
type backoff time.Duration

func newBackoff() backoff { return backoff(10 * time.Millisecond) }

// sleep reports false if ctx ended first.
func (b *backoff) sleep(ctx context.Context) bool {
	delay := time.Duration(*b)
	*b = backoff(min(2*delay, time.Second))
	return sleep(ctx, delay)
}

func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// notify leaves a signal for a goroutine that may be busy.
func notify(signal chan<- struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}
