package core

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/internal/backend"
	"github.com/pico/pico/engine/internal/checkpoint"
	"github.com/pico/pico/engine/internal/dataobj"
	"github.com/pico/pico/engine/internal/garbage"
	"github.com/pico/pico/engine/internal/takeover"
	"github.com/pico/pico/engine/internal/upkeep"
	"github.com/pico/pico/engine/internal/wal"
	"github.com/pico/pico/engine/internal/work"
)

// A term is the life of one log: the shards that the log owns, and everything in memory that depends on that
// ownership. A term is never repaired. When it ends all of that is dropped, and the next term recovers from what is durable.
//
// This type only builds the parts, gives each what it needs, and starts and stops them.
type term struct {
	shared
	life *lifetime
	// previous is the number of the engine's last log, or 0 in its first term.
	previous int64
	leases   *leases
	stamps   *backend.Stamps

	// These are set once the log has a row in the catalog.
	id           wal.ID
	log          wal.Log
	collector    *garbage.Collector
	checkpointer *checkpoint.Checkpointer
	recoverer    *takeover.Recoverer

	// These are set when the term begins to serve.
	streams  *streamTable
	memory   *memory
	pipeline *pipeline
	spans    *checkpointLoop
	appender appender
	reader   reader
}

func newTerm(s shared, previous int64) *term {
	life := &lifetime{catalog: s.backend.Catalog, retrier: &work.Retrier{Forever: previous != 0, Logger: s.config.Logger, Disks: s.disks}}
	stamps := &backend.Stamps{Store: s.backend.Store, Catalog: s.backend.Catalog}
	return &term{shared: s, life: life, previous: previous, leases: newLeases(life), stamps: stamps}
}

// open opens a log, recovers earlier logs and, if the engine is alone, claims all the shards.
// When it is called again after a failure it keeps its log, so that logs do not pile up.
func (t *term) open(ctx context.Context) error {
	if t.log == nil {
		if err := t.stamps.Renew(ctx); err != nil {
			return err
		}
		if err := t.openLog(ctx); err != nil {
			return fmt.Errorf("open a log in %s: %w", t.backend.LogStore.Info().URL, err)
		}
	}
	// In a cluster only an engine's first term takes over all its node's logs. Otherwise
	// two processes with the same node id would fence each other for ever.
	err := t.recoverer.TakeOverAll(ctx, func(l catalog.Log) bool {
		return l.Number < t.life.log && (!t.node.Shared || l.Number == t.previous || t.previous == 0 && l.Node == t.node.NodeID)
	})
	if err != nil || t.node.Shared {
		return err
	}
	return t.claim(ctx, catalog.AllShards())
}

// openLog records the log in the catalog before it writes the log's head, so that no key is ever without
// a row. The log claims shards only after both, so a log that never got its head has no entries either.
func (t *term) openLog(ctx context.Context) error {
	_, _ = rand.Read(t.id[:]) // it cannot fail
	b := t.backend
	files := b.LogStore.Info().Files
	row := catalog.Log{ID: t.id.String(), Node: t.node.NodeID, Location: b.LogLocation(), Form: catalog.LogObjects}
	if files != nil {
		row.Form = catalog.LogSegments
	}
	row, err := b.Catalog.OpenLog(ctx, row)
	if err != nil {
		return err
	}
	t.buildStorageParts(row.Number)
	head := fmt.Appendf(nil, "Pico log %d of node %d, in %s\n", row.Number, row.Node, row.Form)
	return t.life.retrier.Do(ctx, work.Background, "write its head", func() error {
		err := b.LogStore.Put(ctx, t.id.HeadKey(), [][]byte{head})
		if err == nil && row.Location != "" { // a restore finds the log by this pointer, since the row may be lost
			err = b.Store.Put(ctx, t.id.PointerKey(), [][]byte{[]byte(row.Location)})
		}
		switch {
		case err != nil:
		case files != nil:
			t.log, err = wal.NewSegments(t.id, files, t.disks.Log.RoomToWrite)
		default:
			t.log = wal.NewObjects(t.id, b.LogStore, func(ctx context.Context, through int64) error {
				return b.Catalog.Confirm(ctx, row.Number, through)
			})
		}
		return err
	})
}

// buildStorageParts builds the parts that need only the stores and the catalog.
func (t *term) buildStorageParts(log int64) {
	b, c, retrier := t.backend, t.config, t.life.retrier
	t.life.log = log
	t.collector = &garbage.Collector{
		Backend: b, Log: log, Queue: garbage.NewQueue(), Stamps: t.stamps, Retrier: retrier, Grace: c.DeleteGrace, Logger: c.Logger,
		IsController: func() bool { return t.leases.owns(catalog.ControllerShard) },
	}
	t.checkpointer = &checkpoint.Checkpointer{Logger: c.Logger, Writer: &dataobj.Writer{
		Log: log, Store: b.Store, Catalog: b.Catalog, Disk: t.disks.Data, Retrier: retrier, Abandon: t.collector.Queue.Abandon,
	}}
	t.recoverer = &takeover.Recoverer{Backend: b, Checkpointer: t.checkpointer, SpanBytes: t.spanBytes(), AbandonLog: c.AbandonLog, Now: c.Now}
}

