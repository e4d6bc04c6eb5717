package core

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/internal/pace"
	"github.com/pico/pico/engine/internal/wal"
	"github.com/pico/pico/engine/storage"
)

const (
	deadObjectsPerRound = 20_000
	// deletesPerStep is one request to a bucket, and one transaction.
	deletesPerStep = 1000
	// longestRound keeps paced deletes from holding up those of the log's entries.
	longestRound = 20 * time.Second
)

// litter is the garbage that has no row: entries of logs, and orphaned data objects.
type litter struct {
	// signal also says that objects may have died.
	signal chan struct{}

	mu    sync.Mutex
	found round
}

func (l *litter) add(entries []string, orphans ...string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.found.entries, l.found.orphans = append(l.found.entries, entries...), append(l.found.orphans, orphans...)
	notify(l.signal)
}

// giveUp is for objects that may stay reserved, as they would for as long as the log lives.
func (l *litter) giveUp(objects []catalog.Object) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, o := range objects {
		l.found.unused = append(l.found.unused, o.Key)
	}
	notify(l.signal)
}

func (l *litter) take() (r round) {
	l.mu.Lock()
	defer l.mu.Unlock()
	r, l.found = l.found, round{}
	return r
}

// A round is garbage that was found together.
type round struct {
	entries, unused  []string
	objects, orphans []string
	logs             []catalog.Log
}

// stuckLogs has those that could not be deleted. One whose store has gone for good is asked for ever more seldom.
type stuckLogs map[int64]struct{ since, retry time.Time }

func (s stuckLogs) putOff(log int64) (first bool) {
	failure, known := s[log]
	if !known {
		failure.since = time.Now()
	}
	failure.retry = time.Now().Add(time.Since(failure.since))
	s[log] = failure
	return !known
}

// collect deletes checkpointed entries, recovered logs and dead objects, each a
// grace period after it found them. With none left it asks the store nothing.
func (t *tenure) collect() error {
	stuck := stuckLogs{}
	for {
		r := t.litter.take()
		if err := t.persist(t.ctx, backgroundWork, "look for garbage", func() error { return t.findGarbage(&r, stuck) }); err != nil {
			return err
		}
		if len(r.entries)+len(r.objects)+len(r.orphans)+len(r.logs) == 0 {
			if !await(t.ctx, t.litter.signal) {
				return nil
			}
			continue
		}
		if !sleep(t.ctx, t.DeleteGrace) {
			return nil
		}
		if err := t.deleteGarbage(r, stuck); err != nil {
			return err
		}
	}
}

func (t *tenure) findGarbage(r *round, stuck stuckLogs) error {
	if len(r.unused) > 0 {
		if err := t.Catalog.Forget(t.ctx, catalog.Garbage{Unused: r.unused}); err != nil {
			return err
		}
	}
	logs, err := t.Catalog.Logs(t.ctx)
	if err != nil {
		return err
	}
	r.logs = nil
	for _, l := range logs {
		if l.Number == t.number && l.State == catalog.LogFenced {
			return ErrFenced
		}
		if l.State == catalog.LogRecovered && l.Number != t.number && t.isSteward() && !time.Now().Before(stuck[l.Number].retry) {
			r.logs = append(r.logs, l)
		}
	}
	r.objects, err = t.Catalog.DeadObjects(t.ctx, t.number, deadObjectsPerRound)
	return err
}

func (t *tenure) deleteGarbage(r round, stuck stuckLogs) error {
	ctx := t.ctx
	if err := t.persist(ctx, backgroundWork, "mark the storage", func() error { return t.markBeforeDeletes(&r) }); err != nil {
		return err
	}
	t.pruneMarkers(ctx)
	var gone catalog.Garbage
	for _, l := range r.logs {
		if err := t.deleteLog(ctx, l); err == nil {
			gone.Logs = append(gone.Logs, l.Number)
			delete(stuck, l.Number)
		} else if ctx.Err() == nil && stuck.putOff(l.Number) {
			t.Logger.Warn("A recovered log could not be deleted, and will be tried again", "log", l.Number, "error", err)
		}
	}
	err := t.persist(ctx, backgroundWork, "delete garbage", func() error { return t.forget(ctx, gone, t.LogStore, r.entries) })
	began := time.Now()
	for keys := range slices.Chunk(append(r.orphans, r.objects...), deletesPerStep) {
		if err == nil && time.Since(began) < longestRound { // the next round, or search, finds what is left
			err = t.persist(ctx, backgroundWork, "delete garbage", func() error {
				return t.forget(pace.New().Into(ctx), catalog.Garbage{Objects: keys}, t.Store, keys)
			})
		}
	}
	return err
}

// forget deletes keys, and then the rows that are gone.
func (t *tenure) forget(ctx context.Context, gone catalog.Garbage, store storage.Store, keys []string) error {
	if err := deleteKeys(ctx, store, keys); err != nil || len(gone.Objects)+len(gone.Logs) == 0 {
		return err
	}
	return t.Catalog.Forget(ctx, gone)
}

// markBeforeDeletes lets the round's segments go first if no marker can be left,
// since they may be what fills the disk. An older catalog would miss them, and stop.
func (t *tenure) markBeforeDeletes(r *round) error {
	if err := t.checkMarkers(t.ctx); err != nil {
		return err
	}
	err := t.leaveMarker(t.ctx)
	if err != nil && t.LogStore.Info().Files != nil && deleteKeys(t.ctx, t.LogStore, r.entries) == nil {
		r.entries = nil
	}
	return err
}

func (t *tenure) deleteLog(ctx context.Context, l catalog.Log) error {
	id, err := wal.ParseID(l.ID)
	if err != nil {
		return err
	}
	if l.Location != "" {
		if err := t.Store.Delete(ctx, []string{id.PointerKey()}); err != nil {
			return err
		}
	}
	store, _, err := t.storeAt(ctx, l.Location)
	if err != nil {
		return err
	}
	keys, err := listLogKeys(ctx, store, id.Prefix())
	if err != nil {
		return err
	}
	// Even with none listed, a directory has yet to sync what an attempt that failed has removed.
	if len(keys) == 0 {
		keys = []string{id.HeadKey()}
	}
	return store.Delete(ctx, keys)
}

func deleteKeys(ctx context.Context, store storage.Store, keys []string) error {
	if len(keys) == 0 {
		return nil
	}
	return store.Delete(ctx, keys)
}
