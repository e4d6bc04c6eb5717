package journal

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/internal/backend"
	"github.com/pico/pico/engine/internal/bundle"
	"github.com/pico/pico/engine/internal/pace"
	"github.com/pico/pico/engine/internal/work"
	"github.com/pico/pico/internal/retry"
)

// A snapshot is due once the deltas since the last one would take longer to read than it would, or than leastBytes. So the
// cost of snapshots follows how much changes. Each delta counts as deltaCost besides its bytes, since it may need a GET of its own.
const (
	leastBytes, deltaCost = 4 << 20, 4 << 10
	// Snapshots are at least shortestGap apart. After longestGap any delta makes one due, so that deleted rows leave the store.
	shortestGap, longestGap = 10 * time.Minute, 24 * time.Hour
	// retryDelay is the wait after a snapshot has failed.
	retryDelay = 10 * time.Second
)

type snapshots struct {
	// wake is signalled by each cut.
	wake work.Signal
	// missing is set while the store has no snapshot from which the deltas go on.
	missing atomic.Bool
	count   atomic.Int64
}

// Snapshots counts the snapshots that this journal has written.
func (j *Journal) Snapshots() int64 { return j.snapshots.count.Load() }

// RunSnapshots writes a snapshot whenever one is missing, or is due and no other node has begun it, until ctx ends.
// The cluster must be in this Pico's format: an older node deletes objects without waiting for the journal.
func (j *Journal) RunSnapshots(ctx context.Context, logger *slog.Logger) error {
	for {
		var timer <-chan time.Time
		switch wait, err := j.snapshotIfDue(pace.New().Into(ctx)); {
		case ctx.Err() != nil || errors.Is(err, catalog.ErrForeign):
			return err
		case err != nil:
			logger.Warn("A snapshot of the metadata could not be stored, and will be tried again", "error", err)
			_ = retry.Sleep(ctx, retryDelay) // the next attempt notices that ctx has ended
			continue
		case wait > 0:
			timer = time.After(wait)
		}
		select {
		case <-j.snapshots.wake:
		case <-timer:
		case <-ctx.Done():
			return nil
		}
	}
}

// snapshotIfDue returns how long it is until a snapshot falls due with no further delta, or 0.
func (j *Journal) snapshotIfDue(ctx context.Context) (wait time.Duration, _ error) {
	if j.snapshots.missing.Load() {
		return 0, j.SnapshotIfMissing(ctx)
	}
	state := j.lastState()
	last, now := state.Snapshot, time.Now()
	age, deltas := now.Sub(time.UnixMilli(last.Began)).Abs(), state.Last.Number-last.Delta
	switch {
	case deltas == 0:
		return 0, nil
	case state.Bytes-last.DeltaBytes+deltas*deltaCost < max(last.Bytes, leastBytes) && age < longestGap:
		return longestGap - age, nil
	case age < shortestGap:
		return shortestGap - age, nil
	}
	claimed := last
	claimed.Began = now.UnixMilli()
	won, err := j.catalog.SwapSnapshotRecord(ctx, last, claimed)
	switch {
	case err != nil:
		return 0, err
	case !won:
		return 0, j.Capture(ctx) // which reads the winner's record
	}
	return 0, j.snapshot(ctx)
}

func (j *Journal) lastState() catalog.JournalState {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.state
}

// SnapshotIfMissing writes a snapshot if [Journal.Check] has found none that a restore could use.
func (j *Journal) SnapshotIfMissing(ctx context.Context) error {
	if !j.snapshots.missing.Load() {
		return nil
	}
	return j.snapshot(ctx)
}

// snapshot stores a snapshot, and then deletes the objects that it replaces.
func (j *Journal) snapshot(ctx context.Context) error {
	if err := j.storeSnapshot(ctx); err != nil {
		return err
	}
	return j.deleteReplaced(ctx)
}

