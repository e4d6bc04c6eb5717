// Package journal keeps a copy of the catalog in the data store, from which a restore can rebuild the catalog. It may call
// that store and the catalog, and knows nothing of logs or of streams in memory.
//
// The copy is a snapshot, and the chain of deltas that the catalog has cut since. Any node cuts, after its own writes, and
// gets all the deltas that the store may lack. It holds them in memory, so it can store them when the catalog is gone. If
// its log has a trailing copy they ride in that, at no cost. Otherwise, or if no copy comes in time, they get an object of their own.
//
// Its invariants:
//
//   - Whatever a node sends follows on from the deltas that are in the store already, so the chain has no hole.
//   - The catalog forgets a delta only once it is in an object of the journal. A trailing copy is not enough, since copies are deleted.
//   - An urgent change is in the store within five seconds, and any other within a minute. With no change, nothing is sent.
//
// The engine does the rest. It calls [Journal.Flush] before it deletes anything and before it serves a shard, and
// [Journal.AwaitStream] before a stream's first append.
package journal

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/internal/backend"
	"github.com/pico/pico/engine/internal/bundle"
	"github.com/pico/pico/engine/internal/work"
	"github.com/pico/pico/engine/storage"
	"github.com/pico/pico/internal/retry"
)

const (
	// A cut waits, so that one delta takes the changes of many writes.
	urgentCutDelay, ordinaryCutDelay = time.Second, 5 * time.Second
	// urgentDelay is a little longer than the time between the trailing copies of a busy log.
	urgentDelay, ordinaryDelay = 4600 * time.Millisecond, 40 * time.Second
	// Deltas are stored at once when storeBytes of them are held, and no more are cut by the clock while pauseBytes are.
	storeBytes, pauseBytes = 4 << 20, 64 << 20
	// A cut for new streams first waits gatherDelay for each stream that is waiting, up to longestGather, so that more can share it.
	gatherDelay, longestGather = 100 * time.Microsecond, 20 * time.Millisecond
)

// A Journal is one engine's part in keeping the journal. It implements [catalog.Follower], and is safe for concurrent use.
type Journal struct {
	// Lease is nil for a directory, whose lock keeps a restore out.
	Lease *Lease

	store       storage.Store
	catalog     catalog.Catalog
	cluster     string
	incarnation int64

	cuts, stores work.Shared
	// newStreams is held by one caller of AwaitStream at a time, and waitingStreams counts them all. The holder keeps its PUTs as far
	// apart as those of a log, by lastStreamFlush.
	newStreams      *semaphore.Weighted
	lastStreamFlush time.Time
	waitingStreams  atomic.Int64
	// The streams up to these numbers are in the deltas that have been cut, and in those that have been stored.
	cutStreams, storedStreams atomic.Int64
	changed, dueChanged       work.Signal
	snapshots                 snapshots

	mu sync.Mutex
	// state is as of the last cut.
	state catalog.JournalState
	// held has the deltas after stored, which is the last that is known to be in an object of the journal. Those up to sent are
	// in such an object or in a trailing copy.
	held         []catalog.Delta
	heldBytes    int
	stored, sent int64
	// decisions has the commits that may be in no delta yet.
	decisions []json.RawMessage
	// urgentSince is when the oldest urgent write that may be in no delta ended.
	urgentSince time.Time
	// unsent describes what has been neither sent nor taken by an attempt that is under way, and attempted the rest.
	unsent    backlog
	attempted map[*backlog]bool
}

// A backlog is changes that have been waiting for the store since a time, and that must be sent when due. Its zero value is none.
type backlog struct{ since, due time.Time }

func (b *backlog) add(other backlog) {
	b.since, b.due = work.Earliest(time.Time{}, b.since, other.since), work.Earliest(time.Time{}, b.due, other.due)
}

// New reads the catalog. The caller makes the journal follow the catalog, and calls [Journal.Check] before it relies on the journal.
func New(ctx context.Context, store storage.Store, db catalog.Catalog) (*Journal, error) {
	cluster, err := db.Cluster(ctx)
	if err != nil {
		return nil, fmt.Errorf("read the catalog: %w", err)
	}
	state, err := db.JournalState(ctx)
	if err != nil {
		return nil, fmt.Errorf("read the catalog: %w", err)
	}
	j := &Journal{
		store: store, catalog: db, cluster: cluster.ID, incarnation: state.Incarnation,
		cuts: work.NewShared(), stores: work.NewShared(), newStreams: semaphore.NewWeighted(1),
		changed: work.NewSignal(), dueChanged: work.NewSignal(), attempted: map[*backlog]bool{},
	}
	j.snapshots.wake, j.Lease = work.NewSignal(), j.newLease()
	return j, nil
}

