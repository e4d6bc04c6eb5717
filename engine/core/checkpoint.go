package core

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/internal/state"
	"github.com/pico/pico/engine/internal/wal"
)

const (
	// maxSpanBytes is the most that a checkpoint takes in.
	maxSpanBytes = 64 << 20
	// partStreams is the most streams in one transaction. Confirmations and offset
	// commits wait behind it, and a cold read loads an index of about this many runs.
	partStreams = 2048
	// parallelParts is how many are being stored at once. One at a time, the store's
	// latency would make a checkpoint slower than the appends that it takes in.
	parallelParts = 4
)

// A span is consecutive entries of one log, which one checkpoint takes.
type span struct {
	log int64
	// from is the log's checkpoint before it.
	from    int64
	entries []*wal.Entry
	// bytes is its share of the budget, of which runBytes is records.
	bytes, runBytes int64
	// final is set if the log ends with it, and abandoned if the rest was given up.
	final, abandoned bool

	// live and stored are set if the log is the tenure's own.
	live   []*entry
	stored wal.Range
	// segment has all its entries, if that file can become a data object. It must if inPlace is set,
	// as the disk has no room for a copy.
	segment *wal.Segment
	inPlace bool
	// flushed, unless nil, is closed once it has committed.
	flushed chan struct{}
}

// idle reports whether the span has nothing to commit.
func (s *span) idle() bool { return len(s.entries) == 0 && !s.final }

func (s *span) add(e *wal.Entry, entryBytes int64) {
	s.entries = append(s.entries, e)
	s.bytes += entryBytes
	for _, run := range e.Runs {
		s.bytes += run.Length + appendOverhead*int64(len(run.Batches))
		s.runBytes += run.Length
	}
}

func (s *span) through() int64 { return s.from + int64(len(s.entries)) }

func (s *span) next() *span { return &span{log: s.log, from: s.through()} }

// spanBytes leaves room for the next span to fill while one is checkpointed.
func (t *tenure) spanBytes() int64 {
	return min(t.LogCacheBytes/2, t.disks.data.maxSpanBytes(), t.disks.log.maxSpanBytes())
}

// checkpointSpans runs for the tenure's life, and ends it after the final span.
func (t *tenure) checkpointSpans() error {
	for await(t.ctx, t.pipeline.wakeCheckpointer) {
		for s := t.pipeline.takeSpan(); s != nil; s = t.pipeline.takeSpan() {
			if err := t.checkpointOwn(s); err != nil {
				return err
			}
		}
	}
	return nil
}

func (t *tenure) checkpointOwn(s *span) error {
	if len(s.live) > 0 && !await(t.ctx, s.live[len(s.live)-1].done) {
		return t.ctx.Err()
	}
	t.checkpointBegan.Store(new(time.Now()))
	defer t.checkpointBegan.Store(nil)
	segment := s.stored.Segment
	if segment != nil && !s.final {
		if err := t.persist(t.ctx, backgroundWork, "start a segment", segment.CreateSuccessor); err != nil {
			return err
		}
	}
	if segment != nil && t.logLocation() == "" {
		s.segment, s.inPlace = segment, t.disks.data.roomToSpare(s.runBytes) != nil
	}
	defer t.disks.data.measure()
	if err := t.checkpoint(t.ctx, s); errors.Is(err, ErrDamaged) {
		return cmp.Or(t.checkLive(t.ctx), err) // a successor may have moved the streams on
	} else if err != nil {
		return err
	}
	if s.final {
		return errFinished
	}
	if segment != nil {
		segment.Release()
	}
	t.memory.checkpointed(s.live)
	t.checkpoints.Add(-1)
	t.checkpointCount.Add(1)
	notify(t.pipeline.wakeSealer)
	if t.litter.add(s.stored.Keys); s.flushed != nil {
		close(s.flushed)
	}
	return nil
}

// checkpoint moves a span of durable entries into data objects. It uses only
// those entries and the catalog, never a loaded stream, so that the owner and
// whoever recovers its log compute the same thing.
func (t *tenure) checkpoint(ctx context.Context, s *span) error {
	if s.idle() {
		return nil
	}
	if s.runBytes > 0 {
		t.hasStored.Store(true)
	}
	runs := map[StreamID][]*wal.Run{}
	for _, e := range s.entries {
		for _, run := range e.Runs {
			runs[StreamID(run.Stream)] = append(runs[StreamID(run.Stream)], run)
		}
	}
	ids := slices.Sorted(maps.Keys(runs))
	segment, inParts := s.segment, len(ids) > partStreams && !s.inPlace
	if inParts {
		segment = nil
	}
	// Only the last part moves the log, so it waits for the others.
	parts, partsCtx := errgroup.WithContext(ctx)
	parts.SetLimit(parallelParts)
	var committing sync.Mutex
	for ; inParts && len(ids) > partStreams; ids = ids[partStreams:] {
		part := ids[:partStreams]
		parts.Go(func() error {
			c, err := t.storePart(partsCtx, s, part, runs, nil)
			if err != nil {
				return err
			}
			committing.Lock() // or they would share one long transaction
			defer committing.Unlock()
			return t.commit(partsCtx, c)
		})
	}
	if err := parts.Wait(); err != nil {
		return err
	}
	c, err := t.storePart(ctx, s, ids, runs, segment)
	if err != nil {
		return err
	}
	c.Through, c.Final, c.Abandoned = s.through(), s.final, s.abandoned
	return t.commit(ctx, c)
}

