package core

import (
	"context"
	"fmt"
	"time"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/internal/local"
	"github.com/pico/pico/engine/internal/state"
	"github.com/pico/pico/engine/internal/work"
	"github.com/pico/pico/internal/batch"
)

// The catalog's types that the calls take and return.
//
//nolint:revive // an alias is documented with the type that it names
type (
	StreamID   = catalog.StreamID
	Policy     = catalog.Policy
	Compaction = catalog.Compaction
	Aborted    = catalog.Aborted
	Producer   = state.Producer
	Loan       = local.Loan
)

// CreateStream adds an empty stream.
func (e *Engine) CreateStream(ctx context.Context) (StreamID, error) {
	id, err := e.shared.backend.Catalog.CreateStream(ctx)
	if err != nil {
		return 0, work.Unavailable(err)
	}
	return id, nil
}

// DeleteStreams deletes those of the streams that exist. After an error they may or may not be gone.
func (e *Engine) DeleteStreams(ctx context.Context, ids ...StreamID) error {
	if err := e.shared.backend.Catalog.DeleteStreams(ctx, ids); err != nil {
		return work.Unavailable(err)
	}
	table := e.current.Load().streams
	for _, id := range ids {
		table.ifLoaded(id, table.drop)
	}
	return nil
}

// SetPolicy replaces a stream's retention and compaction settings.
func (e *Engine) SetPolicy(ctx context.Context, id StreamID, p Policy) error {
	if p.RetentionMs != nil && *p.RetentionMs < 0 || p.RetentionBytes != nil && *p.RetentionBytes < 0 {
		return fmt.Errorf("%w: a retention cannot be negative", ErrInvalid)
	}
	if c := p.Compaction; c != nil {
		if min(c.TombstoneMs, c.MinLagMs, c.MaxLagMs, c.GatherBytes, c.GatherMs) < 0 || !(c.DirtyRatio >= 0 && c.DirtyRatio <= 1) {
			return fmt.Errorf("%w: a compaction's settings cannot be negative, and its ratio is from 0 to 1", ErrInvalid)
		}
	}
	return unavailableUnlessGone(e.shared.backend.Catalog.SetPolicy(ctx, id, p))
}

// Trim drops a stream's records before the offset start, which may be the stream's end.
func (e *Engine) Trim(ctx context.Context, id StreamID, start int64) error {
	return e.current.Load().streams.trim(ctx, id, start)
}

// Append is [Engine.Submit] followed by [Pending.Wait].
func (e *Engine) Append(ctx context.Context, id StreamID, a Append) (Receipt, error) {
	return e.Submit(ctx, id, a).Wait(ctx)
}

// Submit gives an append its place in the stream and in the log. It returns without waiting for the write, so that a
// caller can have many appends in flight, in order. It blocks only to load the stream, while memory is full, for a
// [Writer]'s turn, or for the batch's lane (see [Prepared]).
// An append that fails does not stop those after it, unless they have a Writer or a Match.
func (e *Engine) Submit(ctx context.Context, id StreamID, a Append) Pending {
	w := &e.current.Load().appender
	if a.Prepared != nil {
		// Only the log that has prepared a batch can admit it, since the batch may be in that log's staged object.
		defer a.Prepared.Discard()
		w, a.Batch = a.Prepared.appender, a.Prepared.batch
	}
	if err := a.check(); err != nil {
		return Pending{err: err}
	}
	return w.submit(ctx, id, a)
}

// EndTransaction submits a commit or abort marker, as [Engine.Submit] does a batch. It is safe to repeat.
func (e *Engine) EndTransaction(ctx context.Context, id StreamID, end Ending) Pending {
	marker := batch.Marker(end.ProducerID, end.Epoch, end.Commit, e.shared.config.Now().UnixMilli())
	return e.current.Load().appender.submit(ctx, id, Append{Batch: marker, More: end.More, EpochBase: end.EpochBase, ending: &end})
}

// Read returns what is durable now, and does not wait for more: see
// [Engine.OnChange]. With [ErrOutOfRange] the page still describes the stream.
func (e *Engine) Read(ctx context.Context, id StreamID, r Read) (Page, error) {
	lent, err := e.current.Load().reader.read(ctx, id, r, lending{})
	return lent.Page, err
}

