package group

import (
	"errors"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/group/classic"
	"github.com/pico/pico/broker/group/consumer"
)

var (
	// ErrNotEmpty means that the group's members stand in the way.
	ErrNotEmpty = errors.New("the group has members")
	// ErrSubscribed means that a member of the group reads the offset's topic.
	ErrSubscribed = errors.New("the group is subscribed to the topic")
)

// Describe returns a group as it is now. Its slices are shared, and never change.
func (c *Coordinator) Describe(who auth.Principal, id string) *Pending[Snapshot] {
	pending := newPending[Snapshot]()
	c.submit(who, auth.Describe, id, call{fail: pending.fail, run: func(t *turn) {
		switch {
		case !t.exists():
			tell(t, pending, Snapshot{}, ErrNoGroup)
		case t.consumer != nil:
			tell(t, pending, Snapshot{Type: Consumer, Consumer: t.consumer.Describe()}, nil)
		default:
			tell(t, pending, Snapshot{Type: Classic, Classic: t.classic.Describe()}, nil)
		}
	}})
	return pending
}

// Delete removes a group that has no members, with its offsets.
func (c *Coordinator) Delete(who auth.Principal, id string) *Pending[struct{}] {
	pending := newPending[struct{}]()
	c.submit(who, auth.Delete, id, call{fail: pending.fail, run: func(t *turn) {
		switch {
		case !t.exists():
			tell(t, pending, struct{}{}, ErrNoGroup)
		case !t.vacant() && (t.consumer != nil || t.classic.State() != classic.Empty):
			tell(t, pending, struct{}{}, ErrNotEmpty)
		default:
			t.classic, t.consumer, t.snapshot = classic.New(c.classic), nil, nil
			t.stored, t.deleted, t.stepped = false, true, true
			clear(t.offsets)
			tell(t, pending, struct{}{}, nil)
		}
	}})
	return pending
}

// DeleteOffsets removes the group's offsets in some partitions. Unless the whole
// call fails, the result has an error or nil for each.
func (c *Coordinator) DeleteOffsets(who auth.Principal, id string, partitions []PartitionOffset) *Pending[[]error] {
	pending := newPending[[]error]()
	c.submitForMember(who, auth.Delete, id, call{fail: pending.fail, run: func(t *turn) {
		subscribed, err := c.subscribed(t, who)
		if err != nil {
			pending.fail(err)
			return
		}
		errs := make([]error, len(partitions))
		for i, p := range partitions {
			if subscribed(p.Topic) {
				errs[i] = ErrSubscribed
				continue
			}
			delete(t.offsets, p.Stream)
			t.dropped = append(t.dropped, p.Stream)
		}
		t.afterWrite = append(t.afterWrite, func(err error) { pending.settle(errs, err) })
	}})
	return pending
}

// subscribed returns a test of whether some member reads a topic.
func (c *Coordinator) subscribed(t *turn, who auth.Principal) (func(topic string) bool, error) {
	if !t.exists() {
		return nil, ErrNoGroup
	}
	if t.consumer != nil {
		err := c.refreshFor(t, who)
		return t.consumer.Subscribed(), err
	}
	group := t.classic.Describe()
	if len(group.Members) > 0 && group.ProtocolType != consumer.ProtocolType {
		return nil, ErrNotEmpty
	}
	return consumer.SubscribedIn(group), nil
}
