// Package trail keeps the data store within seconds of a log that is kept somewhere else: in the catalog, on a disk or
// in another store. It touches only the data store, so it works when the catalog is gone.
//
// Its invariants:
//
//   - Only confirmed entries are copied. So a recovery that finds less in the log than in its copy knows that the log has lost entries.
//   - While the store works, a copy names each confirmed entry within five seconds. The copy has the entry's
//     frame too, unless a checkpoint has taken the entry first. It then carries that checkpoint's delta of the journal.
//   - No entry is acknowledged while an earlier one has been outside the store for [maxLag].
//   - A copy is deleted only when all its entries are checkpointed.
package trail

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/pico/pico/engine/internal/wal"
	"github.com/pico/pico/engine/internal/work"
)

const (
	// The store trails by five seconds at most. So a copy is started after delay, or sooner by the time that its bytes
	// take at putRate. As it grows, its time is worked out again after each recheck.
	delay, recheck = 4500 * time.Millisecond, 250 * time.Millisecond
	putRate        = 50 << 20
	maxLag         = 30 * time.Second
	// lastCopyTimeout is how long a log that has ended tries to store its last copy.
	lastCopyTimeout = 5 * time.Second
)

// Config is what a [Trail] is made from.
type Config struct {
	ID      wal.ID
	Store   wal.Store
	Retrier *work.Retrier
	// Ride returns the bundle of the journal with which a copy begins, and is told whether the copy has been stored.
	Ride func() (parts [][]byte, end func(stored bool))
	// Delete is told of copies that are no longer needed. It must not block.
	Delete func(keys []string)
}

// A Trail is the trailing copy of one log. It is safe for concurrent use. A nil Trail copies nothing, and is never behind.
type Trail struct {
	config Config
	// wake is for Run, and caughtUp for AwaitRoom.
	wake, hurry, caughtUp work.Signal

	mu sync.Mutex
	// pending has the confirmed entries that are neither copied nor checkpointed.
	pending      []*wal.Entry
	pendingBytes int64
	// These are the last entries that are confirmed, that a stored copy names, and that are checkpointed.
	confirmed, copied, checkpointed int64
	// confirmedAt has the time of each entry after copied.
	confirmedAt []time.Time
	attempts    int64
	// dueAt is when the next copy must be started, or zero.
	dueAt time.Time
	// attempted has the copies whose PUTs have ended, however they ended, and that are not yet deleted.
	attempted []wal.Copy
}

// New returns a trail that copies nothing until [Trail.Run].
func New(c Config) *Trail {
	return &Trail{config: c, wake: work.NewSignal(), hurry: work.NewSignal(), caughtUp: work.NewSignal()}
}

// Add takes the log's next entry, once it is confirmed.
func (t *Trail) Add(e *wal.Entry) {
	if t == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now()
	t.pending, t.confirmedAt, t.confirmed = append(t.pending, e), append(t.confirmedAt, now), e.Number
	t.pendingBytes += e.FrameSize()
	if t.dueAt.IsZero() {
		t.dueAt = now.Add(delay)
		t.wake.Notify()
	}
}

// Checkpointed says that the entries up to through are in data objects, and that the journal has captured that.
func (t *Trail) Checkpointed(through int64) {
	if t == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.checkpointed = through
	t.inStore(through)
}

// inStore forgets the entries up to through, and deletes the copies that are no longer needed.
func (t *Trail) inStore(through int64) {
	count := 0
	for count < len(t.pending) && t.pending[count].Number <= through {
		t.pendingBytes -= t.pending[count].FrameSize()
		count++
	}
	t.pending = slices.Clone(t.pending[count:])

	var keys []string
	t.attempted = slices.DeleteFunc(t.attempted, func(c wal.Copy) bool {
		if c.Last <= t.checkpointed {
			keys = append(keys, c.Key(t.config.ID))
		}
		return c.Last <= t.checkpointed
	})
	if len(keys) > 0 {
		t.config.Delete(keys)
	}
}

