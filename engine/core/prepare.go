package core

import (
	"bytes"
	"context"
	"time"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/internal/lanes"
	"github.com/pico/pico/engine/internal/work"
)

// Sender is where appends come from, such as one client's connection. A log with two lanes chooses a batch's lane by
// how much its sender is sending. The zero value is ready to use.
type Sender = lanes.Sender

// Prepared is a copy of a batch that has its memory, and is on its way into a lane. It lets a caller go on to its
// next batch while this one is being staged. Pass it in [Append.Prepared], or else discard it. One goroutine at a time
// may use it. A nil Prepared is ready, and needs no discarding.
type Prepared struct {
	appender *appender
	batch    []byte
	cost     int64
	// lane is nil if the log has no lanes, or the append has no records.
	lane *lanes.Batch
	// spent is set once the batch has been admitted or discarded.
	spent bool
}

// Prepare copies a batch for a stream, and chooses its lane. It blocks only while memory is full. It returns nil if the
// log has no lanes, or if the batch would be refused at once. The caller then submits the batch itself.
func (e *Engine) Prepare(ctx context.Context, id StreamID, from *Sender, batch []byte) *Prepared {
	t, a := e.current.Load(), Append{Batch: batch, KeepOffsets: true}
	if t.lanes == nil || a.check() != nil {
		return nil
	}
	if _, err := t.leases.get(catalog.ShardOf(id)); err != nil {
		return nil
	}
	p, err := t.appender.prepare(ctx, from, a)
	if err != nil {
		return nil
	}
	return &p
}

// prepare acquires an append's memory and copies its batch. With a sender, it also chooses the batch's lane.
func (w *appender) prepare(ctx context.Context, from *Sender, a Append) (Prepared, error) {
	cost := w.memory.cost(len(a.Batch) + len(a.Writer.Name) + len(a.Order))
	if err := w.reserve(ctx, cost, from, a.ending != nil); err != nil {
		return Prepared{}, err
	}
	p := Prepared{appender: w, batch: bytes.Clone(a.Batch), cost: cost}
	if from != nil {
		p.lane = w.lanes.Choose(from, p.batch)
	}
	return p, nil
}

// Ready reports whether the batch can be submitted without waiting for its lane.
func (p *Prepared) Ready() bool { return p == nil || p.lane == nil || p.lane.Ready() }

// wait returns once the batch is ready, with how long that has taken since it was prepared.
func (p *Prepared) wait(ctx context.Context) (time.Duration, error) {
	if p.lane == nil {
		return 0, nil
	}
	err := p.lane.Wait(ctx)
	return time.Since(p.lane.Arrived), work.Unavailable(err)
}

// Discard releases what the batch holds, unless it has been admitted.
func (p *Prepared) Discard() {
	if p == nil || p.spent {
		return
	}
	p.spent = true
	p.appender.memory.release(p.cost)
	if p.lane != nil {
		p.lane.Answered()
		p.lane.Release()
	}
}
