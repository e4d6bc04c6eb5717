package txn

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"time"

	"github.com/pico/pico/broker/cluster"
	"github.com/pico/pico/engine/core"
)

const (
	// finishTimeout bounds one attempt at a transaction's markers. The sweeper makes the next.
	finishTimeout = 30 * time.Second
	// othersPatience is how long to wait for a hint that other nodes have written theirs.
	othersPatience = 100 * time.Millisecond
)

// What nodes tell each other of a transactional id.
const (
	decided   cluster.Subject = "decided"
	completed cluster.Subject = "completed"
)

// startFinish writes this node's markers of a decided transaction in the background, unless that
// is under way. With tell it has the owners of the other partitions write theirs.
func (c *Coordinator) startFinish(t Transaction, tell bool) {
	if !t.State.Decided() {
		return
	}
	var own []core.StreamID
	told := map[int32]bool{}
	for _, stream := range t.Streams {
		if owner, found := c.cluster.OwnerOfStream(stream); owner.Local {
			own = append(own, stream)
		} else if found && tell && !told[owner.ID] {
			told[owner.ID] = true
			c.tell(owner.ID, decided, t.ID)
		}
	}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	key := attempt{t.ID, t.Number}
	if len(own) == 0 || c.finishing[key] || c.ctx.Err() != nil {
		return
	}
	done := make(chan struct{})
	c.finishing[key], c.latest[t.ID] = true, done
	c.working.Go(func() {
		if err := c.finish(t, own); err != nil && !errors.Is(err, core.ErrNotOwner) && c.ctx.Err() == nil {
			c.logger.Warn("A transaction's markers are not all written, and will be tried again", "id", t.ID, "error", err)
		}
		c.mutex.Lock()
		defer c.mutex.Unlock()
		if delete(c.finishing, key); c.latest[t.ID] == done {
			delete(c.latest, t.ID)
		}
		close(done)
	})
}

func (c *Coordinator) finish(t Transaction, streams []core.StreamID) (failure error) {
	ctx, cancel := context.WithTimeout(c.ctx, finishTimeout)
	defer cancel()
	end := core.Ending{ProducerID: t.Marking.ID, Epoch: t.Marking.Epoch, Commit: t.State == PrepareCommit, Number: t.Number}
	var marked []core.StreamID
	for i, err := range c.broker.EndTransaction(ctx, streams, end) {
		if err == nil || errors.Is(err, core.ErrNotFound) {
			marked = append(marked, streams[i])
		} else {
			failure = cmp.Or(failure, err)
		}
	}
	if len(marked) == 0 {
		return failure
	}
	complete, err := c.store.RemoveMarked(c.ctx, t.ID, t.Number, marked)
	if complete {
		c.tell(cluster.NoNode, completed, t.ID)
	}
	return cmp.Or(err, failure)
}

// awaitOwn waits for the markers that this node is writing. It reports false if ctx ends first.
func (c *Coordinator) awaitOwn(ctx context.Context, id string) bool {
	c.mutex.Lock()
	done := c.latest[id]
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

// expect returns what is signalled when a node says that it has completed the id's transaction.
func (c *Coordinator) expect(id string) (_ <-chan struct{}, stop func()) {
	signal := make(chan struct{}, 1)
	if c.cluster.Alone() {
		return signal, func() {}
	}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if c.expecting[id] == nil {
		c.expecting[id] = map[chan struct{}]bool{}
	}
	c.expecting[id][signal] = true
	return signal, func() {
		c.mutex.Lock()
		defer c.mutex.Unlock()
		if delete(c.expecting[id], signal); len(c.expecting[id]) == 0 {
			delete(c.expecting, id)
		}
	}
}

func (c *Coordinator) tell(node int32, subject cluster.Subject, id string) {
	c.cluster.SendHint(cluster.Hint{To: node, Subject: subject, Key: hex.EncodeToString([]byte(id))})
}

// HandleHint takes another node's hint. It does not block.
func (c *Coordinator) HandleHint(h cluster.Hint) {
	id, err := hex.DecodeString(h.Key)
	c.mutex.Lock()
	defer c.mutex.Unlock()
	switch {
	case err != nil || c.ctx.Err() != nil:
	case h.Subject == decided:
		c.working.Go(func() { _ = c.tend(c.ctx, string(id)) }) // the sweeper makes up for a failure
	case h.Subject == completed:
		for signal := range c.expecting[string(id)] {
			notify(signal)
		}
	}
}
