package core

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/storage"
)

// AsidePrefix begins the keys of what [Restore] has set aside. No engine reads or deletes them.
const AsidePrefix = "set-aside/"

// skippedStreams is how many numbers a restore leaves out, for streams that were created since the backup and left nothing.
const skippedStreams = 1 << 30

// RestoreConfig is what [Restore] works on. LogStore and OpenStore are as in [Config].
type RestoreConfig struct {
	Store, LogStore storage.Store
	OpenStore       func(ctx context.Context, url string) (storage.Store, error)
	Catalog         catalog.Catalog
	// Quiet is how long the logs must stay as they are, to show that no engine is writing. An idle
	// one goes unnoticed. The default is 5 seconds.
	Quiet time.Duration
	// AbandonLogs gives up those whose stores cannot be reached.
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
	// LossDetached is records that a gap parts from the rest of their stream. They are set aside.
	LossDetached LossKind = "detached"
	// LossAborted is a transaction that was still open. Only its producer's records are lost.
	LossAborted LossKind = "aborted"
	// LossLog is a log that is not in its store. What it held is not known.
	LossLog LossKind = "log"
)

// Loss is the offsets from Start up to End of a stream, or the log at a Location.
type Loss struct {
	Kind       LossKind
	Stream     StreamID
	Start, End int64
	Location   string
}

// RestoreSummary counts what [Restore] has done.
type RestoreSummary struct {
	// Streams have grown by Offsets in all.
	Streams, Offsets int64
	SetAside, Losses int64
}

// Restore brings a catalog that is an older backup up to date with its store. Each stream that it
// knows gets back all that data objects and logs have of it. Whatever else they have is kept under
// [AsidePrefix]. No engine may be running. If it is cut short none will start, and it can be run again.
//
// A stream may have had later records that are gone. So that their offsets are not given out
// again, each stream then skips a million million offsets.
//
// Of what is not in records, such as a [Writer]'s sequence or a stream's closure, it regains only
// what is still in a log.
func Restore(ctx context.Context, c RestoreConfig) (RestoreSummary, error) {
	config := settings{Config: Config{Store: c.Store, LogStore: c.LogStore, OpenStore: c.OpenStore, Catalog: c.Catalog}}
	if err := config.check(); err != nil {
		return RestoreSummary{}, err
	}
	config = config.withDefaults()
	unlock, err := lockStores(config.Config)
	if err != nil {
		return RestoreSummary{}, err
	}
	defer unlock()
	r := &restorer{t: &tenure{settings: config, ctx: ctx}, config: c, stored: map[StreamID][]stretch{}, logged: map[StreamID][]loggedRun{}}
	for _, step := range []func() error{r.checkMarkers, r.findLogs, r.scanObjects, r.scanLogs, r.bar, r.rebuild, r.setAside, r.commit} {
		if err := step(); err != nil {
			return r.summary, err
		}
	}
	return r.summary, nil
}

type restorer struct {
	t       *tenure
	config  RestoreConfig
	summary RestoreSummary
	cluster catalog.Cluster

	// What the stores have.
	markers []string
	logs    []foundLog
	objects []*foundObject
	stored  map[StreamID][]stretch
	logged  map[StreamID][]loggedRun

	catalog.Restoration
	// detached has the runs of logs that no stream takes.
	detached []*share
}

func (r *restorer) report(kind LossKind, id StreamID, start, end int64) {
	r.lose(Loss{Kind: kind, Stream: id, Start: start, End: end})
}

func (r *restorer) lose(l Loss) {
	if r.summary.Losses++; r.config.Lost != nil {
		r.config.Lost(l)
	}
}

func (r *restorer) checkMarkers() (err error) {
	ctx, store := r.t.ctx, r.t.Store
	if r.cluster, err = r.t.Catalog.Cluster(ctx); err != nil {
		return fmt.Errorf("read the catalog: %w", err)
	}
	if r.markers, err = listMarkers(ctx, store); err != nil {
		return fmt.Errorf("list %s: %w", store.Info().URL, err)
	}
	if len(r.markers) == 0 {
		return fmt.Errorf("%w: %s holds no cluster's data", ErrForeignCatalog, store.Info().URL)
	}
	for _, key := range r.markers {
		owner, m := parseMarker(key)
		if owner != r.cluster.ID {
			return errOtherCluster(store.Info().URL, owner, r.cluster.ID)
		}
		r.LastStamp = max(r.LastStamp, m.Number+1)
	}
	return nil
}

// bar is the first write. It leaves a marker that no catalog has issued, so that no engine starts
// on one that is half rebuilt.
func (r *restorer) bar() error {
	key := markerKey(r.cluster.ID, catalog.Stamp{Number: r.LastStamp, Token: restoringToken})
	r.markers = append(r.markers, key)
	return r.t.Store.Put(r.t.ctx, key, nil)
}

// setAside copies each object that has records which the catalog will not lead to, other than old copies.
func (r *restorer) setAside() error {
	ctx, store := r.t.ctx, r.t.Store
	for _, o := range r.objects {
		if o.Extents > 0 && !o.hasStrays {
			continue
		}
		data, err := store.Get(ctx, o.Key, 0, -1)
		if err == nil {
			err = store.Put(ctx, AsidePrefix+o.Key, [][]byte{data})
		}
		if err != nil {
			return fmt.Errorf("set %s aside: %w", o.Key, err)
		}
		r.summary.SetAside++
	}
	slices.SortFunc(r.detached, func(a, b *share) int { return int(a.ID - b.ID) })
	for _, d := range repack(r.detached) {
		if err := store.Put(ctx, AsidePrefix+d.Key, append(d.parts, d.finish())); err != nil {
			return fmt.Errorf("set the logs' other records aside: %w", err)
		}
		r.summary.SetAside++
	}
	return nil
}

// commit deletes only what has a copy, and lifts the bar last.
func (r *restorer) commit() error {
	ctx, store := r.t.ctx, r.t.Store
	var unused []string
	for _, o := range r.objects {
		if o.Extents == 0 {
			unused = append(unused, o.Key)
			continue
		}
		o.FullSized, o.HasDeadBytes = o.LiveBytes/o.Extents >= largeBytes, o.LiveBytes < o.runBytes
		r.Objects = append(r.Objects, o.LiveObject)
	}
	r.LastStream = max(r.LastStream, r.cluster.LastStream) + skippedStreams
	if err := r.t.Catalog.Restore(ctx, r.Restoration); err != nil {
		return fmt.Errorf("rewrite the catalog: %w", err)
	}
	if err := deleteKeys(ctx, store, unused); err != nil {
		return err
	}
	// The heads stay. Should an engine be running after all, another restore finds what it writes.
	for _, l := range r.logs {
		if err := deleteKeys(ctx, l.store, l.entries); err != nil {
			return err
		}
	}
	r.t.markers.cluster = r.cluster.ID
	if err := r.t.leaveMarker(ctx); err != nil {
		return err
	}
	return store.Delete(ctx, r.markers)
}
