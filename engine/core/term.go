package core

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/internal/backend"
	"github.com/pico/pico/engine/internal/checkpoint"
	"github.com/pico/pico/engine/internal/dataobj"
	"github.com/pico/pico/engine/internal/garbage"
	"github.com/pico/pico/engine/internal/lanes"
	"github.com/pico/pico/engine/internal/takeover"
	"github.com/pico/pico/engine/internal/trail"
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
	// These two are nil unless the log has them.
	lanes *lanes.Lanes
	trail *trail.Trail
	// formatRaised is set once the cluster may write the newest format.
	formatRaised atomic.Bool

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
		if err := t.checkCatalog(ctx); err != nil {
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
	if err != nil {
		return err
	}
	return t.joinJournal(ctx)
}

// checkCatalog writes nothing unless the catalog is the store's own, and is current.
func (t *term) checkCatalog(ctx context.Context) error {
	if err := t.stamps.Check(ctx); err != nil {
		return err
	}
	if err := t.journal.Check(ctx); err != nil {
		return err
	}
	return t.stamps.Add(ctx)
}

// joinJournal puts the log's row in the store, and only then takes its first lease. A restore does the opposite: it ends the
// incarnation, and then reads the journal. So either the restore sees the log and waits for it, or the log never serves.
func (t *term) joinJournal(ctx context.Context) (err error) {
	do := func(what string, step func(context.Context) error) error {
		return t.life.retrier.Do(ctx, work.Background, what, func() error { return step(ctx) })
	}
	if t.node.Shared {
		err = t.flushJournal(ctx)
	} else {
		err = t.claim(ctx, catalog.AllShards())
	}
	// A new cluster's snapshot is small. Any other is written in the background.
	if isNew := !t.journal.HasStream(1, true); err == nil && isNew && t.formatRaised.Load() {
		err = do("begin the journal", t.journal.SnapshotIfMissing)
	}
	if err != nil {
		return err
	}
	return do("look for a restore", t.journal.Lease.Renew)
}

func (t *term) flushJournal(ctx context.Context) error {
	return t.life.retrier.Do(ctx, work.Background, "flush the journal", func() error { return t.journal.Flush(ctx) })
}

// buildStorageParts builds the parts that need only the stores and the catalog.
func (t *term) buildStorageParts(log int64) {
	b, c, retrier := t.backend, t.config, t.life.retrier
	t.life.log = log
	t.collector = &garbage.Collector{
		Backend: b, Log: log, Queue: garbage.NewQueue(), Stamps: t.stamps, FlushJournal: t.journal.Flush,
		Retrier: retrier, Grace: c.DeleteGrace, Logger: c.Logger,
		IsController: func() bool { return t.leases.owns(catalog.ControllerShard) },
	}
	t.checkpointer = &checkpoint.Checkpointer{Logger: c.Logger, MayArchive: t.formatRaised.Load, Writer: &dataobj.Writer{
		Log: log, Store: b.Store, Catalog: b.Catalog, Disk: t.disks.Data, Retrier: retrier, Layouts: t.layouts,
		Abandon: t.collector.Queue.Abandon,
	}}
	t.recoverer = &takeover.Recoverer{
		Backend: b, Checkpointer: t.checkpointer, Spans: t.spanSizes(), AbandonLog: c.AbandonLog, Now: c.Now, FlushJournal: t.flushJournal,
	}
}

// spanSizes leaves memory for the next span to fill during a checkpoint.
func (t *term) spanSizes() checkpoint.SpanSizes {
	usual := min(t.config.LogCacheBytes/2, checkpoint.UsualSpanBytes)
	return checkpoint.SpanSizes{Usual: t.disks.LimitCheckpoint(usual), Wide: t.disks.LimitCheckpoint(usual + t.node.SpareBytes/2)}
}