// Begin stores the snapshot and the seal of an incarnation that a restore has made. It deletes the earlier incarnations only
// once commit has succeeded.
func (j *Journal) Begin(ctx context.Context, commit func(context.Context) error) error {
	for _, step := range []func(context.Context) error{j.storeSnapshot, j.Seal, commit} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	_ = j.deleteReplaced(ctx) // the next snapshot deletes what this leaves
	return nil
}

func (j *Journal) storeSnapshot(ctx context.Context) error {
	began := time.Now().UnixMilli()
	if err := j.Capture(ctx); err != nil {
		return err
	}
	from := j.lastState()
	bytes, err := j.dump(ctx, catalog.Journaled, snapshotKind, from.Last)
	if err != nil {
		return fmt.Errorf("store a snapshot: %w", err)
	}
	j.snapshots.missing.Store(false)
	j.snapshots.count.Add(1)
	record := catalog.SnapshotRecord{Began: began, Bytes: bytes, Delta: from.Last.Number, DeltaBytes: from.Bytes}
	if _, err := j.catalog.SwapSnapshotRecord(ctx, j.lastState().Snapshot, record); err != nil {
		return err
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.state.Snapshot = record
	return nil
}

// dump stores a set of tables, and returns the size of its pages. The object that names the dump comes last.
func (j *Journal) dump(ctx context.Context, set catalog.TableSet, kind string, after catalog.Link) (bytes int64, _ error) {
	k := key{incarnation: j.incarnation, first: after.Number, token: rand.Text(), kind: kind}
	b, d := bundle.Bundle{Incarnation: j.incarnation}, bundle.Dump{Cluster: j.cluster, After: after, Time: time.Now().UnixMilli()}
	for page, err := range j.catalog.Dump(ctx, set) {
		if err == nil && b.Page != nil {
			err = j.store.Put(ctx, k.part(d.Parts).String(), b.Encode())
			d.Parts++
			if pacer := pace.Of(ctx); pacer != nil {
				pacer.Rest(ctx)
			}
		}
		if err != nil {
			return 0, err
		}
		b.Page, bytes = page, bytes+int64(len(page))
	}
	// The pages have rows of different moments, which the deltas up to now make consistent.
	if err := j.Capture(ctx); err != nil {
		return 0, err
	}
	d.Through = j.lastState().Last.Number
	if err := j.Store(ctx); err != nil {
		return 0, err
	}
	k.last, b.Dump = d.Through, &d
	return bytes, j.store.Put(ctx, k.String(), b.Encode())
}

// deleteReplaced deletes what the newest snapshot has replaced. It keeps an object that ends at the delta after which the snapshot
// began, since that object may have later decisions.
func (j *Journal) deleteReplaced(ctx context.Context) error {
	all, err := list(ctx, j.store)
	snapshot, found := all.of(j.incarnation).newest(snapshotKind)
	if err != nil || !found {
		return err
	}
	delta := snapshot.first
	keys := all.where(func(k key) bool {
		replaced := k.first < delta && (k.kind != deltasKind || k.last < delta)
		return k.incarnation < j.incarnation || k.incarnation == j.incarnation && replaced
	}).names()
	if len(keys) == 0 {
		return nil
	}
	if err := checkCurrent(ctx, j.store, j.incarnation); err != nil {
		return err
	}
	return backend.DeleteKeys(ctx, j.store, keys)
}

// Seal is for an engine whose log has ended with a last checkpoint. It flushes, and if every log has ended so, it also stores the
// [catalog.Sealed] tables. A restore then gives back exactly what the catalog has. The next delta voids the seal.
func (j *Journal) Seal(ctx context.Context) error {
	if err := j.SnapshotIfMissing(ctx); err != nil {
		return err
	}
	err := j.Flush(ctx)
	// A write that was under way at the stop can void the seal while it is being stored.
	for sealed := int64(-1); err == nil; {
		state := j.lastState()
		if state.OpenLogs > 0 || state.Last.Number == sealed {
			break
		}
		_, err = j.dump(ctx, catalog.Sealed, sealKind, state.Last)
		sealed = state.Last.Number
	}
	return err
}
