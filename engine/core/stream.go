package core

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/internal/state"
	"github.com/pico/pico/engine/internal/wal"
)

// StreamID names a stream. Numbers start at 1 and are never reused.
type StreamID = catalog.StreamID

// StreamInfo is a stream as readers see it: only what is durable.
type StreamInfo struct {
	// Start is the first offset that can be read, and End is just past the last.
	Start, End int64
	// Stable is where the first open transaction begins, or End.
	Stable int64
	Closed bool
}

// A stream is one that is loaded. Locks are taken in the order: stream, then
// the table or the pipeline.
type stream struct {
	id StreamID
	// epoch is its shard's. What it holds is true only in that one.
	epoch int32
	// loaded is closed when the catalog has answered.
	loaded chan struct{}

	mu sync.Mutex
	// dropped is set once the table no longer has this stream.
	dropped bool
	// used is cleared by each sweep, and set by each call.
	used bool

	// admitted includes the appends in flight, which settled waits for.
	admitted state.State
	settled  <-chan struct{}
	// lastRun is the run that the next append may extend, while its entry is open.
	lastRun *wal.Run
	// writerMoved, unless nil, is closed when a writer's append is next admitted.
	writerMoved chan struct{}

	visible StreamInfo
	ledger  ledger
	// tail is the last durable runs, which end at visible.End. Whatever is before
	// them has been checkpointed.
	tail []*wal.Run
	// compacted is where the store has fewer records than the tail, and so answers instead.
	compacted int64
	// runs counts those in flight and in the tail. It keeps the stream loaded, as
	// the catalog does not know of them all.
	runs     int
	watchers map[*watcher]struct{}
}

type watcher struct{ changed func() }

// publish makes a durable run readable.
func (s *stream) publish(run *wal.Run) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tail = append(s.tail, run)
	s.visible.End = run.End
	s.visible.Closed = s.visible.Closed || state.Closes(run.Changes)
	s.stabilize()
	s.wake()
}

// evictOldest forgets the first run of the tail.
func (s *stream) evictOldest() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ledger.aborted, s.tail[0] = s.ledger.since(s.tail[0].End), nil
	s.tail = s.tail[1:]
	if s.runs--; s.runs == 0 {
		s.tail, s.lastRun, s.ledger.steps, s.ledger.aborted = nil, nil, nil, nil
	}
}

// tailStart is the first offset that can be read from memory.
func (s *stream) tailStart() int64 {
	if len(s.tail) == 0 {
		return s.visible.End
	}
	return max(s.tail[0].Start, s.compacted)
}

// bypassTail tells a loaded stream that it is compacted before an offset.
func (t *tenure) bypassTail(id StreamID, offset int64) {
	if s := t.streams.get(id); s != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.compacted = max(s.compacted, offset)
	}
}

func (s *stream) wake() {
	for w := range s.watchers {
		w.changed()
	}
}

// CreateStream adds an empty stream.
func (e *Engine) CreateStream(ctx context.Context) (StreamID, error) {
	id, err := e.config.Catalog.CreateStream(ctx)
	if err != nil {
		return 0, unavailable(err)
	}
	return id, nil
}

// DeleteStreams deletes those of the streams that exist. After an error they may
// or may not be gone.
func (e *Engine) DeleteStreams(ctx context.Context, ids ...StreamID) error {
	if err := e.config.Catalog.DeleteStreams(ctx, ids); err != nil {
		return unavailable(err)
	}
	table := &e.current.Load().streams
	for _, id := range ids {
		if s := table.get(id); s != nil {
			s.mu.Lock()
			table.drop(s)
			s.mu.Unlock()
		}
	}
	return nil
}

// Stat describes a stream.
func (e *Engine) Stat(ctx context.Context, id StreamID) (StreamInfo, error) {
	s, err := e.current.Load().lockStream(ctx, id)
	if err != nil {
		return StreamInfo{}, err
	}
	defer s.mu.Unlock()
	return s.visible, nil
}

// OnChange calls changed whenever the stream changes, is deleted or changes owner, until stop is
// called. Changed must not block, nor call the engine. To miss nothing, call this first and then read.
func (e *Engine) OnChange(ctx context.Context, id StreamID, changed func()) (stop func(), err error) {
	s, err := e.current.Load().lockStream(ctx, id)
	if err != nil {
		return nil, err
	}
	defer s.mu.Unlock()
	if s.watchers == nil {
		s.watchers = map[*watcher]struct{}{}
	}
	w := &watcher{changed}
	s.watchers[w] = struct{}{}
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.watchers, w)
	}, nil
}

// Trim drops a stream's records before offset start, which may be its end.
func (e *Engine) Trim(ctx context.Context, id StreamID, start int64) error {
	t := e.current.Load()
	s, err := t.lockStream(ctx, id)
	if err != nil {
		return err
	}
	info := s.visible
	if s.mu.Unlock(); start < 0 || start > info.End {
		return t.outOfRange(ctx, start, info)
	}
	switch err := t.Catalog.Trim(ctx, catalog.Lease{Shard: catalog.ShardOf(id), Epoch: s.epoch}, id, start); {
	case errors.Is(err, ErrFenced):
		return fmt.Errorf("%w: %w", ErrNotOwner, err)
	case errors.Is(err, ErrNotFound):
		return err
	case err != nil:
		return unavailable(err)
	}
	t.raiseStart(id, start)
	return nil
}

// raiseStart tells a loaded stream what the catalog already has.
func (t *tenure) raiseStart(id StreamID, start int64) {
	if s := t.streams.get(id); s != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.visible.Start = max(s.visible.Start, start)
		s.stabilize()
		s.wake()
	}
}

// outOfRange refuses an offset. A consumer that hears this gives up its position,
// and an owner that has been replaced unawares does not know the true end, so an
// offset past the end is refused only after a look at the catalog.
func (t *tenure) outOfRange(ctx context.Context, offset int64, info StreamInfo) error {
	if offset > info.End {
		if err := t.checkLive(ctx); err != nil {
			return err
		}
	}
	return fmt.Errorf("%w: %d is not from %d to %d", ErrOutOfRange, offset, info.Start, info.End)
}
