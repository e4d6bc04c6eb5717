package group

import (
	"cmp"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/cluster"
	"github.com/pico/pico/broker/config"
	"github.com/pico/pico/broker/group/classic"
	"github.com/pico/pico/broker/group/consumer"
	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/core"
)

// call is a request in a group's queue. Exactly one of its functions is called.
// If it has bytes, run does not answer it at once, but uses tell, refuse or park.
type call struct {
	run   func(*turn)
	fail  func(error)
	bytes int // that it holds until its turn ends
}

// waiter is a request that the machine has parked. Likewise, one function is called.
type waiter struct {
	answer func(classic.Reply)
	fail   func(error)
}

// resident is a group that is in memory.
type resident struct {
	id string

	// The coordinator's mutex guards these.
	queue   []call
	serving bool // it has a goroutine
	woken   bool // it is owed another turn
	timer   *time.Timer

	// summary is for listings. It is nil if the store is to answer them.
	summary atomic.Pointer[Summary]

	// The rest belongs to whichever goroutine is serving.
	classic    *classic.Group // one of these two is set, once it is loaded
	consumer   *consumer.Group
	topics     freshness     // of the consumer group's
	configs    config.Values // as fresh as those
	lease      catalog.Lease // under which it was loaded
	stored     bool          // the store has the group
	deadline   time.Time     // the machine's next
	charged    int           // to the memory for state
	parked     map[classic.Ticket]waiter
	lastTicket classic.Ticket
}

func (r *resident) loaded() bool { return r.classic != nil || r.consumer != nil }

// vacant reports whether memory holds nothing of the group that the store lacks.
func (r *resident) vacant() bool {
	return (r.classic == nil || r.classic.Vacant()) && (r.consumer == nil || r.consumer.Vacant())
}

func (r *resident) bytes() int {
	if r.consumer != nil {
		return r.consumer.Bytes()
	}
	return r.classic.Bytes()
}

// submit puts a call in its group's queue, or fails it. It is the only way to a group, so it is
// where the caller's right to the operation is checked.
func (c *Coordinator) submit(who auth.Principal, operation auth.Operation, id string, next call) {
	if err := cmp.Or(who.Check(operation, auth.Group(id)), checkID(id)); err != nil {
		next.fail(err)
		return
	}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if c.closed {
		next.fail(errClosed)
		return
	}
	r := c.groups[id]
	if r != nil && len(r.queue) >= queuedCallsPerMember*c.classic.MaxMembers {
		next.fail(fmt.Errorf("%w: the group has %d calls waiting", core.ErrUnavailable, len(r.queue)))
		return
	}
	if !c.queueMemory.take(next.bytes) {
		next.fail(errNoMemory)
		return
	}
	if r == nil {
		r = &resident{id: id, parked: map[classic.Ticket]waiter{}}
		c.groups[id] = r
	}
	r.queue = append(r.queue, next)
	c.wake(r)
}

// release gives back the memory of calls. It comes before their answers, or a caller's next call could be refused.
func (c *Coordinator) release(calls []call) {
	for _, each := range calls {
		c.queueMemory.give(each.bytes)
	}
}

// wake sees that r gets another turn. The caller holds the mutex.
func (c *Coordinator) wake(r *resident) {
	r.woken = true
	if !r.serving {
		r.serving = true
		c.serving.Go(func() { c.serve(r) })
	}
}

// serve gives r turns until it is owed none.
func (c *Coordinator) serve(r *resident) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	for r.woken {
		calls, closed := r.queue, c.closed
		r.queue, r.woken = nil, false
		c.mutex.Unlock()
		if closed {
			c.forget(r, calls, errClosed)
		} else {
			c.takeTurn(r, calls)
		}
		c.mutex.Lock()
	}
	r.serving = false
	c.rest(r)
}

// rest drops r, or sets its timer. The caller holds the mutex.
func (c *Coordinator) rest(r *resident) {
	if r.timer != nil {
		r.timer.Stop()
	}
	if r.vacant() {
		delete(c.groups, r.id)
		return
	}
	r.timer = time.AfterFunc(time.Until(r.deadline), func() {
		c.mutex.Lock()
		defer c.mutex.Unlock()
		if c.groups[r.id] == r {
			c.wake(r)
		}
	})
}

// forget discards what memory holds of r, and fails its parked requests along
// with calls.
func (c *Coordinator) forget(r *resident, calls []call, err error) {
	c.release(calls)
	c.tenures.interrupt(cluster.ShardOf(r.id))
	r.classic, r.consumer = nil, nil
	r.summary.Store(nil)
	c.settle(r, 0)
	for _, each := range r.parked {
		each.fail(err)
	}
	clear(r.parked)
	for _, each := range calls {
		each.fail(err)
	}
}
