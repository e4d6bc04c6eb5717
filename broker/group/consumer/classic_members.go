package consumer

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/pico/pico/broker/group/classic"
)

// ClassicMembers serves the members of a consumer group that use the classic protocol. Such a member's generation is
// its epoch. No member is the leader, so no request has to wait: a member rejoins whenever it has a step to take.
type ClassicMembers struct {
	config     classic.Config
	members    *roster
	rebalancer *rebalancer
}

// JoinRequest is a JoinGroup request with its metadata decoded.
type JoinRequest struct {
	classic.JoinRequest
	consumerMetadata
	Topics []Topic // the topics of its Subscription, unless [Subscriptions.Has] that subscription
}

// ReadJoin checks a JoinGroup request, and decodes its subscription.
func (c ClassicMembers) ReadJoin(req classic.JoinRequest) (JoinRequest, error) {
	if err := c.config.CheckSessionTimeout(req.SessionTimeout); err != nil {
		return JoinRequest{}, err
	}
	req.Protocols = classic.Distinct(req.Protocols)
	if req.ProtocolType == ProtocolType && slices.ContainsFunc(req.Protocols, c.members.AllSupport) {
		if metadata, ok := readMetadata(req.Protocols[0].Metadata); ok {
			return JoinRequest{JoinRequest: req, consumerMetadata: metadata}, nil
		}
	}
	return JoinRequest{}, classic.ErrInconsistentProtocol
}

// Join handles a JoinGroup request. A member that needs an id gets newID.
func (c ClassicMembers) Join(now time.Time, req JoinRequest, newID classic.MemberID) (classic.JoinResult, error) {
	m, err := c.joiner(req.JoinRequest, newID)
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
	c.rebalancer.step(now, m, next, req.Topics, func(p Partition) bool { return req.owned[namedPartition{p.Topic, p.Index}] })
	m.rebalanceBy, m.syncBy = time.Time{}, c.members.rebalanceDeadline(now, m)
	c.members.renewSession(now, m)
	return classic.JoinResult{MemberID: m.ID, Generation: m.Epoch, ProtocolType: ProtocolType, Protocol: m.Protocols[0].Name}, nil
}

// joiner returns nil for a client that must first be given an id.
func (c ClassicMembers) joiner(req classic.JoinRequest, newID classic.MemberID) (*member, error) {
	switch {
	case req.MemberID != "" && req.InstanceID != "":
		return c.members.Find(req.Identity)
	case req.MemberID == "" && req.InstanceID == "" && req.CanRetryWithID && len(c.members.ByID) < c.members.limit:
		return nil, nil
	}
	return c.members.joiner(classic.Identity{MemberID: cmp.Or(req.MemberID, newID), InstanceID: req.InstanceID})
}

// Sync handles a SyncGroup request.
func (c ClassicMembers) Sync(now time.Time, req classic.SyncRequest) (classic.SyncResult, error) {
	m, err := c.current(req.Identity, req.Generation)
	if err != nil {
		return classic.SyncResult{}, err
	}
	protocol := m.Protocols[0]
	switch {
	case req.ProtocolType != nil && *req.ProtocolType != ProtocolType, req.Protocol != nil && *req.Protocol != protocol.Name:
		return classic.SyncResult{}, classic.ErrInconsistentProtocol
	case m.Epoch < c.rebalancer.assignmentEpoch && m.Progress != revoking: // a revoking member learns what to revoke from the response
		return classic.SyncResult{}, c.askToRejoin(now, m)
	}
	m.syncBy = time.Time{}
	c.members.renewSession(now, m)
	return classic.SyncResult{ProtocolType: ProtocolType, Protocol: protocol.Name, Assignment: m.Assigned.encode(protocol.Metadata)}, nil
}

// Heartbeat renews a member's session, and tells the member to rejoin if it can take a step.
func (c ClassicMembers) Heartbeat(now time.Time, who classic.Identity, generation int32) error {
	m, err := c.current(who, generation)
	if err != nil {
		return err
	}
	c.members.renewSession(now, m)
	heldByOther := func(p Partition) bool { return c.members.held[p.key()] && !m.Assigned.has(p) }
	targetIsFree := m.Progress == awaiting && !slices.ContainsFunc(m.Target, heldByOther)
	if m.Epoch < c.rebalancer.assignmentEpoch || m.Progress == revoking || targetIsFree {
		return c.askToRejoin(now, m)
	}
	return nil
}

func (c ClassicMembers) askToRejoin(now time.Time, m *member) error {
	if m.rebalanceBy.IsZero() {
		m.rebalanceBy = c.members.rebalanceDeadline(now, m)
	}
	return classic.ErrRebalancing
}

// current finds a classic member, and checks its generation.
func (c ClassicMembers) current(who classic.Identity, generation int32) (*member, error) {
	m, err := c.members.Find(who)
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

// Leave removes members of either protocol, and returns an error or nil for each.
func (c ClassicMembers) Leave(leavers []classic.Identity) []error {
	errs, gone := make([]error, len(leavers)), map[*member]bool{}
	for i, who := range leavers {
		m, err := c.members.FindLeaver(who)
		if err == nil {
			gone[m] = true
		}
		errs[i] = err
	}
	c.rebalancer.remove(slices.Collect(maps.Keys(gone))...)
	return errs
}
