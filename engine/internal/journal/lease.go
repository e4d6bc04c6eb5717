package journal

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"sync/atomic"
	"time"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/internal/work"
	"github.com/pico/pico/engine/storage"
)

const (
	// LeaseLife is for how long a node may acknowledge after it has last seen that its incarnation has not ended.
	LeaseLife = 30 * time.Second
	// A lease is renewed after each renewalGap, until it has not been needed for idleAfter.
	renewalGap, idleAfter = 5 * time.Second, 5 * time.Minute
	renewalTimeout        = 10 * time.Second
)

// checkCurrent returns an error that matches [catalog.ErrForeign] if a restore has ended an incarnation.
func checkCurrent(ctx context.Context, store storage.Store, incarnation int64) error {
	switch _, err := store.Get(ctx, endedKey(incarnation), 0, -1); {
	case err == nil:
		return fmt.Errorf("%w: %s has been restored into another database, or is being restored; use that database",
			catalog.ErrForeign, store.Info().URL)
	case errors.Is(err, fs.ErrNotExist):
		return nil
	default:
		return err
	}
}

// A Lease is a node's right to acknowledge. A restore ends the node's incarnation in the store, and then waits until every lease
// has run out. So a node that still has its old database acknowledges nothing that the restore has not seen.
//
// It is safe for concurrent use. A nil Lease never runs out.
type Lease struct {
	store       storage.Store
	incarnation int64
	// The times are since created, by the monotonic clock. seen is when the last request that found the incarnation current was sent.
	created      time.Time
	seen, needed atomic.Int64
	// failingSince is when the first renewal since the last success was sent, or 0.
	failingSince  atomic.Int64
	wake, renewed work.Signal
}

// newLease returns a lease that has run out.
func (j *Journal) newLease() *Lease {
	if j.store.Info().Files != nil {
		return nil
	}
	return &Lease{
		store: j.store, incarnation: j.incarnation, created: time.Now().Add(-idleAfter), wake: work.NewSignal(), renewed: work.NewSignal(),
	}
}

func (l *Lease) now() int64 { return int64(time.Since(l.created)) }

func (l *Lease) age(of *atomic.Int64) time.Duration { return time.Duration(l.now() - of.Load()) }

// Renew asks the store. It returns an error that matches [catalog.ErrForeign] if the incarnation has ended.
func (l *Lease) Renew(ctx context.Context) error {
	if l == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, renewalTimeout)
	defer cancel()
	sent := l.now()
	l.failingSince.CompareAndSwap(0, sent)
	if err := checkCurrent(ctx, l.store, l.incarnation); err != nil {
		return err
	}
	l.seen.Store(sent)
	l.failingSince.Store(0)
	l.renewed.Notify()
	return nil
}

// checkEnded asks the store if the lease has run out. It returns an error only if the incarnation is known to have ended: a
// credential must be revocable while the store is away.
func (l *Lease) checkEnded(ctx context.Context) error {
	const timeout = time.Second
	if l == nil || l.age(&l.seen) < LeaseLife {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if err := l.Renew(ctx); errors.Is(err, catalog.ErrForeign) {
		return err
	}
	return nil
}

// KeepAlive has the lease renewed for the next minutes. It does not block.
func (l *Lease) KeepAlive() {
	if l != nil {
		l.needed.Store(l.now())
		l.wake.Notify()
	}
}

// Await waits while the lease has run out, and reports false if ctx ends first. Only one goroutine may call it.
func (l *Lease) Await(ctx context.Context) bool {
	l.KeepAlive()
	for l != nil && l.age(&l.seen) >= LeaseLife {
		if !work.Await(ctx, l.renewed) {
			return false
		}
	}
	return true
}

// CheckRenewing returns an error while the lease has run out, and its renewal has been failing for a while.
func (l *Lease) CheckRenewing() error {
	if l == nil || l.failingSince.Load() == 0 || l.age(&l.seen) < LeaseLife || l.age(&l.failingSince) < work.UnhealthyAfter {
		return nil
	}
	return work.Unavailable(fmt.Errorf("the store has not answered for %v, and may have been restored into another database",
		l.age(&l.failingSince).Round(time.Second)))
}

// Run renews the lease while it is needed, until ctx ends or the incarnation has.
func (l *Lease) Run(ctx context.Context, r *work.Retrier) error {
	l.KeepAlive()
	for l != nil && work.Await(ctx, l.wake) {
		for l.age(&l.needed) < idleAfter {
			select {
			case <-time.After(renewalGap - l.age(&l.seen)):
			case <-ctx.Done():
				return nil
			}
			if err := r.Do(ctx, work.Background, "look for a restore", func() error { return l.Renew(ctx) }); err != nil {
				return err
			}
		}
	}
	return nil
}
