package txn

import (
	"context"
	"math"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/pico/pico/broker/auth"
)

const (
	// sweepInterval is how late a timeout can be noticed.
	sweepInterval = 500 * time.Millisecond
	// idleSweepInterval is for what a node that has failed has left to this one.
	idleSweepInterval = 2 * time.Second
	pageLength        = 256
)

// Wake has the coordinator look for transactions that need it.
func (c *Coordinator) Wake() { notify(c.busy) }

func notify(signal chan<- struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}

// sweep times transactions out, and takes up the markers that a crash or a failure has left.
// While no transaction is busy, a node that is alone has no timer.
func (c *Coordinator) sweep() {
	for failing := false; ; {
		busy, err := c.sweepOnce()
		if err != nil && !failing && c.ctx.Err() == nil {
			c.logger.Warn("Cannot look after the open transactions; retrying", "error", err)
		}
		if failing = err != nil; busy || failing {
			c.Wake()
		}
		var othersMayBeBusy <-chan time.Time
		if !c.cluster.Alone() {
			othersMayBeBusy = time.After(idleSweepInterval)
		}
		select {
		case <-c.busy:
		case <-othersMayBeBusy:
		case <-c.ctx.Done():
			return
		}
		select {
		case <-time.After(sweepInterval):
		case <-c.ctx.Done():
			return
		}
	}
}

func (c *Coordinator) sweepOnce() (busy bool, _ error) {
	ctx, cancel := context.WithTimeout(c.ctx, finishTimeout)
	defer cancel()
	var steps errgroup.Group
	steps.SetLimit(pageLength)
	for after, now := (Deadline{At: math.MinInt64}), c.now().UnixMilli(); after.At <= now; {
		page, err := c.store.Busy(ctx, after, pageLength)
		if err != nil || len(page) == 0 {
			steps.Go(func() error { return err })
			break
		}
		for _, after = range page {
			if id := after.ID; after.At <= now {
				steps.Go(func() error { return c.tend(ctx, id) })
			}
		}
		busy = true
	}
	return busy, steps.Wait()
}

func (c *Coordinator) tend(ctx context.Context, id string) error {
	t, err := c.store.Load(ctx, id)
	if due, _ := t.Due(); err != nil || t.State != Ongoing || due > c.now().UnixMilli() || !c.coordinates(id) {
		if err == nil {
			c.startFinish(t, false)
		}
		return err
	}
	after, err := c.change(ctx, auth.Trusted(), id, (*Transaction).timeOut)
	if err == nil && after.Producer != t.Producer {
		c.logger.Info("Aborted a transaction that timed out", "id", id, "timeout", t.Timeout)
	}
	return err
}

// ExpireIDs forgets those that have been idle since a time.
func (c *Coordinator) ExpireIDs(ctx context.Context, before time.Time) error {
	for {
		if count, err := c.store.Expire(ctx, before.UnixMilli(), pageLength); count < pageLength {
			return err
		}
	}
}