// serve builds the write path and the read path of a term that has opened, and starts its workers.
func (t *term) serve(engineLife context.Context) {
	life, c, queue := t.life, t.config, t.collector.Queue
	life.ctx, life.end = context.WithCancelCause(engineLife)
	life.retrier.Forever = true
	objects := dataobj.Reader{Store: t.backend.Store, Cache: t.cache}
	wakeSealer := work.NewSignal()

	t.streams = newStreamTable(life, t.leases, t.node.Shared)
	t.memory = newMemory(life, c.LogCacheBytes, t.node.SpareBytes, wakeSealer)
	t.memory.tailsUseSpare = t.files == nil
	t.pipeline = newPipeline(life, t.log, c.Now, wakeSealer)
	t.pipeline.trail, t.pipeline.lease, t.pipeline.mayBeLost = t.trail, t.journal.Lease, t.hurry
	t.pipeline.report, t.pipeline.afterConfirm = t.reportWrite, func() { t.memory.makeRoom(t.streams.count()) }
	t.spans = &checkpointLoop{
		life: life, checkpointer: t.checkpointer, mayAdopt: t.backend.LogLocation() == "", wake: work.NewSignal(), wakeSealer: wakeSealer,
		memory: t.memory, garbage: queue, trail: t.trail, journal: t.journal, count: t.checkpoints, wakePruner: work.NewSignal(),
	}
	t.appender = appender{
		life: life, streams: t.streams, memory: t.memory, disks: t.disks, pipeline: t.pipeline, inCluster: t.node.Shared,
		lanes: t.lanes, trail: t.trail, journal: t.journal, formatRaised: &t.formatRaised,
	}
	t.reader = reader{life: life, streams: t.streams, objects: objects, files: t.files, cacheBytes: c.BlockCacheBytes}
	sealer := &sealer{
		pipeline: t.pipeline, spans: t.spans, memory: t.memory, sizes: t.spanSizes(), checkpointInterval: t.node.CheckpointInterval,
	}
	if t.lanes == nil {
		sealer.batchInterval = t.backend.LogStore.Info().BatchInterval
	}
	keep := upkeep.Config{
		Writer: t.checkpointer.Writer, Objects: objects, Streams: t.streams, ObjectsDied: queue.Wake,
		Interval: c.UpkeepInterval, PurgeAfter: c.PurgeAfter, KeyMapBytes: c.KeyMapBytes, Now: c.Now, Logger: c.Logger,
	}
	orphans := garbage.OrphanSearch{Collector: t.collector, Period: c.PurgeAfter, LastCall: c.Now()}

	life.start(sealer.run)
	life.start(t.pipeline.recordProgress)
	life.start(t.spans.run)
	t.startLogWorkers()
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
	w := Write{Took: time.Since(e.opened) + e.laneWait + time.Duration(t.memory.longestWait.Swap(0))}
	for _, run := range e.Runs {
		w.Batches, w.Bytes, w.StagedBytes = w.Batches+int64(len(run.Batches)), w.Bytes+run.Length, w.StagedBytes+run.StagedBytes()
	}
	if t.lanes != nil {
		w.InlineBytes = w.Bytes - w.StagedBytes
	}
	t.config.OnWrite(w)
}

func (t *term) claim(ctx context.Context, shards []int) error {
	defer t.collector.Queue.Wake() // the shards may bring dead objects with them
	return t.leases.claim(ctx, shards, t.journal.Flush)
}

// hurry sends the store all that is only in the catalog or the log, either of which may be lost. A restore may follow, so the term
// also looks out for one.
func (t *term) hurry() {
	t.trail.Hurry()
	t.journal.Hurry()
	t.journal.Lease.KeepAlive()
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

// wait returns why the term ended, once none of its workers is running. If the term has not checkpointed all that it
// acknowledged, the log's own place may be lost, so wait first copies the rest to the store.
func (t *term) wait() error {
	<-t.life.ctx.Done()
	t.streams.each((*stream).wake)
	t.life.workers.Wait()
	t.log.Close()
	cause := context.Cause(t.life.ctx)
	if errors.Is(cause, errFinished) {
		return cause
	}
	if err := t.trail.Finish(errors.Is(cause, ErrFenced)); err != nil {
		t.config.Logger.Warn("The newest records may be only in the write-ahead log", "error", err)
	}
	if err := t.journal.Finish(t.life.retrier); err != nil {
		t.config.Logger.Warn("The newest changes to the metadata are only in the database", "error", err)
	}
	return cause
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
	// Any worker that calls the catalog just after the last checkpoint ends the term with ErrFenced.
	if errors.Is(err, errFinished) || errors.Is(err, ErrFenced) {
		t.life.workers.Wait()
		t.tidyUp(ctx)
		return nil
	}
	return fmt.Errorf("the last checkpoint was not written: %w", err)
}

// tidyUp follows the last checkpoint. Nothing is lost if it fails.
func (t *term) tidyUp(ctx context.Context) {
	if t.checkpointer.HasStored() {
		// Without a new stamp, a backup of the catalog from during this term could pass for the current one.
		if err := t.stamps.Renew(ctx); err == nil {
			t.stamps.Prune(ctx)
		}
		if t.lanes != nil {
			_, _ = t.life.catalog.PruneEntries(ctx) // another node, or the next start, removes what this leaves
		}
	}
	seal := t.journal.Seal
	if !t.formatRaised.Load() {
		seal = t.journal.Flush
	}
	r := work.Retrier{Disks: t.disks}
	if err := r.Do(ctx, work.Background, "seal the journal", func() error { return seal(ctx) }); err != nil {
		t.config.Logger.Warn("A restore would treat this stop as a crash", "error", err)
	}
}
