// Package garbage deletes what an engine no longer needs: checkpointed entries of its log with their staged objects and
// copies, recovered logs, dead data objects and orphans. While an engine runs, no other code deletes records from the
// stores. It may call the stores and the catalog, and knows nothing of streams in memory.
//
// Four rules keep it from deleting anything that is needed:
//
//   - It deletes a data object only if the catalog says that the object is dead, or has no row for it. A dead object never comes back.
//   - Before each round of deletes it flushes the journal, so that a restore would not look for what the round deletes.
//   - It then checks that the catalog is the store's own, and is current: see [backend.Stamps].
//   - It waits a grace period between finding garbage and deleting it, so that reads in flight can finish.
//
// It deletes keys first and their rows afterwards, so a round that is interrupted is simply repeated.
package garbage

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/internal/backend"
	"github.com/pico/pico/engine/internal/pace"
	"github.com/pico/pico/engine/internal/wal"
	"github.com/pico/pico/engine/internal/work"
	"github.com/pico/pico/engine/storage"
	"github.com/pico/pico/internal/retry"
)

const (
	deadObjectsPerRound = 20_000
	// deletesPerStep is one request to a bucket, and one transaction.
	deletesPerStep = 1000
	// longestRound keeps the paced deletes of data objects from holding up the deletes of the log's entries.
	longestRound = 20 * time.Second
)

// A round is garbage that was found together. Apart from logs, it is keys.
type round struct {
	entries, copies  []string // in the log's store, and in the data store
	abandoned        []string
	objects, orphans []string
	logs             []catalog.Log
}

// A Queue has the garbage that the catalog cannot list, until the [Collector] takes it. It is safe for concurrent use.
type Queue struct {
	wake work.Signal

	mu    sync.Mutex
	found round
}

// NewQueue returns an empty queue.
func NewQueue() *Queue { return &Queue{wake: work.NewSignal()} }

// Wake tells the collector that objects may have died in the catalog.
func (q *Queue) Wake() { q.wake.Notify() }

// Add queues keys of entries and staged objects that are no longer needed, and of orphaned data objects.
func (q *Queue) Add(entries []string, orphans ...string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.found.entries, q.found.orphans = append(q.found.entries, entries...), append(q.found.orphans, orphans...)
	q.Wake()
}

// AddCopies queues keys of trailing copies that are no longer needed.
func (q *Queue) AddCopies(keys []string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.found.copies = append(q.found.copies, keys...)
	q.Wake()
}

// Abandon queues objects whose commit may never come. Any that is still only reserved would
// otherwise stay so for as long as the log lives. One that has been committed is left alone.
func (q *Queue) Abandon(objects []catalog.Object) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, o := range objects {
		q.found.abandoned = append(q.found.abandoned, o.Key)
	}
	q.Wake()
}

func (q *Queue) take() (r round) {
	q.mu.Lock()
	defer q.mu.Unlock()
	r, q.found = q.found, round{}
	return r
}

// A Collector deletes the garbage of one log.
type Collector struct {
	backend.Backend
	Log    int64
	Queue  *Queue
	Stamps *backend.Stamps
	// FlushJournal returns once the store has all that the catalog has committed.
	FlushJournal func(context.Context) error
	Retrier      *work.Retrier
	Grace        time.Duration
	Logger       *slog.Logger
	// IsController reports whether the log owns [catalog.ControllerShard], and so deletes recovered logs.
	IsController func() bool

	// stuckLogs has the recovered logs that could not be deleted. The wait doubles, as a log's store may be gone for good.
	stuckLogs map[int64]struct{ since, retryAt time.Time }
}

// Run collects until ctx ends, or until it meets an error that no retry can fix. With no garbage it sends the store no requests.
func (c *Collector) Run(ctx context.Context) error {
	c.stuckLogs = map[int64]struct{ since, retryAt time.Time }{}
	for {
		r := c.Queue.take()
		if err := c.Retrier.Do(ctx, work.Background, "look for garbage", func() error { return c.find(ctx, &r) }); err != nil {
			return err
		}
		if len(r.entries)+len(r.copies)+len(r.objects)+len(r.orphans)+len(r.logs) == 0 {
			if !work.Await(ctx, c.Queue.wake) {
				return nil
			}
			continue
		}
		if retry.Sleep(ctx, c.Grace) != nil {
			return nil
		}
		if err := c.delete(ctx, r); err != nil {
			return err
		}
	}
}

// find adds what the catalog lists to the round.
func (c *Collector) find(ctx context.Context, r *round) error {
	if len(r.abandoned) > 0 {
		if err := c.Catalog.Forget(ctx, catalog.Garbage{Unused: r.abandoned}); err != nil {
			return err
		}
	}
	logs, err := c.Catalog.Logs(ctx)
	if err != nil {
		return err
	}
	r.logs = nil
	for _, l := range logs {
		if l.Number == c.Log && l.State == catalog.LogFenced {
			return catalog.ErrFenced
		}
		if l.State == catalog.LogRecovered && l.Number != c.Log && c.IsController() && !time.Now().Before(c.stuckLogs[l.Number].retryAt) {
			r.logs = append(r.logs, l)
		}
	}
	r.objects, err = c.Catalog.DeadObjects(ctx, c.Log, deadObjectsPerRound)
	return err
}

