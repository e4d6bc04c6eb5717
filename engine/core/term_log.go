package core

import (
	"context"
	"crypto/rand"
	"fmt"
	"time"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/internal/garbage"
	"github.com/pico/pico/engine/internal/lanes"
	"github.com/pico/pico/engine/internal/trail"
	"github.com/pico/pico/engine/internal/wal"
	"github.com/pico/pico/engine/internal/work"
	"github.com/pico/pico/internal/retry"
)

// wantsLanes reports whether the engine's settings ask for a log with two lanes.
func (s shared) wantsLanes() bool {
	return s.node.InlineBudget > 0 && s.config.LogStore == nil && s.backend.Store.Info().Files == nil
}

// openLog records the log in the catalog before it writes the log's head, so that no key is ever without
// a row. The log claims shards only after both, so a log that never got its head has no entries either.
func (t *term) openLog(ctx context.Context) error {
	_, _ = rand.Read(t.id[:]) // it cannot fail
	b := t.backend
	raised, err := b.Catalog.RaiseFormat(ctx)
	if err != nil {
		return err
	}
	t.formatRaised.Store(raised)
	row := catalog.Log{ID: t.id.String(), Node: t.node.NodeID, Location: b.LogLocation(), Form: catalog.LogObjects}
	switch {
	case b.LogStore.Info().Files != nil:
		row.Form = catalog.LogSegments
	case t.wantsLanes() && raised:
		row.Form = catalog.LogRows
	}
	if row, err = b.Catalog.OpenLog(ctx, row); err != nil {
		return err
	}
	t.buildStorageParts(row.Number)
	head := fmt.Appendf(nil, "Pico log %d of node %d, in %s\n", row.Number, row.Node, row.Form)
	return t.life.retrier.Do(ctx, work.Background, "write its head", func() error {
		if err := b.LogStore.Put(ctx, t.id.HeadKey(), [][]byte{head}); err != nil {
			return err
		}
		return t.buildLog(row)
	})
}

// buildLog builds the writing side of a log whose head is stored.
func (t *term) buildLog(row catalog.Log) (err error) {
	b, queue := t.backend, t.collector.Queue
	switch row.Form {
	case catalog.LogSegments:
		t.log, err = wal.NewSegments(t.id, b.LogStore.Info().Files, t.disks.Log.RoomToWrite)
	case catalog.LogObjects:
		t.log = wal.NewObjects(t.id, b.LogStore, func(ctx context.Context, through int64) error {
			return b.Catalog.Confirm(ctx, row.Number, through)
		})
	case catalog.LogRows:
		t.lanes = lanes.New(t.node.InlineBudget, lanes.Staging{
			BatchInterval: b.LogStore.Info().BatchInterval,
			Put: func(ctx context.Context, object int64, parts [][]byte) error {
				return b.LogStore.Put(ctx, t.id.StagedKey(object), parts)
			},
			Delete: func(object int64) { queue.Add([]string{t.id.StagedKey(object)}) },
		})
		t.log = wal.NewRows(t.id, func(ctx context.Context, e catalog.EntryRow) error {
			return t.lanes.TimeInsert(func() error { return b.Catalog.InsertEntry(ctx, row.Number, e) })
		})
	}
	if store := b.TrailStore(row); store != nil {
		t.trail = trail.New(trail.Config{ID: t.id, Store: store, Retrier: t.life.retrier, Ride: t.journal.Ride, Delete: queue.AddCopies})
	}
	return err
}

// startLogWorkers starts the workers that depend on the log's form. Any node prunes, since other logs may have had rows.
func (t *term) startLogWorkers() {
	life := t.life
	pruner := garbage.Pruner{Catalog: life.catalog, Retrier: life.retrier, Logger: t.config.Logger, Wake: t.spans.wakePruner, Throttle: func(bool) {}}
	if t.lanes != nil {
		pruner.Throttle = t.lanes.Throttle
		life.workers.Go(func() { t.lanes.Run(life.ctx) })
	}
	life.start(func() error { return pruner.Run(life.ctx) })
	if t.trail != nil {
		life.start(func() error { return t.trail.Run(life.ctx) })
	}
	life.start(func() error { return t.journal.Lease.Run(life.ctx, life.retrier) })
	life.start(func() error { return t.journal.RunCuts(life.ctx, life.retrier) })
	life.start(func() error { return t.journal.RunStores(life.ctx, life.retrier) })
	life.start(func() error {
		if !t.formatRaised.Load() && !t.awaitFormat() {
			return nil
		}
		return t.journal.RunSnapshots(life.ctx, t.config.Logger)
	})
}

// awaitFormat raises the cluster's format once no older Pico has a live log, and reports whether the term goes on. If the
// engine wants two lanes, it ends the term with a last checkpoint, and the next term's log has them.
func (t *term) awaitFormat() bool {
	const interval = time.Second
	for {
		raised, _ := t.life.catalog.RaiseFormat(t.life.ctx) // other work reports what is wrong with the catalog
		if raised {
			break
		}
		if retry.Sleep(t.life.ctx, interval) != nil {
			return false
		}
	}
	t.formatRaised.Store(true)
	if t.wantsLanes() {
		t.config.Logger.Info("Every node can read a log with two lanes; opening one")
		t.pipeline.close()
	}
	return !t.wantsLanes()
}
