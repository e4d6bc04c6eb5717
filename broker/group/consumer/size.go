package consumer

// Estimates of the memory that each item takes, apart from its strings and byte slices.
const (
	groupBytes        = 4096
	memberBytes       = 768
	protocolBytes     = 96
	subscriptionBytes = 256
	nameBytes         = 24
	topicBytes        = 192
	partitionBytes    = 64
)

// Bytes estimates the group's memory. It is zero for a vacant group, which can be dropped.
func (g *Group) Bytes() int {
	if g.Vacant() {
		return 0
	}
	return groupBytes + g.members.bytes + g.Subscriptions.bytes
}

// HeartbeatGrowth estimates what the request would add to [Group.Bytes]. An unchanged member adds nothing.
func (g *Group) HeartbeatGrowth(req HeartbeatRequest) int {
	if req.Epoch < JoinEpoch {
		return 0
	}
	next := Member{ID: req.MemberID, InstanceID: req.InstanceID, RackID: req.RackID, ClientID: req.ClientID, ClientHost: req.ClientHost}
	s, isNew := g.NewSubscription(req)
	return g.growth(next, s, isNew, req.Topics)
}

// JoinGrowth is [Group.HeartbeatGrowth] for a JoinGroup request.
func (g *Group) JoinGrowth(req JoinRequest) int {
	next := Member{ID: req.MemberID, InstanceID: req.InstanceID, ClientID: req.ClientID, ClientHost: req.ClientHost, Protocols: req.Protocols}
	return g.growth(next, req.Subscription, !g.Subscriptions.Has(req.Subscription), req.Topics)
}

func (g *Group) growth(next Member, s Subscription, isNew bool, topics []Topic) (total int) {
	total = next.ownBytes()
	if m := g.members.existing(next.Identity()); m != nil {
		total -= m.ownBytes()
	}
	if g.Vacant() {
		total += groupBytes
	}
	if isNew {
		total += s.bytes() + topicBytes*len(topics)
	}
	for _, t := range topics {
		if g.Subscriptions.topics[t] == 0 {
			total += 2 * partitionBytes * int(t.Partitions) // in a target, and assigned
		}
	}
	return total
}

// Bytes estimates the request's memory, beyond what any call holds. It is zero for a heartbeat that reports no change,
// so such a heartbeat is never rejected for lack of memory.
func (req HeartbeatRequest) Bytes() (total int) {
	if req.Epoch == JoinEpoch {
		total = memberBytes + len(req.InstanceID) + len(req.RackID) + len(req.ClientID)
	}
	if req.Names != nil || req.Pattern != nil {
		total += req.subscription(Subscription{}).bytes()
	}
	if req.Owned != nil {
		total += partitionBytes * len(*req.Owned)
	}
	return total
}

func (m *Member) bytes() int {
	return m.ownBytes() + partitionBytes*(len(m.Target)+len(m.Assigned)+len(m.Revoking))
}

func (m *Member) ownBytes() int {
	total := memberBytes + len(m.ID) + len(m.InstanceID) + len(m.RackID) + len(m.ClientID) + len(m.ClientHost)
	for _, p := range m.Protocols {
		total += protocolBytes + len(p.Name) + len(p.Metadata)
	}
	return total
}

func (s Subscription) bytes() int {
	total := subscriptionBytes + len(s.Pattern)
	for _, name := range s.Names {
		total += nameBytes + len(name)
	}
	return total
}