func (c *Collector) delete(ctx context.Context, r round) error {
	if err := c.Retrier.Do(ctx, work.Background, "flush the journal", func() error { return c.FlushJournal(ctx) }); err != nil {
		return err
	}
	if err := c.Retrier.Do(ctx, work.Background, "stamp the storage", func() error { return c.stamp(ctx, &r) }); err != nil {
		return err
	}
	c.Stamps.Prune(ctx)
	var gone catalog.Garbage
	for _, l := range r.logs {
		if err := c.deleteLog(ctx, l); err == nil {
			gone.Logs = append(gone.Logs, l.Number)
			delete(c.stuckLogs, l.Number)
		} else if ctx.Err() == nil {
			c.postponeLog(l.Number, err)
		}
	}
	err := c.Retrier.Do(ctx, work.Background, "delete garbage", func() error {
		// The copies go first, so that none is left without its staged objects.
		if err := backend.DeleteKeys(ctx, c.Store, r.copies); err != nil {
			return err
		}
		return c.forget(ctx, gone, c.LogStore, r.entries)
	})
	began := time.Now()
	for keys := range slices.Chunk(append(r.orphans, r.objects...), deletesPerStep) {
		if err != nil || time.Since(began) >= longestRound {
			break // the next round, or the next search for orphans, finds what is left
		}
		err = c.Retrier.Do(ctx, work.Background, "delete garbage", func() error {
			return c.forget(pace.New().Into(ctx), catalog.Garbage{Objects: keys}, c.Store, keys)
		})
	}
	return err
}

func (c *Collector) postponeLog(log int64, cause error) {
	stuck, known := c.stuckLogs[log]
	if !known {
		stuck.since = time.Now()
		c.Logger.Warn("A recovered log could not be deleted, and will be tried again", "log", log, "error", cause)
	}
	stuck.retryAt = time.Now().Add(time.Since(stuck.since))
	c.stuckLogs[log] = stuck
}

// forget deletes keys from a store, and then rows from the catalog.
func (c *Collector) forget(ctx context.Context, rows catalog.Garbage, store storage.Store, keys []string) error {
	if err := backend.DeleteKeys(ctx, store, keys); err != nil || len(rows.Objects)+len(rows.Logs) == 0 {
		return err
	}
	return c.Catalog.Forget(ctx, rows)
}

// stamp checks the stamps and adds one. If none can be added, the round's segments are deleted anyway, since they may be
// what fills the disk. That is safe: an engine on an older catalog would find them missing, and refuse to start.
func (c *Collector) stamp(ctx context.Context, r *round) error {
	if err := c.Stamps.Check(ctx); err != nil {
		return err
	}
	err := c.Stamps.Add(ctx)
	if err != nil && c.LogStore.Info().Files != nil {
		if err := backend.DeleteKeys(ctx, c.LogStore, r.entries); err == nil {
			r.entries = nil
		}
	}
	return err
}

func (c *Collector) deleteLog(ctx context.Context, l catalog.Log) error {
	id, err := wal.ParseID(l.ID)
	if err != nil {
		return err
	}
	if l.Location != "" {
		copies, err := c.Copies(ctx, l)
		if err != nil {
			return err
		}
		if err := c.Store.Delete(ctx, append([]string{id.PointerKey()}, wal.KeysOf(id, copies)...)); err != nil {
			return err
		}
	}
	store, _, err := c.StoreAt(ctx, l.Location)
	if err != nil {
		return err
	}
	keys, err := backend.ListLogKeys(ctx, store, id.Prefix())
	if err != nil {
		return err
	}
	// A copy can land after a takeover has looked for one, and may then be all that is left of acknowledged records.
	if copies := wal.CopiesAmong(keys); l.Form == catalog.LogRows && len(copies) > 0 && copies[len(copies)-1].Last > l.Checkpoint {
		return fmt.Errorf("%s has acknowledged records that the database had lost when the log was recovered; "+
			"read them with pico inspect --records, and then delete the log's .trail objects", copies[len(copies)-1].Key(id))
	}
	// An earlier attempt may have removed the files and failed to sync the directory, so delete something in any case.
	if len(keys) == 0 {
		keys = []string{id.HeadKey()}
	}
	return store.Delete(ctx, keys)
}

// UndoFailedStart deletes the log, and the objects, that a start wrote to a directory before it failed. No collector
// runs until a start succeeds, and on a full disk they would take the space that the next start needs.
// If a step fails, the rest is left to that collector.
func (c *Collector) UndoFailedStart(ctx context.Context, id wal.ID) {
	// This ends the log, and marks the objects that it has reserved as dead.
	if err := c.Catalog.Commit(ctx, catalog.Checkpoint{Log: c.Log, By: c.Log, Final: true}); err != nil {
		return
	}
	// The journal may have the log as live, and a restore would then miss it. The objects were never committed.
	defer func() {
		if c.FlushJournal(ctx) == nil {
			_ = c.deleteLog(ctx, catalog.Log{ID: id.String(), Location: c.LogLocation()})
		}
	}()
	for _, key := range c.Queue.take().abandoned {
		if live, err := c.Catalog.IsLive(ctx, key); err == nil && !live {
			_ = c.Store.Delete(ctx, []string{key})
		}
	}
}