// Cluster is the catalog's id.
func (j *Journal) Cluster() string { return j.cluster }

// Check returns an error that matches [catalog.ErrOld] if the store has deltas that the catalog has not cut. If the store
// lacks a snapshot, or some of the deltas since, Check has a snapshot written.
func (j *Journal) Check(ctx context.Context) error {
	before, err := j.catalog.JournalState(ctx)
	if err != nil {
		return err
	}
	all, err := list(ctx, j.store)
	if err != nil {
		return err
	}
	after, err := j.catalog.JournalState(ctx)
	if err != nil {
		return err
	}
	if after.Incarnation == 0 && after.Last.Number == 0 {
		j.snapshots.missing.Store(true)
		return deleteFormerJournal(ctx, j.store, all)
	}
	own := all.of(j.incarnation)
	if own.lastDelta() > after.Last.Number || after.Incarnation != j.incarnation {
		return fmt.Errorf("%w: the journal in %s has changes that the database lacks, so the database is an older backup; "+
			"use the current database", catalog.ErrOld, j.store.Info().URL)
	}
	snapshot, found := own.newest(snapshotKind)
	j.snapshots.missing.Store(!found || own.unbrokenThrough(snapshot.first) < before.Stored)
	return nil
}

// deleteFormerJournal is for a catalog that has passed the check of the stamps, and has never cut a delta. If the store has a
// journal all the same, the cluster has gone back to a release that kept none, and is being upgraded again.
func deleteFormerJournal(ctx context.Context, store storage.Store, all listing) error {
	if len(all) == 0 {
		return nil
	}
	if err := store.Delete(ctx, []string{endedKey(0)}); err != nil {
		return err
	}
	return backend.DeleteKeys(ctx, store, all.names())
}

// Changed implements [catalog.Follower].
func (j *Journal) Changed(urgent bool) {
	if urgent {
		j.mu.Lock()
		j.urgentSince = work.Earliest(time.Time{}, j.urgentSince, time.Now())
		j.mu.Unlock()
	}
	j.changed.Notify()
	j.Lease.KeepAlive()
}