// Lend is [Engine.Read] for a caller that only passes the batches on. It leaves them in their files where it can,
// and adds those files to the loan. The caller must return the loan. With a nil loan, all the pieces are in memory.
func (e *Engine) Lend(ctx context.Context, id StreamID, r Read, loan *Loan) (LentPage, error) {
	return e.current.Load().reader.read(ctx, id, r, lending{inPieces: true, loan: loan})
}

// FindTime finds the first record whose timestamp, in Unix milliseconds, is at least the given one.
func (e *Engine) FindTime(ctx context.Context, id StreamID, timestamp int64) (Found, error) {
	return e.current.Load().reader.search(ctx, id, timeSearch{least: timestamp})
}

// FindMaxTime finds the first record that has the stream's largest timestamp.
func (e *Engine) FindMaxTime(ctx context.Context, id StreamID) (Found, error) {
	largest, err := e.current.Load().reader.search(ctx, id, timeSearch{forLargest: true})
	if err != nil || largest.Timestamp < 0 {
		return largest, err
	}
	return e.FindTime(ctx, id, largest.Timestamp)
}

// Sizes returns the bytes of the batches of each of the streams that exists. It loads no stream.
// Trimmed batches count until upkeep has dropped or rewritten their extent.
func (e *Engine) Sizes(ctx context.Context, ids []StreamID) (map[StreamID]int64, error) {
	return e.current.Load().reader.sizes(ctx, ids)
}

// Preload loads many streams with one call to the catalog, for a caller that is about to use them
// all. It reports no error: a stream that could not be loaded is tried again when it is used.
func (e *Engine) Preload(ctx context.Context, ids []StreamID) {
	e.current.Load().streams.preload(ctx, ids)
}

// Peek returns the start and end of a stream that is loaded. For any other stream, its row in the catalog is current.
func (e *Engine) Peek(id StreamID) (start, end int64, loaded bool) {
	e.current.Load().streams.ifLoaded(id, func(s *stream) {
		if work.Ready(s.loaded) {
			start, end, loaded = s.visible.Start, s.visible.End, !s.dropped
		}
	})
	return start, end, loaded
}

// inspect loads a stream, and calls look with the stream locked.
func inspect[T any](ctx context.Context, e *Engine, id StreamID, look func(*stream) T) (result T, _ error) {
	s, err := e.current.Load().streams.lock(ctx, id)
	if err != nil {
		return result, err
	}
	defer s.mu.Unlock()
	return look(s), nil
}

// Stat says where a stream starts and ends.
func (e *Engine) Stat(ctx context.Context, id StreamID) (StreamInfo, error) {
	return inspect(ctx, e, id, func(s *stream) StreamInfo { return s.visible })
}

// OnChange calls changed whenever the stream changes, is deleted or changes owner, until stop is called.
// changed must not block, nor call the engine. To miss nothing, call OnChange first and then read.
func (e *Engine) OnChange(ctx context.Context, id StreamID, changed func()) (stop func(), err error) {
	return inspect(ctx, e, id, func(s *stream) func() { return s.watch(changed) })
}

// Producers lists a stream's idempotent producers in order of id. It includes appends that are not yet durable.
func (e *Engine) Producers(ctx context.Context, id StreamID) ([]Producer, error) {
	return inspect(ctx, e, id, func(s *stream) []Producer { return s.admitted.Producers() })
}

// InTransaction reports whether a producer has a transaction open in a stream, in that epoch.
// Its batches then need no [Append.Transaction].
func (e *Engine) InTransaction(ctx context.Context, id StreamID, producerID int64, epoch int16) (bool, error) {
	return inspect(ctx, e, id, func(s *stream) bool {
		_, openEpoch, open := s.admitted.Open(producerID)
		return open && openEpoch == epoch
	})
}

// HasSequences reports whether a stream remembers a named writer's sequence, or an [Append.Order].
func (e *Engine) HasSequences(ctx context.Context, id StreamID) (bool, error) {
	return inspect(ctx, e, id, func(s *stream) bool { return s.admitted.HasSequences(time.Now().UnixMilli()) })
}

// LastOffset is where a named writer's last append begins. If that append is unknown or not yet durable, it is the stream's end.
func (e *Engine) LastOffset(ctx context.Context, id StreamID, writer string) (int64, error) {
	return inspect(ctx, e, id, func(s *stream) int64 { return min(s.admitted.LastOffset(writer), s.visible.End) })
}
