package txn

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/pico/pico/engine"
)

// finishTimeout bounds one attempt at a transaction's markers. The sweeper makes the next.
const finishTimeout = 30 * time.Second

// startFinish writes a decided transaction's markers in the background, unless that is under way.
func (c *Coordinator) startFinish(t Transaction) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if !t.State.Decided() || c.finishing[t.ID] != nil || c.ctx.Err() != nil {
		return
	}
	done := make(chan struct{})
	c.finishing[t.ID] = done
	c.working.Go(func() {
		if err := c.finish(t); err != nil && c.ctx.Err() == nil {
			c.logger.Warn("A transaction's markers are not all written, and will be tried again", "id", t.ID, "error", err)
		}
		c.mutex.Lock()
		defer c.mutex.Unlock()
		delete(c.finishing, t.ID)
		close(done)
	})
}

// awaitFinish reports false if ctx ends first.
func (c *Coordinator) awaitFinish(ctx context.Context, id string) bool {
	c.mutex.Lock()
	done := c.finishing[id]
	c.mutex.Unlock()
	if done != nil {
		select {
		case <-done:
		case <-ctx.Done():
			return false
		}
	}
	return true
}

func (c *Coordinator) finish(t Transaction) (failure error) {
	ctx, cancel := context.WithTimeout(c.ctx, finishTimeout)
	defer cancel()
	end := engine.Ending{ProducerID: t.Marking.ID, Epoch: t.Marking.Epoch, Commit: t.State == PrepareCommit, Number: t.Number}
	var marked []engine.StreamID
	for i, pending := range c.broker.EndTransaction(ctx, t.Streams, end) {
		if _, err := pending.Wait(ctx); err == nil || errors.Is(err, engine.ErrNotFound) {
			marked = append(marked, t.Streams[i])
		} else {
			failure = cmp.Or(failure, err)
		}
	}
	if len(marked) == 0 {
		return failure
	}
	return cmp.Or(c.store.StrikeOff(c.ctx, t.ID, t.Number, marked), failure)
}
