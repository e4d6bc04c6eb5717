package group

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"math"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/group/classic"
)

const (
	// maxProtocols bounds the protocols that one member offers. Clients offer a few.
	maxProtocols = 100
	// maxNameBytes is the longest string that every version of Kafka's protocol can carry.
	maxNameBytes = math.MaxInt16
)

// Join takes a JoinGroup request, which waits for the group's next generation.
// With [classic.ErrMemberIDRequired], the result has the id to join with.
func (c *Coordinator) Join(who auth.Principal, id string, req classic.JoinRequest) *Pending[classic.JoinResult] {
	pending := newPending[classic.JoinResult]()
	fail := func(err error) { pending.settle(classic.JoinResult{MemberID: req.MemberID}, err) }
	if err := checkLimits(req); err != nil {
		fail(err)
		return pending
	}
	protocols := make([]classic.Protocol, len(req.Protocols))
	for i, p := range req.Protocols {
		protocols[i] = classic.Protocol{Name: p.Name, Metadata: bytes.Clone(p.Metadata)}
	}
	req.Protocols = protocols

	c.submitForMember(who, auth.Read, id, call{fail: fail, bytes: req.Bytes(), run: func(t *turn) {
		g := t.classic
		switch {
		case t.consumer != nil && !t.consumer.Vacant():
			result, err := c.joinConsumers(t, who, req)
			tell(t, pending, result, err)
			return
		case t.consumer != nil:
			g = classic.New(c.classic)
		}
		if !c.grow(t.resident, g.JoinGrowth(req)) {
			t.refuse(fail, errNoMemory)
			return
		}
		ticket := t.park(waiter{fail: fail, answer: func(r classic.Reply) { pending.settle(r.Join, r.Err) }})
		effects := g.Join(t.now, ticket, req, newNonce())
		if t.consumer != nil && !g.Vacant() {
			t.downgrade(g, classic.Snapshot{State: classic.Empty})
		}
		t.apply(effects)
	}})
	return pending
}

// Sync takes a SyncGroup request, which waits for the leader's assignments.
func (c *Coordinator) Sync(who auth.Principal, id string, req classic.SyncRequest) *Pending[classic.SyncResult] {
	assignments := make(map[classic.MemberID][]byte, len(req.Assignments))
	for member, assignment := range req.Assignments {
		assignments[member] = bytes.Clone(assignment)
	}
	req.Assignments = assignments

	pending := newPending[classic.SyncResult]()
	c.submitForMember(who, auth.Read, id, call{fail: pending.fail, bytes: req.Bytes(), run: func(t *turn) {
		if t.consumer != nil {
			result, err := t.consumer.Sync(t.now, req)
			tell(t, pending, result, err)
			return
		}
		if !c.grow(t.resident, t.classic.SyncGrowth(req)) {
			t.refuse(pending.fail, errNoMemory)
			return
		}
		ticket := t.park(waiter{fail: pending.fail, answer: func(r classic.Reply) { pending.settle(r.Sync, r.Err) }})
		t.apply(t.classic.Sync(t.now, ticket, req))
	}})
	return pending
}

// Heartbeat renews a member's session.
func (c *Coordinator) Heartbeat(who auth.Principal, id string, member classic.Identity, generation int32) *Pending[struct{}] {
	pending := newPending[struct{}]()
	c.submitForMember(who, auth.Read, id, call{fail: pending.fail, run: func(t *turn) {
		if t.consumer != nil {
			pending.settle(struct{}{}, t.consumer.ClassicHeartbeat(t.now, member, generation))
			return
		}
		pending.settle(struct{}{}, t.classic.Heartbeat(t.now, member, generation))
	}})
	return pending
}

// Leave removes members. The result has an error or nil for each.
func (c *Coordinator) Leave(who auth.Principal, id string, members []classic.Identity) *Pending[[]error] {
	pending := newPending[[]error]()
	c.submitForMember(who, auth.Read, id, call{fail: pending.fail, run: func(t *turn) {
		if t.consumer != nil {
			_ = c.refreshFor(t, who) // it only saves an epoch
			tell(t, pending, t.consumer.Leave(members), nil)
			c.downgradeIfDue(t)
			return
		}
		errs, effects := t.classic.Leave(t.now, members)
		t.apply(effects)
		tell(t, pending, errs, nil)
	}})
	return pending
}

func (c *Coordinator) submitForMember(who auth.Principal, operation auth.Operation, id string, next call) {
	if id == "" && who.May(operation, auth.Group(id)) {
		next.fail(fmt.Errorf("%w: it is empty", ErrInvalidID))
		return
	}
	c.submit(who, operation, id, next)
}

func checkLimits(req classic.JoinRequest) error {
	if len(req.Protocols) > maxProtocols {
		return fmt.Errorf("%w: it offers %d protocols, and the limit is %d", ErrOverLimit, len(req.Protocols), maxProtocols)
	}
	longest := max(len(req.InstanceID), len(req.ProtocolType))
	for _, p := range req.Protocols {
		longest = max(longest, len(p.Name))
	}
	if longest > maxNameBytes {
		return fmt.Errorf("%w: it has a name of %d bytes, and the limit is %d", ErrOverLimit, longest, maxNameBytes)
	}
	return nil
}

// newNonce is random, in the shape of a UUID, as the end of Kafka's member ids is.
func newNonce() string {
	var b [16]byte
	_, _ = rand.Read(b[:]) // it cannot fail
	return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:])
}
