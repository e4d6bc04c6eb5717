package group

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/pico/pico/engine"
	"github.com/pico/pico/internal/group/classic"
)

// turn gathers what some calls on a group change, and the answers that wait.
type turn struct {
	*resident
	now          time.Time
	stepped      bool // the machine has taken a step that can change its size
	deleted      bool
	snapshot     *classic.Snapshot
	offsets      map[engine.StreamID]Offset
	dropped      []engine.StreamID
	expireBefore time.Time

	replies    []classic.Reply // sent once the snapshot, if any, is saved
	afterSave  []func(error)   // likewise, or told why it was not
	afterWrite []func(error)   // told how the write went
}

func (c *Coordinator) takeTurn(r *resident, calls []call) {
	if err := c.load(r); err != nil {
		c.forget(r, calls, err)
		return
	}
	t := &turn{resident: r, now: time.Now(), offsets: map[engine.StreamID]Offset{}}
	// A group that has just been loaded may hold members that are long gone.
	if r.deadline.IsZero() {
		t.apply(r.machine.Expire(t.now))
	}
	for _, each := range calls {
		each.run(t)
	}
	// Only now, so that nobody is evicted whose heartbeat waited for a slow write.
	if !r.deadline.IsZero() && !t.now.Before(r.deadline) {
		t.apply(r.machine.Expire(t.now))
	}
	if t.stepped {
		c.settle(r, r.machine.Bytes())
	}

	err := c.write(t)
	var lost error
	if err != nil && t.changesState() || errors.Is(err, ErrNotCoordinator) {
		lost = err
		c.forget(r, nil, err)
	} else {
		t.publish()
		t.sendReplies()
	}
	for _, report := range t.afterSave {
		report(lost)
	}
	for _, report := range t.afterWrite {
		report(err)
	}
}

// load sees that r holds the group as it is under the current lease.
func (c *Coordinator) load(r *resident) error {
	lease, err := c.broker.Lease(Shard(r.id))
	if err != nil {
		return publicError(err)
	}
	if r.machine != nil {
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
		r.machine, r.stored = classic.New(c.classic), false
	case err != nil:
		return publicError(err)
	default:
		r.machine, r.stored = classic.Restore(c.classic, snapshot, c.tenures.start(lease)), true
	}
	if !c.grow(r, r.machine.Bytes()) {
		return errNoMemory
	}
	r.lease, r.deadline = lease, time.Time{}
	return nil
}

func (c *Coordinator) write(t *turn) error {
	if !t.changesState() && len(t.offsets)+len(t.dropped) == 0 && t.expireBefore.IsZero() {
		return nil
	}
	byStream := func(a, b Offset) int { return cmp.Compare(a.Stream, b.Stream) }
	change := Change{
		GroupID: t.id, Time: t.now, Delete: t.deleted, Snapshot: t.snapshot, DropOffsets: t.dropped, ExpireBefore: t.expireBefore,
		Offsets: slices.SortedFunc(maps.Values(t.offsets), byStream),
	}
	ctx, cancel := context.WithTimeout(context.Background(), storeTimeout)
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
	return nil
}

func (t *turn) changesState() bool { return t.deleted || t.snapshot != nil }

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

// exists reports whether the group has ever had a member or a commit.
func (t *turn) exists() bool {
	return t.stored || t.snapshot != nil || len(t.offsets) > 0 || !t.machine.Vacant()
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
