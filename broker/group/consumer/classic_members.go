package consumer

import (
	"cmp"
	"slices"
	"time"

	"github.com/pico/pico/broker/group/classic"
)

// JoinRequest is a JoinGroup request from a consumer.
type JoinRequest struct {
	classic.JoinRequest
	offer
	// Topics is what its Subscription comes to, unless [Group.Knows] that.
	Topics []Topic
}

// ReadJoin reads the subscription in a JoinGroup request.
func (g *Group) ReadJoin(req classic.JoinRequest) (JoinRequest, error) {
	if req.SessionTimeout < g.config.MinSessionTimeout || req.SessionTimeout > g.config.MaxSessionTimeout {
		return JoinRequest{}, classic.ErrInvalidSessionTimeout
	}
	req.Protocols = classic.Distinct(req.Protocols)
	if req.ProtocolType == ProtocolType && slices.ContainsFunc(req.Protocols, g.allSupport) {
		if offer, ok := readOffer(req.Protocols[0].Metadata); ok {
			return JoinRequest{JoinRequest: req, offer: offer}, nil
		}
	}
	return JoinRequest{}, classic.ErrInconsistentProtocol
}

// Join takes a JoinGroup request, and answers at once: the member's generation is its
// epoch, and no member leads. One that needs an id gets newID.
func (g *Group) Join(now time.Time, req JoinRequest, newID classic.MemberID) (classic.JoinResult, error) {
	m, err := g.classicJoiner(req.JoinRequest, newID)
	if err != nil {
		return classic.JoinResult{MemberID: req.MemberID}, err
	}
	if m == nil {
		return classic.JoinResult{MemberID: newID}, classic.ErrMemberIDRequired
	}
	next := m.Member
	next.InstanceID, next.RackID = cmp.Or(req.InstanceID, m.InstanceID), cmp.Or(req.rackID, m.RackID)
	next.ClientID, next.ClientHost, next.Protocols = req.ClientID, req.ClientHost, req.Protocols
	next.SessionTimeout, next.RebalanceTimeout, next.Subscription = req.SessionTimeout, req.RebalanceTimeout, req.Subscription
	resubscribed := g.admit(m, next, req.Topics)

	g.assignIfDue(now)
	g.reconcile(m, resubscribed, func(p Partition) bool { return req.owned[namedPartition{p.Topic, p.Index}] })
	m.rebalanceBy, m.syncBy = time.Time{}, g.wakeBy(now.Add(m.RebalanceTimeout))
	g.renewSession(now, m)
	return classic.JoinResult{MemberID: m.ID, Generation: m.Epoch, ProtocolType: ProtocolType, Protocol: m.Protocols[0].Name}, nil
}

// classicJoiner returns nil for a client that is to come back with its id.
func (g *Group) classicJoiner(req classic.JoinRequest, newID classic.MemberID) (*member, error) {
	switch {
	case req.MemberID != "" && req.InstanceID != "":
		return g.find(req.Identity)
	case req.MemberID == "" && req.InstanceID == "" && req.CanRetryWithID && len(g.members) < g.config.MaxMembers:
		return nil, nil
	}
	return g.joiner(classic.Identity{MemberID: cmp.Or(req.MemberID, newID), InstanceID: req.InstanceID})
}

// Sync takes a SyncGroup request, and answers at once.
func (g *Group) Sync(now time.Time, req classic.SyncRequest) (classic.SyncResult, error) {
	m, err := g.classicMember(req.Identity, req.Generation)
	if err != nil {
		return classic.SyncResult{}, err
	}
	protocol := m.Protocols[0]
	switch {
	case req.ProtocolType != nil && *req.ProtocolType != ProtocolType, req.Protocol != nil && *req.Protocol != protocol.Name:
		return classic.SyncResult{}, classic.ErrInconsistentProtocol
	case m.Epoch < g.assignmentEpoch && m.Progress != revoking: // which it learns of from this answer
		return classic.SyncResult{}, g.askToRejoin(now, m)
	}
	m.syncBy = time.Time{}
	g.renewSession(now, m)
	return classic.SyncResult{ProtocolType: ProtocolType, Protocol: protocol.Name, Assignment: m.Assigned.encode(protocol.Metadata)}, nil
}

// ClassicHeartbeat renews a member's session, and has it rejoin if it can make a move.
func (g *Group) ClassicHeartbeat(now time.Time, who classic.Identity, generation int32) error {
	m, err := g.classicMember(who, generation)
	if err != nil {
		return err
	}
	g.renewSession(now, m)
	if m.Epoch < g.assignmentEpoch || m.Progress == revoking || m.Progress == awaiting && !g.awaitsOthers(m) {
		return g.askToRejoin(now, m)
	}
	return nil
}

func (g *Group) askToRejoin(now time.Time, m *member) error {
	if m.rebalanceBy.IsZero() {
		m.rebalanceBy = g.wakeBy(now.Add(m.RebalanceTimeout))
	}
	return classic.ErrRebalancing
}

func (g *Group) classicMember(who classic.Identity, generation int32) (*member, error) {
	m, err := g.find(who)
	switch {
	case err != nil:
		return nil, err
	case !m.Classic():
		return nil, classic.ErrUnknownMember
	case generation != m.Epoch:
		return nil, classic.ErrIllegalGeneration
	}
	return m, nil
}

// Leave removes members of either protocol, and returns an error or nil for each. An
// instance id alone names a static member, which is how an operator removes one.
func (g *Group) Leave(leavers []classic.Identity) []error {
	errs, gone := make([]error, len(leavers)), map[*member]bool{}
	for i, who := range leavers {
		if m := g.byInstance[who.InstanceID]; m != nil && who.MemberID == "" {
			who.MemberID = m.ID
		}
		var m *member
		if m, errs[i] = g.find(who); m != nil {
			gone[m] = true
		}
	}
	for m := range gone {
		g.remove(m)
	}
	if len(gone) > 0 {
		g.afterDepartures()
	}
	return errs
}
