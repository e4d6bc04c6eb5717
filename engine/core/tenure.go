package core

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/internal/cache"
	"github.com/pico/pico/engine/internal/wal"
)

// A tenure is the life of one log: the shards that it owns, and everything in
// memory that rests on that ownership. It is never repaired. When it ends all
// of that is dropped, and the next tenure recovers from what is durable.
type tenure struct {
	settings
	cache           *cache.Cache
	disks           disks
	checkpointCount *atomic.Int64 // the engine's

	number int64
	id     wal.ID
	log    wal.Log
	// predecessor is the engine's last log, or 0 for its first.
	predecessor int64
	epochs      atomic.Pointer[epochs]
	reassigning sync.Mutex

	ctx     context.Context // it is the tenure's life
	end     context.CancelCauseFunc
	workers sync.WaitGroup
	// patient is set once nobody waits to hear of failures, so that they are ridden out.
	patient  bool
	troubles troubles
	markers  markers

	streams  streamTable
	memory   *memory
	pipeline *pipeline
	litter   litter
	// heldStreams is until when each is not compacted, for its damage. It is the heavy loop's.
	heldStreams map[StreamID]int64
	// checkpoints counts the spans that are cut and not yet committed.
	checkpoints atomic.Int32
	// checkpointBegan is nil unless one is under way.
	checkpointBegan atomic.Pointer[time.Time]
	// hasStored is set once it has had records to checkpoint.
	hasStored atomic.Bool
}

// errFinished ends a tenure whose last checkpoint has committed.
var errFinished = errors.New("the engine has closed")

func (e *Engine) newTenure() *tenure {
	t := &tenure{settings: e.config, cache: e.cache, disks: e.disks, checkpointCount: &e.checkpoints, memory: newMemory(e.config.LogCacheBytes)}
	t.litter.signal = make(chan struct{}, 1)
	t.epochs.Store(epochsOf(nil))
	return t
}

func (e *Engine) nextTenure() *tenure {
	t := e.newTenure()
	t.patient, t.predecessor = true, e.current.Load().number
	return t
}

// serve starts a tenure that has opened.
func (e *Engine) serve(life context.Context, t *tenure) {
	t.ctx, t.end = context.WithCancelCause(life)
	t.patient = true
	t.streams.init()
	t.pipeline = newPipeline(t)
	for _, work := range []func() error{
		t.pipeline.seal, t.pipeline.acknowledge, t.pipeline.recordProgress,
		t.checkpointSpans, t.collect, t.sweep, t.lightUpkeep, t.heavyUpkeep, t.watchDisks,
	} {
		t.start(work)
	}
	e.current.Store(t)
}

// open opens a log, recovers earlier ones and, if alone, claims the shards. Called again
// after a failure it keeps its log, so that logs do not pile up.
func (t *tenure) open(ctx context.Context) error {
	if t.log == nil {
		if err := t.mark(ctx); err != nil {
			return err
		}
		if err := t.openLog(ctx); err != nil {
			return fmt.Errorf("open a log in %s: %w", t.LogStore.Info().URL, err)
		}
	}
	if err := t.takeOverEarlierLogs(ctx); err != nil || t.Shared {
		return err
	}
	return t.claim(ctx, catalog.AllShards())
}

// openLog records the log before it writes the head, so that no key is ever
// without a row. The log claims shards only after both, so one that has no head
// by right has no entries either.
func (t *tenure) openLog(ctx context.Context) error {
	_, _ = rand.Read(t.id[:]) // it cannot fail
	files := t.LogStore.Info().Files
	row := catalog.Log{ID: t.id.String(), Node: t.NodeID, Location: t.logLocation(), Form: catalog.LogObjects}
	if files != nil {
		row.Form = catalog.LogSegments
	}
	row, err := t.Catalog.OpenLog(ctx, row)
	if err != nil {
		return err
	}
	t.number = row.Number
	head := fmt.Appendf(nil, "Pico log %d of node %d, in %s\n", row.Number, row.Node, row.Form)
	return t.persist(ctx, backgroundWork, "write its head", func() error {
		err := t.LogStore.Put(ctx, t.id.HeadKey(), [][]byte{head})
		if err == nil && row.Location != "" { // for a restore, which cannot go by the row
			err = t.Store.Put(ctx, t.id.PointerKey(), [][]byte{[]byte(row.Location)})
		}
		switch {
		case err != nil:
		case files != nil:
			t.log, err = wal.NewSegments(t.id, files, t.disks.log.roomToWrite)
		default:
			t.log = wal.NewObjects(t.id, t.LogStore, func(ctx context.Context, through int64) error {
				return t.Catalog.Confirm(ctx, t.number, through)
			})
		}
		return err
	})
}

// discard ends a tenure that never served.
func (t *tenure) discard() {
	if t.log != nil {
		t.log.Close()
	}
}

// start runs work until the tenure ends, which any error from it brings about.
func (t *tenure) start(work func() error) {
	t.workers.Go(func() {
		if err := work(); err != nil {
			t.end(err)
		}
	})
}

// wait returns why the tenure ended, once nothing of it is running.
func (t *tenure) wait() error {
	<-t.ctx.Done()
	t.streams.wakeAll()
	t.workers.Wait()
	t.log.Close()
	return context.Cause(t.ctx)
}

// finish ends the tenure with a last checkpoint.
func (t *tenure) finish(ctx context.Context) error {
	err := ctx.Err()
	if err == nil {
		t.pipeline.close()
		select {
		case <-t.ctx.Done():
			err = context.Cause(t.ctx)
		case <-ctx.Done():
			err = errors.Join(ctx.Err(), t.troubles.lasting(anyWork))
		}
	}
	if errors.Is(err, errFinished) && t.hasStored.Load() {
		// A backup that has the log too would not know that it lacks the last objects.
		t.workers.Wait()
		if t.mark(ctx) == nil {
			t.pruneMarkers(ctx)
		}
	}
	if errors.Is(err, errFinished) || errors.Is(err, ErrFenced) {
		return nil
	}
	return fmt.Errorf("stopped before the last checkpoint, so the next start will recover the log: %w", err)
}

// ended is nil while the tenure lasts, and then the error for its callers.
func (t *tenure) ended() error {
	if t.ctx.Err() == nil {
		return nil
	}
	cause := context.Cause(t.ctx)
	if errors.Is(cause, ErrFenced) || errors.Is(cause, errFinished) || errors.Is(cause, context.Canceled) {
		return fmt.Errorf("%w: %w", ErrNotOwner, cause)
	}
	return unavailable(cause)
}

func unavailable(cause error) error { return fmt.Errorf("%w: %w", ErrUnavailable, cause) }
