package repair

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/internal/backend"
	"github.com/pico/pico/engine/internal/checkpoint"
	"github.com/pico/pico/engine/internal/dataobj"
	"github.com/pico/pico/engine/storage"
)

// skippedStreams is how many stream ids a restore leaves unused, since streams created after the backup may have left no trace.
const skippedStreams = 1 << 30

// RestoreConfig is what [Restore] works on. LogStore and OpenStore are as in an engine's Config.
type RestoreConfig struct {
	Store, LogStore storage.Store
	OpenStore       func(ctx context.Context, url string) (storage.Store, error)
	Catalog         catalog.Catalog
	// Quiet is how long the logs must stay unchanged, to show that no engine is writing. An idle
	// engine goes unnoticed. The default is 5 seconds.
	Quiet time.Duration
	// AbandonLogs gives up the logs that are missing, or whose stores cannot be reached. Without it, they make the restore fail.
	AbandonLogs bool
	// Lost, if set, is told of each loss.
	Lost func(Loss)
}

// LossKind says what has become of some records.
type LossKind string

// The kinds of loss.
const (
	// LossGone is records that are nowhere in the store, most likely as they have been deleted.
	LossGone LossKind = "gone"
	// LossUnknown is a stream that is newer than the catalog. Its records are set aside.
	LossUnknown LossKind = "unknown"
	// LossDetached is records that a gap separates from the rest of their stream. They are set aside.
	LossDetached LossKind = "detached"
	// LossAborted is a transaction that was still open. Only its producer's records are lost.
	LossAborted LossKind = "aborted"
	// LossLog is a log that is not in its store. What it held is not known.
	LossLog LossKind = "log"
)

// Loss is the offsets from Start up to End of a stream, or the log at a Location.
type Loss struct {
	Kind       LossKind
	Stream     catalog.StreamID
	Start, End int64
	Location   string
}

// RestoreSummary counts what [Restore] has done.
type RestoreSummary struct {
	// Streams have grown by Offsets in all.
	Streams, Offsets int64
	SetAside, Losses int64
}

// Restore brings a catalog that comes from a backup up to date with its store. Each stream that the catalog knows
// gets back all the records that data objects and logs have of it. Any other records are kept under [storage.AsidePrefix].
// No engine may be running. If Restore is interrupted, no engine will start until it has been run again.
// If a log is missing from its own store, Restore writes nothing and returns a LostLogError, unless AbandonLogs is set.
//
// A stream may have had later records that are gone. So that their offsets are not given out
// again, each stream then skips a million million offsets.
//
// State that is not in the records, such as a named writer's sequence or whether a stream is
// closed, comes back only if the change is still in a log.
func Restore(ctx context.Context, c RestoreConfig) (RestoreSummary, error) {
	b, err := backend.Backend{Store: c.Store, LogStore: c.LogStore, OpenStore: c.OpenStore, Catalog: c.Catalog}.Checked()
	if err != nil {
		return RestoreSummary{}, err
	}
	unlock, err := b.Lock()
	if err != nil {
		return RestoreSummary{}, err
	}
	defer unlock()
	r := &restorer{
		Backend: b, ctx: ctx, config: c,
		stored: map[catalog.StreamID][]stretch{}, logged: map[catalog.StreamID][]loggedRun{}, unreadableEnds: map[catalog.StreamID]int64{},
	}
	for _, step := range []func() error{
		r.checkCluster, r.findLogs, r.scanObjects, r.scanLogs, // these only read
		func() error { return r.lock.Lock(ctx) }, r.rebuild, r.setAside, r.commit,
	} {
		if err := step(); err != nil {
			return r.summary, err
		}
	}
	return r.summary, nil
}

