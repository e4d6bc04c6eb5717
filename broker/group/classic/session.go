package classic

import "time"

// Heartbeat renews a member's session. It never brings a deadline forward, so it returns no [Effects].
func (g *Group) Heartbeat(now time.Time, who Identity, generation int32) error {
	m, err := g.current(who, generation)
	if err != nil {
		return err
	}
	m.renewSession(now)
	if g.state == PreparingRebalance {
		return ErrRebalancing
	}
	return nil
}

// AdmitCommit decides whether offsets may be committed, and counts as a heartbeat. A negative generation, from a tool
// or a consumer that assigns its own partitions, is accepted only while the group is empty.
func (g *Group) AdmitCommit(now time.Time, who Identity, generation int32) error {
	if generation < 0 && g.state == Empty {
		return nil
	}
	m, err := g.current(who, generation)
	if err != nil {
		return err
	}
	// Members commit as they give up their partitions, in PreparingRebalance. Once the next generation has started,
	// they must first learn what they own.
	if g.state == CompletingRebalance {
		return ErrRebalancing
	}
	m.renewSession(now)
	return nil
}

// Leave removes members, and returns an error or nil for each.
func (g *Group) Leave(now time.Time, leavers []Identity) ([]error, Effects) {
	errs := make([]error, len(leavers))
	before := len(g.members.all)
	for i, who := range leavers {
		errs[i] = g.leave(who)
	}
	if len(g.members.all) < before {
		g.rebalance(now)
	} else {
		g.startGenerationIfAllJoined(now)
	}
	return errs, g.finish()
}

func (g *Group) leave(who Identity) error {
	if _, pending := g.pending[who.MemberID]; pending {
		delete(g.pending, who.MemberID)
		return nil
	}
	m, err := g.members.FindLeaver(who)
	if err != nil {
		return err
	}
	g.remove(m)
	return nil
}

// current finds a member, and checks that it has sent the current generation.
func (g *Group) current(who Identity, generation int32) (*member, error) {
	m, err := g.members.Find(who)
	if err == nil && generation != g.generation {
		return nil, ErrIllegalGeneration
	}
	return m, err
}

// SyncRequest is a SyncGroup request.
type SyncRequest struct {
	Identity
	Generation   int32
	ProtocolType *string             // if set, it must be the group's
	Protocol     *string             // likewise
	Assignments  map[MemberID][]byte // ignored unless the sender is the leader
}

// SyncResult hands a member the bytes that the leader assigned to it.
type SyncResult struct {
	ProtocolType string
	Protocol     string
	Assignment   []byte
}

// Sync handles a SyncGroup request.
func (g *Group) Sync(now time.Time, ticket Ticket, req SyncRequest) Effects {
	m, err := g.checkSync(req)
	if err != nil {
		g.answer(&ticket, Reply{Err: err})
		return g.finish()
	}
	g.answer(&m.syncing, Reply{Err: ErrRebalancing})
	m.syncing, m.owesSync = ticket, false
	switch {
	case g.state == Stable:
		g.handOut(now, m)
	case m.ID == g.leader:
		for _, each := range g.members.all {
			each.Assignment = req.Assignments[each.ID]
			g.handOut(now, each)
		}
		g.state = Stable
		g.save()
	}
	return g.finish()
}

func (g *Group) checkSync(req SyncRequest) (*member, error) {
	m, err := g.current(req.Identity, req.Generation)
	switch {
	case err != nil:
		return nil, err
	case req.ProtocolType != nil && *req.ProtocolType != g.protocolType,
		req.Protocol != nil && *req.Protocol != g.protocol:
		return nil, ErrInconsistentProtocol
	case g.state == PreparingRebalance:
		return nil, ErrRebalancing
	}
	return m, nil
}

// handOut answers m's SyncGroup, if one is parked.
func (g *Group) handOut(now time.Time, m *member) {
	if m.syncing == 0 {
		return
	}
	result := SyncResult{ProtocolType: g.protocolType, Protocol: g.protocol, Assignment: m.Assignment}
	g.answer(&m.syncing, Reply{Sync: result})
	m.renewSession(now)
}
