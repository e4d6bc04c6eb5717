package broker

import (
	"context"

	"github.com/pico/pico/engine/core"
)

// Checked is a batch that has passed a partition's checks, and so may be submitted to it.
type Checked struct {
	// AppendTime is the timestamp given to the records if the topic uses LogAppendTime, and otherwise -1.
	AppendTime int64

	engine *core.Engine
	stream core.StreamID
	// append has the batch, and the fields that the partition decides.
	append core.Append
}

// Prepare starts the batch on its way into a lane of the log, as [core.Engine.Prepare] does. If it reports true, the
// batch has been copied, and must be submitted or discarded. Otherwise it still points into the bytes that were checked.
func (c *Checked) Prepare(ctx context.Context, from *core.Sender) (copied bool) {
	c.append.Prepared = c.engine.Prepare(ctx, c.stream, from, c.append.Batch)
	if c.append.Prepared != nil {
		c.append.Batch = nil
	}
	return c.append.Prepared != nil
}

// Ready reports whether Submit would not have to wait for the batch's lane.
func (c Checked) Ready() bool { return c.append.Prepared.Ready() }

// Discard releases a batch that was prepared. It does nothing after Submit.
func (c Checked) Discard() { c.append.Prepared.Discard() }

// Submit is [core.Engine.Submit]. Of how, it uses only More, Log, Transaction and MayStart.
func (c Checked) Submit(ctx context.Context, how core.Append) core.Pending {
	a := c.append
	a.More, a.Log, a.Transaction, a.MayStart = how.More, how.Log, how.Transaction, how.MayStart
	return c.engine.Submit(ctx, c.stream, a)
}