// Decided implements [catalog.Follower]. It ignores what is not JSON, since a bundle that had it could not be encoded.
func (j *Journal) Decided(decision []byte) {
	if !json.Valid(decision) {
		return
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.decisions = append(j.decisions, decision)
	j.addBacklog(time.Now(), urgentDelay)
}

func (j *Journal) addBacklog(since time.Time, delay time.Duration) {
	before := j.unsent.due
	j.unsent.add(backlog{since, since.Add(delay)})
	if !j.unsent.due.Equal(before) {
		j.dueChanged.Notify()
	}
}

// Secure implements [catalog.Follower].
func (j *Journal) Secure(ctx context.Context, inStore bool) error {
	step := j.Capture
	if inStore {
		step = j.Flush
	}
	if err := step(ctx); err != nil {
		return err
	}
	return j.Lease.checkEnded(ctx)
}

// Capture returns once the journal holds all the changes that were committed before the call, by any node.
func (j *Journal) Capture(ctx context.Context) error {
	return j.cuts.Do(ctx, func() error {
		j.mu.Lock()
		urgentSince, decisions := j.urgentSince, len(j.decisions)
		j.urgentSince = time.Time{}
		j.mu.Unlock()
		for {
			complete, err := j.cutOnce(ctx, urgentSince)
			if err == nil && !complete {
				continue
			}
			j.mu.Lock()
			defer j.mu.Unlock()
			if err != nil {
				j.urgentSince = work.Earliest(time.Time{}, j.urgentSince, urgentSince)
				return fmt.Errorf("cut the journal: %w", err)
			}
			j.decisions = slices.Clone(j.decisions[decisions:])
			j.cutStreams.Store(int64(j.state.LastStream))
			return nil
		}
	})
}

func (j *Journal) cutOnce(ctx context.Context, urgentSince time.Time) (complete bool, _ error) {
	j.mu.Lock()
	have, stored := j.state.Last, j.stored
	j.mu.Unlock()
	cut, err := j.catalog.Cut(ctx, have, stored)
	if err != nil {
		return false, err
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.state, j.held = cut.JournalState, append(j.held, cut.Deltas...)
	j.dropThrough(cut.Stored)
	switch {
	case j.sent == j.state.Last.Number:
	case j.heldBytes >= storeBytes:
		j.addBacklog(time.Now(), 0)
	case !urgentSince.IsZero():
		j.addBacklog(urgentSince, urgentDelay)
	case len(cut.Deltas) > 0:
		j.addBacklog(time.Now(), ordinaryDelay)
	}
	j.snapshots.wake.Notify()
	return cut.Complete, nil
}

func (j *Journal) dropThrough(stored int64) {
	j.stored, j.sent = max(j.stored, stored), max(j.sent, stored)
	j.held, j.heldBytes = slices.Clone(j.heldAfter(j.stored)), 0
	for _, d := range j.held {
		j.heldBytes += len(d.Rows)
	}
}

func (j *Journal) heldAfter(number int64) []catalog.Delta {
	if first := slices.IndexFunc(j.held, func(d catalog.Delta) bool { return d.Number > number }); first >= 0 {
		return j.held[first:]
	}
	return nil
}

// take begins an attempt to send the decisions, and the deltas after a number. The caller has locked the journal, and must
// later call end without the lock.
func (j *Journal) take(after int64) (_ bundle.Bundle, end func(sent bool)) {
	taken, last := new(j.unsent), j.state.Last.Number
	j.unsent, j.attempted[taken] = backlog{}, true
	return bundle.Bundle{Incarnation: j.incarnation, Deltas: j.heldAfter(after), Decisions: j.decisions}, func(sent bool) {
		j.mu.Lock()
		defer j.mu.Unlock()
		delete(j.attempted, taken)
		if sent {
			j.sent = max(j.sent, last)
			return
		}
		j.unsent.add(*taken)
		j.dueChanged.Notify()
	}
}

// Ride returns the bundle with which a trailing copy must begin. The caller then says whether the copy has been stored.
func (j *Journal) Ride() (parts [][]byte, end func(stored bool)) {
	j.mu.Lock()
	b, end := j.take(j.sent)
	j.mu.Unlock()
	return b.Encode(), end
}

// Store puts what the journal holds in an object. It does not need the catalog.
func (j *Journal) Store(ctx context.Context) error {
	return j.stores.Do(ctx, func() error {
		j.mu.Lock()
		k, streams := key{j.incarnation, j.stored + 1, j.state.Last.Number, rand.Text(), deltasKind}, j.cutStreams.Load()
		b, end := j.take(j.stored)
		j.mu.Unlock()
		if len(b.Deltas)+len(b.Decisions) > 0 {
			if err := j.store.Put(ctx, k.String(), b.Encode()); err != nil {
				end(false)
				return fmt.Errorf("store the journal: %w", err)
			}
			j.changed.Notify() // the next cut lets the catalog forget the deltas
		}
		end(true)
		j.storedStreams.Store(streams)
		j.mu.Lock()
		defer j.mu.Unlock()
		j.dropThrough(k.last)
		return nil
	})
}

// Flush returns once objects of the journal have all the changes that were committed before the call, by any node.
func (j *Journal) Flush(ctx context.Context) error {
	if err := j.Capture(ctx); err != nil {
		return err
	}
	return j.Store(ctx)
}

// HasStream reports whether a stream's row will be in the store no later than records that are appended now. With riding, those
// records are in the catalog until a trailing copy takes them.
func (j *Journal) HasStream(id catalog.StreamID, riding bool) bool {
	if riding {
		return int64(id) <= j.cutStreams.Load()
	}
	return int64(id) <= j.storedStreams.Load()
}

// AwaitStream makes [Journal.HasStream] true for a stream that exists.
func (j *Journal) AwaitStream(ctx context.Context, id catalog.StreamID, riding bool) error {
	j.waitingStreams.Add(1)
	defer j.waitingStreams.Add(-1)
	if err := j.newStreams.Acquire(ctx, 1); err != nil {
		return err
	}
	defer j.newStreams.Release(1)
	if j.HasStream(id, riding) {
		return nil
	}
	wait := min(time.Duration(j.waitingStreams.Load()-1)*gatherDelay, longestGather)
	if !riding {
		wait = max(wait, j.store.Info().BatchInterval-time.Since(j.lastStreamFlush))
	}
	if wait > 0 {
		_ = retry.Sleep(ctx, wait) // if ctx has ended, the cut fails
	}
	if riding {
		return j.Capture(ctx)
	}
	j.lastStreamFlush = time.Now()
	err := j.Flush(ctx)
	if err != nil {
		j.Hurry() // the worker's retries show that the store is failing
	}
	return err
}

// Hurry has what is unsent stored at once. It is for when the catalog may be lost.
func (j *Journal) Hurry() {
	j.mu.Lock()
	defer j.mu.Unlock()
	if !j.unsent.due.IsZero() {
		j.addBacklog(time.Now(), 0)
	}
}

// Lag is for how long the oldest change that the journal holds has been waiting for the store, or 0 if there is none.
func (j *Journal) Lag() time.Duration {
	j.mu.Lock()
	defer j.mu.Unlock()
	all := j.unsent
	for b := range j.attempted {
		all.add(*b)
	}
	if all.since.IsZero() {
		return 0
	}
	return max(time.Since(all.since), time.Nanosecond)
}