// storePart stores some streams' share of a span, and returns what the catalog must learn.
func (t *tenure) storePart(ctx context.Context, s *span, ids []StreamID, runs map[StreamID][]*wal.Run, segment *wal.Segment) (catalog.Checkpoint, error) {
	c := catalog.Checkpoint{Log: s.log, By: t.number, From: s.from, Through: s.from}
	if len(s.entries) > 0 {
		c.Generation = s.entries[len(s.entries)-1].Time
	}
	shares, err := t.foldStreams(ctx, s, ids, runs)
	if err != nil {
		return c, err
	}
	c.Objects, err = t.storeShares(ctx, shares, segment, s.inPlace)
	var stored int64
	c.Streams = make([]catalog.StreamUpdate, 0, len(shares))
	for _, share := range shares {
		c.Streams, stored = append(c.Streams, share.StreamUpdate), stored+share.bytes
	}
	// An adopted segment still has the runs that were trimmed or deleted. One that is adopted
	// only for lack of space may be mostly padding, or have entries of an earlier checkpoint.
	c.HasDeadBytes = segment != nil && (stored < s.runBytes || s.inPlace)
	return c, err
}

func (t *tenure) commit(ctx context.Context, c catalog.Checkpoint) error {
	if c.Log != t.number {
		defer t.litter.giveUp(c.Objects) // a rival's commit of the same entries counts as this one
	}
	return t.persist(ctx, backgroundWork, "commit a checkpoint", func() error { return t.Catalog.Commit(ctx, c) })
}

// A share is what a checkpoint does to one stream, with the runs to be stored.
type share struct {
	catalog.StreamUpdate
	runs  []*wal.Run
	bytes int64
}

// foldStreams leaves out the streams that have been deleted, or that have had
// the span already from a checkpoint that was cut short.
func (t *tenure) foldStreams(ctx context.Context, s *span, ids []StreamID, runs map[StreamID][]*wal.Run) ([]*share, error) {
	var rows []catalog.Stream
	err := t.persist(ctx, backgroundWork, "read streams for a checkpoint", func() (err error) {
		rows, err = t.Catalog.Streams(ctx, ids)
		return err
	})
	if err != nil {
		return nil, err
	}
	slices.SortFunc(rows, func(a, b catalog.Stream) int { return int(a.ID - b.ID) })
	shares := make([]*share, 0, len(rows))
	for _, row := range rows {
		fresh := slices.DeleteFunc(runs[row.ID], func(r *wal.Run) bool {
			return row.Applied.Log == s.log && row.Applied.Entry >= r.Entry
		})
		if len(fresh) > 0 {
			share, err := fold(row, s.log, fresh)
			if err != nil {
				return nil, err
			}
			shares = append(shares, share)
		}
	}
	return shares, nil
}

// fold applies runs to a stream as the catalog has it.
func fold(row catalog.Stream, log int64, runs []*wal.Run) (*share, error) {
	current, err := decodeState(row)
	if err != nil {
		return nil, err
	}
	s := &share{StreamUpdate: catalog.StreamUpdate{ID: row.ID, Expected: row.Applied, ExpectedEnd: row.End}}
	for _, run := range runs {
		if run.Start != current.End {
			return nil, fmt.Errorf("%w: stream %d ends at %d, and entry %d of log %d goes on from %d",
				ErrDamaged, row.ID, current.End, run.Entry, log, run.Start)
		}
		if err := applyRun(&current, run); err != nil {
			return nil, err
		}
		if run.Length > 0 && run.End > row.Start {
			s.runs, s.bytes = append(s.runs, run), s.bytes+run.Length
		}
	}
	last := runs[len(runs)-1]
	current.Expire(last.AppendTime)
	s.Applied, s.End, s.State = catalog.Position{Log: log, Entry: last.Entry}, current.End, current.Encode()
	s.Aborted = slices.DeleteFunc(takeAborted(&current), func(a Aborted) bool { return a.Marker < row.Start })
	return s, nil
}

func applyRun(s *state.State, run *wal.Run) error {
	for _, batches := range run.Batches {
		if err := s.Apply(batches, nil, run.AppendTime); err != nil {
			return err
		}
	}
	return s.Apply(nil, run.Changes, run.AppendTime)
}
