package consumer

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/pico/pico/broker/group/classic"
)

// The special epochs that a member sends to join or leave.
const (
	JoinEpoch  = 0
	LeaveEpoch = -1
	PauseEpoch = -2 // a static member will be back, and keeps its partitions for the rest of its session
)

// HeartbeatRequest is a ConsumerGroupHeartbeat request. A nil or empty field has not changed since the last heartbeat.
type HeartbeatRequest struct {
	classic.Identity
	Epoch            int32
	ClientID         string
	ClientHost       string
	RackID           string
	SessionTimeout   time.Duration // always set, by the server
	RebalanceTimeout *time.Duration
	Assignor         Assignor
	Names            []string // as in a [Subscription]; empty but not nil means no names
	Pattern          *string
	Owned            *Assignment
	Topics           []Topic // the topics of the subscription, if [Group.NewSubscription] says that it is new
}

// HeartbeatResult tells a member of its epoch.
type HeartbeatResult struct {
	MemberID classic.MemberID
	Epoch    int32
	Assigned *Assignment // nil if it has not changed
}

// NewSubscription returns the subscription that a request makes, and whether it is new to the group.
func (g *Group) NewSubscription(req HeartbeatRequest) (_ Subscription, isNew bool) {
	var was Subscription
	if m := g.members.existing(req.Identity); m != nil {
		was = m.Subscription
	}
	s := req.subscription(was)
	return s, req.Epoch >= JoinEpoch && !s.equal(was) && !g.Subscriptions.Has(s)
}

func (req HeartbeatRequest) subscription(s Subscription) Subscription {
	if req.Names != nil {
		s.Names = req.Names
	}
	s.Pattern = *cmp.Or(req.Pattern, &s.Pattern)
	return s
}

// Heartbeat handles a ConsumerGroupHeartbeat request. If it fails, nothing has changed.
func (g *Group) Heartbeat(now time.Time, req HeartbeatRequest) (HeartbeatResult, error) {
	if req.Epoch < JoinEpoch {
		return g.leave(req)
	}
	m, err := g.sender(req)
	if err != nil {
		return HeartbeatResult{}, err
	}
	next, had := m.Member, m.Assigned
	next.InstanceID, next.RackID = cmp.Or(req.InstanceID, m.InstanceID), cmp.Or(req.RackID, m.RackID)
	next.ClientID, next.ClientHost, next.Protocols = req.ClientID, req.ClientHost, nil
	next.SessionTimeout, next.RebalanceTimeout = req.SessionTimeout, *cmp.Or(req.RebalanceTimeout, &m.RebalanceTimeout)
	next.Assignor, next.Subscription = cmp.Or(req.Assignor, m.Assignor), req.subscription(m.Subscription)
	// A member that does not say what it owns still owns what it did.
	moved := g.rebalancer.step(now, m, next, req.Topics, func(p Partition) bool { return req.Owned == nil || req.Owned.has(p) })
	switch {
	case m.Progress != revoking:
		m.rebalanceBy = time.Time{}
	case moved || m.rebalanceBy.IsZero():
		m.rebalanceBy = g.members.rebalanceDeadline(now, m)
	}
	m.syncBy = time.Time{}
	g.members.renewSession(now, m)

	result := HeartbeatResult{MemberID: m.ID, Epoch: m.Epoch}
	// A client sends every field when it may have missed a response.
	complete := req.RebalanceTimeout != nil && (req.Names != nil || req.Pattern != nil) && req.Owned != nil
	if complete || !same(had, m.Assigned) {
		result.Assigned = new(m.Assigned)
	}
	return result, nil
}

// sender finds the member that sent a heartbeat, or creates it.
func (g *Group) sender(req HeartbeatRequest) (*member, error) {
	if req.Epoch == JoinEpoch {
		if m := g.members.ByInstance[req.InstanceID]; m != nil && m.Epoch != PauseEpoch && !m.Classic() {
			return nil, ErrUnreleasedInstance
		}
		return g.members.joiner(req.Identity)
	}
	m, err := g.members.Find(req.Identity)
	if err != nil || req.Epoch == m.Epoch {
		return m, err
	}
	// The response that raised the member's epoch may have been lost.
	if req.Epoch < m.Epoch && req.Epoch == m.PreviousEpoch && req.Owned != nil &&
		!slices.ContainsFunc(*req.Owned, func(p Partition) bool { return !m.Assigned.has(p) }) {
		return m, nil
	}
	return nil, fmt.Errorf("%w: its epoch is %d, not %d", ErrFencedEpoch, m.Epoch, req.Epoch)
}

func (g *Group) leave(req HeartbeatRequest) (HeartbeatResult, error) {
	m, err := g.members.Find(req.Identity)
	switch {
	case err != nil:
		return HeartbeatResult{}, err
	case req.Epoch == PauseEpoch:
		next := m.Member
		next.Epoch, next.Assigned, next.Revoking = PauseEpoch, m.Assigned.since(JoinEpoch), nil
		g.members.update(m, next)
		m.rebalanceBy = time.Time{}
	default:
		g.rebalancer.remove(m)
	}
	return HeartbeatResult{MemberID: m.ID, Epoch: req.Epoch}, nil
}