// spanBytes is the size of a checkpoint. It leaves memory for the next span to fill meanwhile.
func (t *term) spanBytes() int64 {
	return t.disks.LimitCheckpoint(min(t.config.LogCacheBytes/2, checkpoint.MaxSpanBytes))
}

// serve builds the write path and the read path of a term that has opened, and starts its workers.
func (t *term) serve(engineLife context.Context) {
	life, c, queue := t.life, t.config, t.collector.Queue
	life.ctx, life.end = context.WithCancelCause(engineLife)
	life.retrier.Forever = true
	objects := dataobj.Reader{Store: t.backend.Store, Cache: t.cache}
	wakeSealer := work.NewSignal()

	t.streams = newStreamTable(life, t.leases, t.node.Shared)
	t.memory = newMemory(life, c.LogCacheBytes, wakeSealer)
	t.pipeline = newPipeline(life, t.log, c.Now, wakeSealer)
	t.spans = &checkpointLoop{
		life: life, checkpointer: t.checkpointer, mayAdopt: t.backend.LogLocation() == "", wake: work.NewSignal(), wakeSealer: wakeSealer,
		memory: t.memory, garbage: queue, count: t.checkpoints,
	}
	t.appender = appender{life: life, streams: t.streams, memory: t.memory, disks: t.disks, pipeline: t.pipeline, inCluster: t.node.Shared}
	t.reader = reader{life: life, streams: t.streams, objects: objects, cacheBytes: c.BlockCacheBytes}
	sealer := &sealer{
		pipeline: t.pipeline, spans: t.spans, memory: t.memory, spanBytes: t.spanBytes(),
		batchInterval: t.backend.LogStore.Info().BatchInterval, checkpointInterval: t.node.CheckpointInterval,
	}
	keep := upkeep.Config{
		Writer: t.checkpointer.Writer, Objects: objects, Streams: t.streams, ObjectsDied: queue.Wake,
		Interval: c.UpkeepInterval, PurgeAfter: c.PurgeAfter, KeyMapBytes: c.KeyMapBytes, Now: c.Now, Logger: c.Logger,
	}
	orphans := garbage.OrphanSearch{Collector: t.collector, Period: c.PurgeAfter, LastCall: c.Now()}

	life.start(sealer.run)
	life.start(func() error {
		return t.pipeline.acknowledge(t.reportWrite, func() { t.memory.makeRoom(t.streams.count()) })
	})
	life.start(t.pipeline.recordProgress)
	life.start(t.spans.run)
	life.start(func() error { return t.collector.Run(life.ctx) })
	life.workers.Go(func() { t.streams.sweep(t.memory.evictOlder) })
	life.start(func() error { return upkeep.RunLight(life.ctx, keep) })
	life.start(func() error {
		return upkeep.RunHeavy(life.ctx, keep, func() error { return orphans.RunIfDue(life.ctx, c.Now()) })
	})
	life.workers.Go(func() { t.disks.Watch(life.ctx, c.Logger) })
}

func (t *term) reportWrite(e *entry) {
	if t.config.OnWrite == nil {
		return
	}
	w := Write{Took: time.Since(e.opened) + time.Duration(t.memory.longestWait.Swap(0))}
	for _, run := range e.Runs {
		w.Batches, w.Bytes = w.Batches+int64(len(run.Batches)), w.Bytes+run.Length
	}
	t.config.OnWrite(w)
}

func (t *term) claim(ctx context.Context, shards []int) error {
	defer t.collector.Queue.Wake() // the shards may bring dead objects with them
	return t.leases.claim(ctx, shards)
}

// discard ends a term that never served.
func (t *term) discard() {
	if t.log != nil {
		t.log.Close()
	}
}

// undoFailedStart discards an engine's first term, and removes what the term has written.
func (t *term) undoFailedStart(ctx context.Context, cause error) {
	t.discard()
	if t.collector != nil && t.backend.Store.Info().Files != nil && !errors.Is(cause, ErrForeignCatalog) {
		t.collector.UndoFailedStart(ctx, t.id)
	}
	t.stamps.Withdraw(ctx)
}

// wait returns why the term ended, once none of its workers is running.
func (t *term) wait() error {
	<-t.life.ctx.Done()
	t.streams.each((*stream).wake)
	t.life.workers.Wait()
	t.log.Close()
	return context.Cause(t.life.ctx)
}

// finish ends the term with a last checkpoint.
func (t *term) finish(ctx context.Context) error {
	err := ctx.Err()
	if err == nil {
		t.pipeline.close()
		select {
		case <-t.life.ctx.Done():
			err = context.Cause(t.life.ctx)
		case <-ctx.Done():
			err = errors.Join(ctx.Err(), t.life.retrier.Failing(work.Background|work.Log))
		}
	}
	if errors.Is(err, errFinished) && t.checkpointer.HasStored() {
		// Without a new stamp, a backup of the catalog from during this term could pass for the current one.
		t.life.workers.Wait()
		if err := t.stamps.Renew(ctx); err == nil {
			t.stamps.Prune(ctx)
		}
	}
	if errors.Is(err, errFinished) || errors.Is(err, ErrFenced) {
		return nil
	}
	return fmt.Errorf("stopped before the last checkpoint, so the next start will recover the log: %w", err)
}
