package classic

// Estimates of the memory that each item takes, apart from its strings and byte slices.
const (
	groupBytes    = 2048
	memberBytes   = 512
	protocolBytes = 96
	idBytes       = 96 // as the key of a map
)

// Bytes estimates the group's memory. It is zero for a vacant group, which can be dropped.
func (g *Group) Bytes() int {
	if g.Vacant() {
		return 0
	}
	total := groupBytes + len(g.protocolType)
	for id := range g.pending {
		total += idBytes + len(id)
	}
	for _, m := range g.members.all {
		total += m.bytes()
	}
	return total
}

// JoinGrowth estimates what the request would add to [Group.Bytes]. A member that rejoins unchanged adds nothing.
func (g *Group) JoinGrowth(req JoinRequest) int {
	m := g.members.ByID[req.MemberID]
	if req.InstanceID != "" {
		m = g.members.ByInstance[req.InstanceID]
	}
	switch {
	case m != nil:
		return m.updatedBy(req).bytes() - m.bytes()
	case g.Vacant():
		return groupBytes + req.Bytes()
	default:
		return req.Bytes()
	}
}

// SyncGrowth is [Group.JoinGrowth] for a SyncGroup request.
func (g *Group) SyncGrowth(req SyncRequest) (growth int) {
	if g.state != CompletingRebalance || req.MemberID != g.leader {
		return 0
	}
	for _, m := range g.members.all {
		growth += len(req.Assignments[m.ID]) - len(m.Assignment)
	}
	return growth
}

// Bytes estimates the request's memory.
func (req JoinRequest) Bytes() int {
	return len(req.ProtocolType) + Member{InstanceID: req.InstanceID}.updatedBy(req).bytes()
}

// Bytes estimates the request's memory.
func (req SyncRequest) Bytes() (total int) {
	for id, assignment := range req.Assignments {
		total += idBytes + len(id) + len(assignment)
	}
	return total
}

// bytes does not count the member id, which a request may not have yet. It is short, and memberBytes allows for it.
func (m Member) bytes() int {
	total := memberBytes + len(m.InstanceID) + len(m.ClientID) + len(m.ClientHost) + len(m.Assignment)
	for _, p := range m.Protocols {
		total += protocolBytes + len(p.Name) + len(p.Metadata)
	}
	return total
}