// A restorer is one run of [Restore]. Its invariants: it deletes no record that has no other copy, and
// from its first write until its last no engine can start. The steps are:
//
//  1. List the logs twice, to see that no node is writing (restore_logs.go).
//  2. Read the index of every data object (restore_scan.go), and then the logs' runs that no object has.
//  3. For each stream that the catalog knows, choose extents that cover its offsets, replay the
//     batches that are newer than its row, and add the logs' runs (restore_streams.go).
//  4. Copy whatever no stream has taken to [storage.AsidePrefix].
//  5. Rewrite the catalog, and delete the logs' entries and the unused objects.
type restorer struct {
	backend.Backend
	ctx     context.Context
	config  RestoreConfig
	summary RestoreSummary
	cluster catalog.Cluster
	lock    *backend.RestoreLock

	// These are what the stores have.
	logs    []foundLog
	objects []*foundObject
	stored  map[catalog.StreamID][]stretch
	logged  map[catalog.StreamID][]loggedRun
	// unreadableEnds has the end of each stream's last run whose staged object is missing or damaged.
	unreadableEnds map[catalog.StreamID]int64

	catalog.Restoration
	// detached has the runs of logs that no stream takes.
	detached []*checkpoint.Update
}

func (r *restorer) report(kind LossKind, id catalog.StreamID, start, end int64) {
	r.lose(Loss{Kind: kind, Stream: id, Start: start, End: end})
}

func (r *restorer) lose(l Loss) {
	r.summary.Losses++
	if r.config.Lost != nil {
		r.config.Lost(l)
	}
}

func (r *restorer) checkCluster() (err error) {
	if r.cluster, err = r.Catalog.Cluster(r.ctx); err != nil {
		return fmt.Errorf("read the catalog: %w", err)
	}
	r.lock, err = backend.NewRestoreLock(r.ctx, r.Backend, r.cluster.ID)
	return err
}

// setAside copies each object that no stream uses, or that has records which no stream has taken.
func (r *restorer) setAside() error {
	ctx, store := r.ctx, r.Store
	for _, o := range r.objects {
		if o.Extents > 0 && !o.hasStrays {
			continue
		}
		data, err := store.Get(ctx, o.Key, 0, -1)
		if err == nil {
			err = store.Put(ctx, storage.AsidePrefix+o.Key, [][]byte{data})
		}
		if err != nil {
			return fmt.Errorf("set %s aside: %w", o.Key, err)
		}
		r.summary.SetAside++
	}
	slices.SortFunc(r.detached, func(a, b *checkpoint.Update) int { return int(a.ID - b.ID) })
	for _, d := range checkpoint.Repack(r.detached) {
		d.Finish()
		if err := store.Put(ctx, storage.AsidePrefix+d.Key, d.Parts); err != nil {
			return fmt.Errorf("set the logs' other records aside: %w", err)
		}
		r.summary.SetAside++
	}
	return nil
}

// commit rewrites the catalog, deletes what now has a copy elsewhere, and lets engines start again.
func (r *restorer) commit() error {
	ctx, store := r.ctx, r.Store
	var unused []string
	for _, o := range r.objects {
		if o.Extents == 0 {
			unused = append(unused, o.Key)
			continue
		}
		o.FullSized, o.HasDeadBytes = o.LiveBytes/o.Extents >= dataobj.LargeExtentBytes, o.LiveBytes < o.runBytes
		r.Objects = append(r.Objects, o.LiveObject)
	}
	r.LastStream, r.LastStamp = max(r.LastStream, r.cluster.LastStream)+skippedStreams, r.lock.Number
	if err := r.Catalog.Restore(ctx, r.Restoration); err != nil {
		return fmt.Errorf("rewrite the catalog: %w", err)
	}
	if err := backend.DeleteKeys(ctx, store, unused); err != nil {
		return err
	}
	// The logs' heads stay, so that if an engine is running after all, another restore finds what it writes.
	for _, l := range r.logs {
		if err := cmp.Or(backend.DeleteKeys(ctx, store, l.companions), backend.DeleteKeys(ctx, l.store, l.entries)); err != nil {
			return err
		}
	}
	return r.lock.Unlock(ctx)
}
