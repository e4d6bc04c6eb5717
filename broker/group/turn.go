package group

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/pico/pico/broker/cluster"
	"github.com/pico/pico/broker/group/classic"
	"github.com/pico/pico/broker/group/consumer"
	"github.com/pico/pico/engine/core"
)

// turn gathers what some calls on a group change, and the answers that wait.
type turn struct {
	*resident
	now          time.Time
	stepped      bool // the machine has taken a step that can change its size
	deleted      bool
	converted    bool
	snapshot     *classic.Snapshot
	update       *consumer.Update
	offsets      map[core.StreamID]Offset
	dropped      []core.StreamID
	expireBefore time.Time
	stagings     []*staging

	replies    []classic.Reply // sent once the snapshot, if any, is saved
	afterSave  []func(error)   // likewise, or told why it was not
	afterWrite []func(error)   // told how the write went
	refusals   []func()        // sent however it went
}

func (c *Coordinator) takeTurn(r *resident, calls []call) {
	if err := c.load(r); err != nil {
		c.forget(r, calls, err)
		return
	}
	t := &turn{resident: r, now: time.Now(), offsets: map[core.StreamID]Offset{}}
	// A group that has just been loaded may hold members that are long gone.
	if r.deadline.IsZero() {
		c.expire(t)
	}
	for _, each := range calls {
		each.run(t)
	}
	// Only now, so that nobody is evicted whose heartbeat waited for a slow write.
	if !r.deadline.IsZero() && !t.now.Before(r.deadline) {
		c.expire(t)
	}
	if r.consumer != nil {
		effects := r.consumer.Effects()
		t.update, t.deadline, t.stepped = effects.Save, effects.Wake, true
	}
	if t.stepped {
		c.settle(r, r.bytes())
	}

	err := c.write(t)
	c.release(calls)
	c.stage(t)
	var lost error
	if err != nil && t.changesState() || errors.Is(err, ErrNotCoordinator) {
		lost = err
		c.forget(r, nil, err)
	} else {
		t.publish()
		t.sendReplies()
	}
	for _, send := range t.refusals {
		send()
	}
	for _, report := range t.afterSave {
		report(lost)
	}
	for _, report := range t.afterWrite {
		report(err)
	}
}

func (c *Coordinator) expire(t *turn) {
	if t.consumer == nil {
		t.apply(t.classic.Expire(t.now))
		return
	}
	t.consumer.Expire(t.now)
	c.downgradeIfDue(t)
}

// load sees that r holds the group as it is under the current lease.
func (c *Coordinator) load(r *resident) error {
	lease, err := c.broker.Lease(cluster.ShardOf(r.id))
	if err != nil {
		return publicError(err)
	}
	if r.loaded() {
		if r.lease == lease {
			return nil
		}
		c.forget(r, nil, fmt.Errorf("%w: the group has had another owner", ErrNotCoordinator))
	}
	ctx, cancel := context.WithTimeout(context.Background(), storeTimeout)
	defer cancel()
	snapshot, err := c.store.Load(ctx, r.id)
	switch {
	case errors.Is(err, ErrNoGroup):
		r.classic, r.stored = classic.New(c.classic), false
	case err != nil:
		return publicError(err)
	case snapshot.Type == Consumer:
		r.consumer, r.stored = consumer.Restore(c.classic, snapshot.Consumer, c.tenures.start(lease)), true
	default:
		r.classic, r.stored = classic.Restore(c.classic, snapshot.Classic, c.tenures.start(lease)), true
	}
	if !c.grow(r, r.bytes()) {
		return errNoMemory
	}
	r.lease, r.deadline, r.topics = lease, time.Time{}, freshness{}
	return nil
}

func (c *Coordinator) write(t *turn) error {
	if !t.changesState() && len(t.offsets)+len(t.dropped) == 0 && t.expireBefore.IsZero() {
		return nil
	}
	byStream := func(a, b Offset) int { return cmp.Compare(a.Stream, b.Stream) }
	change := Change{
		GroupID: t.id, Time: t.now, Delete: t.deleted, Convert: t.converted, Snapshot: t.snapshot, Update: t.update,
		DropOffsets: t.dropped, Offsets: slices.SortedFunc(maps.Values(t.offsets), byStream), ExpireBefore: t.expireBefore,
	}
	ctx, cancel := context.WithTimeout(context.Background(), writeTimeout(len(change.Offsets)+len(change.DropOffsets)))
	defer cancel()
	if err := c.store.Write(ctx, t.lease, change); err != nil {
		if len(t.parked)+len(t.afterSave)+len(t.afterWrite) == 0 { // no caller will report it
			c.logger.Warn("cannot save a group", "group", t.id, "error", err)
		}
		return publicError(err)
	}
	t.stored = t.stored || change.Keeps()
	if s := t.snapshot; s != nil && s.State != classic.CompletingRebalance {
		c.logger.Info("group changed", "group", t.id, "state", s.State, "generation", s.Generation, "members", len(s.Members))
	}
	if u := t.update; u != nil && (u.State == consumer.Stable || u.State == consumer.Empty) {
		c.logger.Info("group changed", "group", t.id, "state", u.State, "epoch", u.Epoch)
	}
	return nil
}

func (t *turn) changesState() bool { return t.deleted || t.snapshot != nil || t.update != nil }

// tell answers a call once the state that the answer rests on is durable. Unlike
// what waits for the write, it does not fail with a commit that shares its turn.
func tell[T any](t *turn, pending *Pending[T], result T, err error) {
	t.afterSave = append(t.afterSave, func(lost error) {
		if lost != nil {
			pending.fail(lost)
		} else {
			pending.settle(result, err)
		}
	})
}

// refuse fails a call at the end of the turn.
func (t *turn) refuse(fail func(error), err error) {
	t.refusals = append(t.refusals, func() { fail(err) })
}

// exists reports whether the group has ever had a member or a commit.
func (t *turn) exists() bool {
	return t.stored || t.consumer != nil || t.snapshot != nil || len(t.offsets) > 0 || !t.vacant()
}

// park returns the ticket under which the machine is to answer a request.
func (t *turn) park(w waiter) classic.Ticket {
	t.lastTicket++
	t.parked[t.lastTicket] = w
	return t.lastTicket
}

func (t *turn) apply(effects classic.Effects) {
	t.snapshot = cmp.Or(effects.Save, t.snapshot)
	t.replies = append(t.replies, effects.Replies...)
	t.deadline, t.stepped = effects.Wake, true
}

func (t *turn) sendReplies() {
	for _, reply := range t.replies {
		t.parked[reply.Ticket].answer(reply)
		delete(t.parked, reply.Ticket)
	}
}
