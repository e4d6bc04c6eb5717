package classic

import (
	"cmp"
	"slices"
	"strings"
	"time"
)

const (
	// newcomerTimeout limits how long a member's first JoinGroup stays parked. A client that gives up on that request
	// starts again under another id, and would otherwise leave a dead member behind each time.
	newcomerTimeout = 5 * time.Minute
	// maxIDPrefixBytes is how much of a client's name goes into its member id.
	maxIDPrefixBytes = 255
)

// JoinRequest is a JoinGroup request. Its MemberID is empty at first.
type JoinRequest struct {
	Identity
	ClientID         string
	ClientHost       string
	SessionTimeout   time.Duration
	RebalanceTimeout time.Duration
	ProtocolType     string
	Protocols        []Protocol // most preferred first

	CanRetryWithID    bool // the client understands [ErrMemberIDRequired]
	CanSkipAssignment bool // the client understands [JoinResult.SkipAssignment]
}

// JoinResult tells a member of its generation.
type JoinResult struct {
	MemberID       MemberID
	Generation     int32
	ProtocolType   string
	Protocol       string
	Leader         MemberID
	Members        []Subscription // for the leader alone
	SkipAssignment bool           // tells a leader that the assignments are already made
}

// Subscription is a member's metadata for the generation's protocol.
type Subscription struct {
	Identity
	Metadata []byte
}

// Join handles a JoinGroup request. If the client needs a member id, the id ends in nonce, which must be unique.
func (g *Group) Join(now time.Time, ticket Ticket, req JoinRequest, nonce string) Effects {
	req.Protocols = Distinct(req.Protocols)
	_, pending := g.pending[req.MemberID]
	err := g.checkJoin(req)
	switch {
	case err != nil:
	case req.MemberID == "":
		req.MemberID = newMemberID(req, nonce)
		err = g.joinWithNewID(now, ticket, req)
	case pending && req.InstanceID == "":
		delete(g.pending, req.MemberID)
		g.addMember(now, ticket, req)
	default:
		err = g.rejoin(now, ticket, req)
	}
	if err != nil {
		g.answer(&ticket, Reply{Join: JoinResult{MemberID: req.MemberID}, Err: err})
	}
	return g.finish()
}

func (g *Group) checkJoin(req JoinRequest) error {
	if err := g.config.CheckSessionTimeout(req.SessionTimeout); err != nil {
		return err
	}
	if req.MemberID != "" && g.generation == 0 && g.Vacant() { // nobody has ever joined
		return ErrUnknownMember
	}
	if req.ProtocolType == "" || g.state != Empty && req.ProtocolType != g.protocolType ||
		!slices.ContainsFunc(req.Protocols, g.members.AllSupport) {
		return ErrInconsistentProtocol
	}
	grows := req.MemberID == "" && g.members.ByInstance[req.InstanceID] == nil
	if grows && len(g.members.all)+len(g.pending) >= g.config.MaxMembers {
		return ErrGroupFull
	}
	return nil
}

func (g *Group) joinWithNewID(now time.Time, ticket Ticket, req JoinRequest) error {
	switch m := g.members.ByInstance[req.InstanceID]; {
	case m != nil:
		g.replaceStatic(now, ticket, req, m)
	case req.InstanceID == "" && req.CanRetryWithID:
		g.pending[req.MemberID] = now.Add(req.SessionTimeout)
		return ErrMemberIDRequired
	default:
		g.addMember(now, ticket, req)
	}
	return nil
}

func (g *Group) addMember(now time.Time, ticket Ticket, req JoinRequest) {
	m := &member{joining: ticket, newcomer: true, deadline: now.Add(newcomerTimeout)}
	m.InstanceID = req.InstanceID
	m.Member = m.updatedBy(req)
	g.members.add(m)
	g.protocolType = req.ProtocolType
	if g.initialDelay != nil {
		g.initialDelay.grew = true
	}
	g.rebalance(now)
}

func (g *Group) rejoin(now time.Time, ticket Ticket, req JoinRequest) error {
	m, err := g.members.Find(req.Identity)
	if err != nil {
		return err
	}
	// An unchanged member has probably lost the response. But the leader of a stable group rejoins to ask for a
	// rebalance, as when a topic gains partitions.
	repeats := g.state == CompletingRebalance || g.state == Stable && m.ID != g.leader
	if repeats && SameProtocols(m.Protocols, req.Protocols) {
		g.answer(&ticket, Reply{Join: g.joinResult(m)})
		return nil
	}
	g.answer(&m.joining, Reply{Join: JoinResult{MemberID: m.ID}, Err: ErrRebalancing})
	m.joining = ticket
	g.members.update(m, m.updatedBy(req))
	g.rebalance(now)
	return nil
}

// replaceStatic gives a restarted static member its predecessor's place and assignment, and fences the old id.
func (g *Group) replaceStatic(now time.Time, ticket Ticket, req JoinRequest, m *member) {
	g.answer(&m.joining, Reply{Join: JoinResult{MemberID: m.ID}, Err: ErrFencedInstance})
	g.answer(&m.syncing, Reply{Err: ErrFencedInstance})
	formerLeader := g.leader
	if g.leader == m.ID {
		g.leader = req.MemberID
	}
	g.members.update(m, m.updatedBy(req))
	m.joining, m.newcomer = ticket, false
	m.renewSession(now)

	// Before Stable, the leader may be assigning work to the old id.
	if g.state != Stable || g.members.electProtocol() != g.protocol {
		g.rebalance(now)
		return
	}
	g.save()
	result := g.joinResult(m)
	if req.CanSkipAssignment {
		result.SkipAssignment = m.ID == g.leader
	} else {
		// An older client skips the assignment only if it believes that it is not the leader.
		result.Leader, result.Members = formerLeader, nil
	}
	g.answer(&m.joining, Reply{Join: result})
}

func (g *Group) joinResult(m *member) JoinResult {
	result := JoinResult{MemberID: m.ID, Generation: g.generation, Leader: g.leader, ProtocolType: g.protocolType, Protocol: g.protocol}
	if m.ID == g.leader {
		for _, other := range g.members.all {
			result.Members = append(result.Members, Subscription{Identity: other.Identity(), Metadata: other.Metadata(g.protocol)})
		}
	}
	return result
}

func (m Member) updatedBy(req JoinRequest) Member {
	m.ID, m.ClientID, m.ClientHost = req.MemberID, req.ClientID, req.ClientHost
	m.SessionTimeout, m.RebalanceTimeout = req.SessionTimeout, req.RebalanceTimeout
	m.Protocols = req.Protocols
	return m
}

// newMemberID follows Kafka's format, which some clients rely on to recognise the leader's id as their own former id.
func newMemberID(req JoinRequest, nonce string) MemberID {
	prefix := cmp.Or(req.InstanceID, req.ClientID)
	prefix = prefix[:min(len(prefix), maxIDPrefixBytes)]
	prefix = strings.ReplaceAll(strings.ToValidUTF8(prefix, ""), "\x00", "")
	return MemberID(prefix + "-" + nonce)
}

// Distinct keeps the first protocol of each name.
func Distinct(protocols []Protocol) (kept []Protocol) {
	seen := map[string]bool{}
	for _, p := range protocols {
		if !seen[p.Name] {
			seen[p.Name] = true
			kept = append(kept, p)
		}
	}
	return kept
}
