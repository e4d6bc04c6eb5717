package engine

import (
	"context"

	"github.com/pico/pico/engine/core"
)

// CreateStream makes an empty stream, whose id has never been used before.
func (e *Engine) CreateStream(ctx context.Context) (StreamID, error) { return e.core.CreateStream(ctx) }

// DeleteStreams deletes streams. Upkeep removes their records from the store later.
func (e *Engine) DeleteStreams(ctx context.Context, ids ...StreamID) error {
	return e.core.DeleteStreams(ctx, ids...)
}

// Append is one atomic addition to a stream. [core.Append] describes the fields.
type Append struct {
	// Batch is one Kafka record batch, such as [NewBatch] makes.
	Batch []byte
	// Match, if set, is the offset at which the stream must end.
	Match *int64
	// Writer, if it has a name, makes the append happen at most once, and in sequence.
	Writer Writer
	// Order, unless empty, must sort after the Order of every earlier append.
	Order string
	// Close closes the stream, after the batch.
	Close bool
	// More says that another append follows at once, so that one write can carry both.
	More bool
}

// Append is [Engine.Submit] followed by [Pending.Wait].
func (e *Engine) Append(ctx context.Context, id StreamID, a Append) (Receipt, error) {
	return e.Submit(ctx, id, a).Wait(ctx)
}

// Submit gives an append its place in the stream and in the log. It returns without waiting for
// the write, so that a caller can have many appends in flight, in order.
func (e *Engine) Submit(ctx context.Context, id StreamID, a Append) Pending {
	full := core.Append{Batch: a.Batch, Match: a.Match, Writer: a.Writer, Order: a.Order, Close: a.Close, More: a.More}
	return Pending{e.core.Submit(ctx, id, full)}
}

// Pending is an append that has been submitted, and may not be durable yet.
type Pending struct{ core core.Pending }

// Refused returns the error of an append that is already known not to be written. It does not block.
func (p Pending) Refused() error { return p.core.Refused() }

// Wait returns once the append is durable and readable, or has been refused. If
// ctx ends first, or the log fails, it returns [ErrUnknownOutcome].
func (p Pending) Wait(ctx context.Context) (Receipt, error) { return p.core.Wait(ctx) }

// NewBatch encodes records as a batch to append.
func NewBatch(records ...Record) []byte { return core.NewBatch(records...) }

// Read returns whole batches, starting with the one that holds the offset r.From. It does not wait for new records.
func (e *Engine) Read(ctx context.Context, id StreamID, r Read) (Page, error) {
	return e.core.Read(ctx, id, r)
}

// Stat says where a stream starts and ends.
func (e *Engine) Stat(ctx context.Context, id StreamID) (StreamInfo, error) {
	return e.core.Stat(ctx, id)
}

// OnChange calls changed whenever a read of the stream may give a new result, until stop is called.
// changed must not block or call the engine.
func (e *Engine) OnChange(ctx context.Context, id StreamID, changed func()) (stop func(), err error) {
	return e.core.OnChange(ctx, id, changed)
}

// FindTime finds the first record whose timestamp is at least the given one.
func (e *Engine) FindTime(ctx context.Context, id StreamID, timestamp int64) (Found, error) {
	return e.core.FindTime(ctx, id, timestamp)
}

// FindMaxTime finds the first record that has the stream's largest timestamp.
func (e *Engine) FindMaxTime(ctx context.Context, id StreamID) (Found, error) {
	return e.core.FindMaxTime(ctx, id)
}

// Sizes returns how many bytes each of the streams holds.
func (e *Engine) Sizes(ctx context.Context, ids []StreamID) (map[StreamID]int64, error) {
	return e.core.Sizes(ctx, ids)
}

// Trim deletes the records before the offset start.
func (e *Engine) Trim(ctx context.Context, id StreamID, start int64) error {
	return e.core.Trim(ctx, id, start)
}

// SetPolicy sets a stream's retention and compaction.
func (e *Engine) SetPolicy(ctx context.Context, id StreamID, p Policy) error {
	return e.core.SetPolicy(ctx, id, p)
}