// Hurry has the entries that are confirmed copied at once. It is for when the log's own place may be lost.
func (t *Trail) Hurry() {
	if t.hasUncopied() {
		t.hurry.Notify()
	}
}

// hasUncopied reports whether any confirmed entry is later than every stored copy. Even if that entry is checkpointed,
// the store may lack the commit of that checkpoint.
func (t *Trail) hasUncopied() bool {
	if t == nil {
		return false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.confirmed > t.copied
}

// Lag is for how long the oldest confirmed entry that is not in the store has been waiting, or 0 if there is none.
func (t *Trail) Lag() time.Duration {
	if t == nil {
		return 0
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.confirmedAt) == 0 {
		return 0
	}
	return max(time.Since(t.confirmedAt[0]), time.Nanosecond)
}

// CheckLag returns an error while the store is so far behind that nothing may be acknowledged.
func (t *Trail) CheckLag() error {
	if lag := t.Lag(); lag >= maxLag {
		return work.Unavailable(fmt.Errorf("the newest records could not be copied to the store for %v", lag.Round(time.Second)))
	}
	return nil
}

// AwaitRoom waits while [Trail.CheckLag] fails, and reports false if ctx ends first. Only one goroutine may call it.
func (t *Trail) AwaitRoom(ctx context.Context) bool {
	for t.CheckLag() != nil {
		if !work.Await(ctx, t.caughtUp) {
			return false
		}
	}
	return true
}

// Run copies until ctx ends. With no new entries it sends the store no requests.
func (t *Trail) Run(ctx context.Context) error {
	for work.Await(ctx, t.wake) {
		t.awaitDue(ctx)
		if ctx.Err() != nil {
			break
		}
		if err := t.copyUntilStored(ctx, false); err != nil {
			return err
		}
	}
	return nil
}

func (t *Trail) awaitDue(ctx context.Context) {
	for {
		t.mu.Lock()
		left := time.Until(t.dueAt.Add(-time.Duration(t.pendingBytes) * time.Second / putRate))
		t.mu.Unlock()
		if left <= 0 {
			return
		}
		select {
		case <-time.After(min(left, recheck)):
		case <-t.hurry:
			return
		case <-ctx.Done():
			return
		}
	}
}

// Finish copies what is left, after the log has ended without its last checkpoint, and Run has returned. The copy shows a
// restore that the log has lost nothing. A log that has been taken over needs no such copy if all its entries are in the store.
func (t *Trail) Finish(takenOver bool) error {
	if t == nil || takenOver && !t.hasUncopied() {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), lastCopyTimeout)
	defer cancel()
	return t.copyUntilStored(ctx, true)
}

// copyUntilStored gives each attempt the entries that have been confirmed since the last attempt too.
func (t *Trail) copyUntilStored(ctx context.Context, closing bool) error {
	return t.config.Retrier.Do(ctx, work.Background, "copy the log to the store", func() error {
		t.mu.Lock()
		entries, copied := t.pending, t.copied
		t.attempts++
		c := wal.Copy{First: t.confirmed + 1 - int64(len(entries)), Last: t.confirmed, Attempt: t.attempts, Closing: closing}
		t.dueAt = time.Time{}
		t.mu.Unlock()
		if c.Last == copied && !closing {
			return nil
		}
		// The bundle is taken after the entries, so it has all that the journal captured before they were confirmed or checkpointed.
		riders, end := t.config.Ride()
		err := t.config.Store.Put(ctx, c.Key(t.config.ID), append(riders, wal.JoinFrames(entries)...))
		end(err == nil)

		t.mu.Lock()
		defer t.mu.Unlock()
		t.attempted = append(t.attempted, c)
		if err == nil {
			t.copied, t.confirmedAt = c.Last, slices.Clone(t.confirmedAt[c.Last-copied:])
			t.inStore(c.Last)
			t.caughtUp.Notify()
		}
		return err
	})
}
