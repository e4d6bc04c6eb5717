// Package checkpoint moves entries of a log into data objects, and records the result in the catalog.
// It may call the data store and the catalog, and knows nothing of streams in memory.
//
// Its invariants:
//
//   - A checkpoint uses only durable entries and the catalog's rows. So the log's owner, and any node that
//     recovers the log, compute the same result with the same code.
//   - Objects are stored before the catalog names them, and the log's checkpoint number rises only in the last
//     commit. So a checkpoint can be interrupted anywhere, and repeated from the same entries.
//   - Each stream's row names the last entry that it includes, so a repeat applies no entry twice.
//
// The algorithm, for one [Span] of entries:
//
//  1. Group the runs by stream. With very many streams, do the steps below in parts.
//  2. Read the streams' rows, and apply the runs to each stream's state (update.go).
//  3. Put the runs in data objects, by repacking them or by adopting the log's segment file (layout.go).
//  4. Commit the objects, extents and states in one transaction.
package checkpoint

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/internal/dataobj"
	"github.com/pico/pico/engine/internal/wal"
	"github.com/pico/pico/engine/internal/work"
)

const (
	// partStreams is the most streams in one transaction. Confirmations and offset
	// commits wait behind that transaction, and a cold read loads an index of about this many runs.
	partStreams = 2048
	// parallelParts is how many parts are stored at once. With one at a time, the store's
	// latency would make a checkpoint slower than the appends that it takes in.
	parallelParts = 4
)

// A Checkpointer checkpoints a live log's entries, and those of the logs that it recovers.
type Checkpointer struct {
	// Writer has the live log's number, and the store and the catalog.
	*dataobj.Writer
	Logger *slog.Logger
	// MayArchive, unless nil, reports whether every node can read a stream's archive.
	MayArchive func() bool

	hasStored atomic.Bool
}

// HasStored reports whether any span so far has had records.
func (c *Checkpointer) HasStored() bool { return c.hasStored.Load() }

type runsByStream map[catalog.StreamID][]*wal.Run

// Checkpoint stores and commits a span, whose entries must be durable.
func (c *Checkpointer) Checkpoint(ctx context.Context, s *Span) error {
	if s.Idle() {
		return nil
	}
	if s.RunBytes > 0 {
		c.hasStored.Store(true)
	}
	runs := runsByStream{}
	for _, e := range s.Entries {
		for _, run := range e.Runs {
			runs[catalog.StreamID(run.Stream)] = append(runs[catalog.StreamID(run.Stream)], run)
		}
	}
	ids, segment := slices.Sorted(maps.Keys(runs)), s.Segment

	parts, partsCtx := errgroup.WithContext(ctx)
	parts.SetLimit(parallelParts)
	var committing sync.Mutex
	for ; len(ids) > partStreams && !s.MustAdopt; ids = ids[partStreams:] {
		part := ids[:partStreams]
		segment = nil // an object must be committed whole
		parts.Go(func() error {
			commit, err := c.storePart(partsCtx, s, part, runs, nil)
			if err != nil {
				return err
			}
			committing.Lock() // or the database would group the parts into one long transaction
			defer committing.Unlock()
			return c.commit(partsCtx, commit)
		})
	}
	// Only the last part raises the log's checkpoint, so it waits for the others.
	if err := parts.Wait(); err != nil {
		return err
	}
	commit, err := c.storePart(ctx, s, ids, runs, segment)
	if err != nil {
		return err
	}
	commit.Through, commit.Final, commit.Abandoned = s.Through(), s.Final, s.Abandoned
	return c.commit(ctx, commit)
}

// storePart stores the span's runs for the given streams, and returns what must be committed.
func (c *Checkpointer) storePart(
	ctx context.Context, s *Span, ids []catalog.StreamID, runs runsByStream, segment *wal.Segment,
) (catalog.Checkpoint, error) {
	rows, err := work.Ask(ctx, c.Retrier, work.Background, "read streams for a checkpoint", func() ([]catalog.Stream, error) {
		return c.Catalog.Streams(ctx, ids)
	})
	if err != nil {
		return catalog.Checkpoint{}, err
	}
	return c.storeRows(ctx, s, rows, runs, segment)
}

// storeRows is storePart for streams whose rows have been read.
func (c *Checkpointer) storeRows(
	ctx context.Context, s *Span, rows []catalog.Stream, runs runsByStream, segment *wal.Segment,
) (catalog.Checkpoint, error) {
	commit := catalog.Checkpoint{Log: s.Log, By: c.Log, From: s.From, Through: s.From}
	if len(s.Entries) > 0 {
		commit.Generation = s.Entries[len(s.Entries)-1].Time
	}
	updates, err := c.updatesOf(ctx, rows, s.Log, runs)
	if err != nil {
		return commit, err
	}
	commit.Objects, err = c.storeRuns(ctx, updates, segment, s.MustAdopt)
	var stored int64
	commit.Streams = make([]catalog.StreamUpdate, 0, len(updates))
	for _, u := range updates {
		commit.Streams, stored = append(commit.Streams, u.StreamUpdate), stored+u.bytes
	}
	// An adopted segment still has the runs that were trimmed or deleted. One that is adopted
	// only for lack of space may be mostly padding, or have entries of an earlier checkpoint.
	commit.HasDeadBytes = segment != nil && (stored < s.RunBytes || s.MustAdopt)
	return commit, err
}

// storeRuns puts the updates' runs in data objects, and gives the updates their extents.
func (c *Checkpointer) storeRuns(ctx context.Context, updates []*Update, segment *wal.Segment, mustAdopt bool) ([]catalog.Object, error) {
	d, extents := layOutSegment(updates, segment, mustAdopt)
	if d == nil {
		return c.Write(ctx, work.Background, Repack(updates))
	}
	trailer := d.Finish()
	if err := c.AwaitRoom(ctx, work.Background, int64(len(trailer))); err != nil {
		return nil, err
	}
	if err := c.Reserve(ctx, work.Background, d.Object); err != nil {
		return nil, err
	}
	if err := segment.Adopt(trailer, d.Key); err != nil {
		c.Logger.Debug("Repacking a segment that could not be adopted", "error", err)
		// The hard link may exist despite the error. Committing it with no extent makes it garbage.
		objects, err := c.Write(ctx, work.Background, Repack(updates))
		return append(objects, d.Object), err
	}
	for u, x := range extents {
		u.Extents = []catalog.Extent{x}
		for _, run := range u.runs {
			c.Layouts.Learn(d.Key, run.Run, run.Batches...)
		}
	}
	return []catalog.Object{d.Object}, nil
}

func (c *Checkpointer) commit(ctx context.Context, commit catalog.Checkpoint) error {
	if commit.Log != c.Log {
		// If another node has committed the same entries first, this commit succeeds without using its objects.
		defer c.Abandon(commit.Objects)
	}
	return c.Retrier.Do(ctx, work.Background, "commit a checkpoint", func() error { return c.Catalog.Commit(ctx, commit) })
}
