package classic

import "time"

// SyncRequest is a SyncGroup request.
type SyncRequest struct {
	Identity
	Generation   int32
	ProtocolType *string             // if set, it must be the group's
	Protocol     *string             // likewise
	Assignments  map[MemberID][]byte // heeded only from the leader
}

// SyncResult hands a member the bytes that the leader assigned to it.
type SyncResult struct {
	ProtocolType string
	Protocol     string
	Assignment   []byte
}

// Sync takes a SyncGroup request.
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
