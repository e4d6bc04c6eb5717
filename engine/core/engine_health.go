package core

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/pico/pico/engine/internal/backend"
	"github.com/pico/pico/engine/internal/work"
)

// stallAfter is how long a write to the log, or a checkpoint that writers wait for, may take before
// the engine counts as failing. A request that hangs reports no error for much longer.
const stallAfter = 3 * time.Second

// Ready returns nil while the engine is healthy, and otherwise what is failing.
func (e *Engine) Ready() error {
	if err := cmp.Or(e.Serving(), e.current.Load().life.retrier.Failing(work.Background|work.Log), e.StoreFailure()); err != nil {
		return err
	}
	return work.Unavailable(e.shared.disks.CheckRefusing())
}

// Serving returns nil while appends are acknowledged, and otherwise why they are not. Unlike
// Ready, it returns nil if only work in the background is failing.
func (e *Engine) Serving() error {
	t := e.current.Load()
	if err := cmp.Or(t.life.ended(), t.appender.checkLog()); err != nil {
		return err
	}
	if err := t.disks.CheckFull(); err != nil {
		return work.Unavailable(err)
	}
	if stalled := t.pipeline.stalledFor(); stalled >= stallAfter {
		return work.Unavailable(fmt.Errorf("a write to the log has had no answer for %v", stalled.Round(time.Second)))
	}
	if t.memory.spent() && t.spans.busyFor() >= stallAfter {
		return cmp.Or(t.life.retrier.Failing(work.Background), work.Unavailable(errMemorySpent))
	}
	return nil
}

// StoreFailure returns an error if some kind of request to the stores has had no success for two seconds. It does not block.
func (e *Engine) StoreFailure() error { return work.Unavailable(e.watch.InDoubt(work.UnhealthyAfter)) }

// ProbeStores writes and reads a small object wherever the engine keeps records.
func (e *Engine) ProbeStores(ctx context.Context) error {
	return e.watch.Probe(ctx, backend.ProbeTimeout)
}

// Write is an entry of the log that has been acknowledged.
type Write struct {
	Batches, Bytes int64
	// In a log with two lanes, Bytes is the sum of those that went into the catalog and those that were staged in the store.
	InlineBytes, StagedBytes int64
	// Took is how long the entry's first append waited, plus the longest wait of any of its batches for a lane, plus
	// the longest wait for memory that has ended since the last write.
	Took time.Duration
}

// Stats is an engine at one moment. The counts are since the engine was opened.
type Stats struct {
	LoadedStreams int
	// UncheckpointedBytes is the memory of the appends that wait for a checkpoint. WaitingWriters are waiting for that memory.
	UncheckpointedBytes int64
	WaitingWriters      int
	Checkpoints         int64
	// These describe the cache of data objects. A read-ahead counts as a miss, and its use as a hit.
	CachedBytes, CacheHits, CacheMisses int64
	// InlineBudget is the bytes a second that the engine may put in the catalog now, or 0 unless its log has two lanes.
	InlineBudget int64
	// StoreLag is the age of the oldest acknowledged record that is not yet in the Store. It is 0 if there is none, and
	// always if the log is in the Store, or the Store is a directory.
	StoreLag time.Duration
	// JournalLag is the age of the oldest change to the catalog that the engine has yet to put in the Store, or 0.
	JournalLag time.Duration
	// Snapshots counts the snapshots of the catalog that the engine has put in the Store.
	Snapshots int64
}

// Stats asks neither the store nor the catalog.
func (e *Engine) Stats() Stats {
	t := e.current.Load()
	s := Stats{
		LoadedStreams: t.streams.count(), UncheckpointedBytes: t.memory.held.Load(), WaitingWriters: int(t.memory.waiters.Load()),
		Checkpoints: t.checkpoints.Load(), StoreLag: t.trail.Lag(), JournalLag: t.journal.Lag(), Snapshots: t.journal.Snapshots(),
	}
	if t.lanes != nil {
		_, s.InlineBudget = t.lanes.Rates()
	}
	s.CachedBytes, s.CacheHits, s.CacheMisses = t.cache.Stats()
	return s
}

// ChunkStats returns how much of [Node.ChunkBytes] is in use, and all the bytes that have been read into that memory.
func (e *Engine) ChunkStats() (memory, read int64) { return e.shared.files.Stats() }
