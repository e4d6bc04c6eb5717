package consumer

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/pico/pico/broker/group/classic"
)

// The epochs with which a member asks for something.
const (
	JoinEpoch  = 0
	LeaveEpoch = -1
	// PauseEpoch is from a static member that will be back. It keeps its partitions
	// for the rest of its session.
	PauseEpoch = -2
)

// HeartbeatRequest is a ConsumerGroupHeartbeat request. What is nil or empty has
// not changed since the member's last.
type HeartbeatRequest struct {
	classic.Identity
	Epoch            int32
	ClientID         string
	ClientHost       string
	RackID           string
	SessionTimeout   time.Duration // always set, by the server
	RebalanceTimeout *time.Duration
	Assignor         Assignor
	Names            []string // as in a [Subscription]; empty and not nil is none
	Pattern          *string
	Owned            *Assignment

	// Topics is what [Group.NewSubscription] comes to.
	Topics []Topic
}

// HeartbeatResult tells a member of its epoch.
type HeartbeatResult struct {
	MemberID classic.MemberID
	Epoch    int32
	Assigned *Assignment // nil if it has not changed
}

// NewSubscription returns the subscription that a request makes, if the group does
// not know it.
func (g *Group) NewSubscription(req HeartbeatRequest) (_ Subscription, unknown bool) {
	var was Subscription
	if m := g.place(req.Identity); m != nil {
		was = m.Subscription
	}
	s := req.subscription(was)
	return s, req.Epoch >= JoinEpoch && !s.equal(was) && !g.Knows(s)
}

func (req HeartbeatRequest) subscription(s Subscription) Subscription {
	if req.Names != nil {
		s.Names = req.Names
	}
	s.Pattern = *cmp.Or(req.Pattern, &s.Pattern)
	return s
}

// Heartbeat takes a ConsumerGroupHeartbeat request. If it fails, nothing has changed.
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
	resubscribed := g.admit(m, next, req.Topics)

	g.assignIfDue(now)
	// A member that does not say what it owns still owns what it did.
	moved := g.reconcile(m, resubscribed, func(p Partition) bool { return req.Owned == nil || req.Owned.has(p) })
	switch {
	case m.Progress != revoking:
		m.rebalanceBy = time.Time{}
	case moved || m.rebalanceBy.IsZero():
		m.rebalanceBy = g.wakeBy(now.Add(m.RebalanceTimeout))
	}
	m.syncBy = time.Time{}
	g.renewSession(now, m)

	result := HeartbeatResult{MemberID: m.ID, Epoch: m.Epoch}
	// A client sends every field when it may have missed an answer.
	complete := req.RebalanceTimeout != nil && (req.Names != nil || req.Pattern != nil) && req.Owned != nil
	if complete || !same(had, m.Assigned) {
		result.Assigned = new(m.Assigned)
	}
	return result, nil
}

// sender finds the member that sent a heartbeat, or makes it.
func (g *Group) sender(req HeartbeatRequest) (*member, error) {
	if req.Epoch == JoinEpoch {
		if m := g.byInstance[req.InstanceID]; m != nil && m.Epoch != PauseEpoch && !m.Classic() {
			return nil, ErrUnreleasedInstance
		}
		return g.joiner(req.Identity)
	}
	m, err := g.find(req.Identity)
	if err != nil || req.Epoch == m.Epoch {
		return m, err
	}
	// The answer that raised its epoch may have been lost.
	if req.Epoch < m.Epoch && req.Epoch == m.PreviousEpoch && req.Owned != nil &&
		!slices.ContainsFunc(*req.Owned, func(p Partition) bool { return !m.Assigned.has(p) }) {
		return m, nil
	}
	return nil, fmt.Errorf("%w: its epoch is %d, not %d", ErrFencedEpoch, m.Epoch, req.Epoch)
}

// joiner returns the member that joins. One with a known instance id takes over
// its predecessor's partitions, which fences the predecessor.
func (g *Group) joiner(who classic.Identity) (*member, error) {
	m, namesake := g.byInstance[who.InstanceID], g.members[who.MemberID]
	switch {
	case m != nil && namesake != nil && namesake != m:
		return nil, classic.ErrFencedInstance
	case m != nil:
		next := m.Member
		next.ID, next.Epoch, next.PreviousEpoch = who.MemberID, JoinEpoch, JoinEpoch
		g.update(m, next)
		return m, nil
	case namesake != nil:
		return namesake, nil
	case len(g.members) >= g.config.MaxMembers:
		return nil, classic.ErrGroupFull
	}
	return newMember(who.MemberID), nil
}

// admit records what a member says of itself, and raises the group's epoch if that
// or a change to the topics calls for new targets.
func (g *Group) admit(m *member, next Member, topics []Topic) (resubscribed bool) {
	resubscribed, assignor := !m.Subscription.equal(next.Subscription), g.Assignor()
	next.Subscription = g.subscribe(m, next.Subscription, topics)
	g.update(m, next)
	if resubscribed || g.Assignor() != assignor || g.topics.hash != g.topicsHash {
		g.raiseEpoch()
	}
	return resubscribed
}

func (g *Group) leave(req HeartbeatRequest) (HeartbeatResult, error) {
	m, err := g.find(req.Identity)
	switch {
	case err != nil:
		return HeartbeatResult{}, err
	case req.Epoch == PauseEpoch:
		next := m.Member
		next.Epoch, next.Assigned, next.Revoking = PauseEpoch, m.Assigned.since(JoinEpoch), nil
		g.update(m, next)
		m.rebalanceBy = time.Time{}
	default:
		g.remove(m)
		g.afterDepartures()
	}
	return HeartbeatResult{MemberID: m.ID, Epoch: req.Epoch}, nil
}
