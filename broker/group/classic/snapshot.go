package classic

import "time"

// Snapshot is what outlives a restart of a group. One that is to be saved is
// never in PreparingRebalance.
type Snapshot struct {
	State        State
	Generation   int32
	ProtocolType string
	Protocol     string
	Leader       MemberID
	Members      []Member // oldest first
}

// Restore returns the group that made the snapshot, with sessions that began at
// since. Call [Group.Expire] next. The members of a stable group carry on as they
// were; those of a generation that had no assignments yet must rejoin.
func Restore(config Config, snapshot Snapshot, since time.Time) *Group {
	g := New(config)
	g.state, g.generation, g.leader = snapshot.State, snapshot.Generation, snapshot.Leader
	g.protocolType, g.protocol = snapshot.ProtocolType, snapshot.Protocol
	for _, m := range snapshot.Members {
		g.members.add(&member{Member: m, deadline: since.Add(m.SessionTimeout)})
	}
	if g.state == CompletingRebalance {
		g.state, g.deadline = PreparingRebalance, since.Add(g.members.rebalanceTimeout())
	}
	return g
}

func (g *Group) save() { g.effects.Save = new(g.Describe()) }

// Describe returns the group as it is now.
func (g *Group) Describe() Snapshot {
	snapshot := Snapshot{
		State: g.state, Generation: g.generation, Leader: g.leader,
		ProtocolType: g.protocolType, Protocol: g.protocol,
	}
	for _, m := range g.members.all {
		snapshot.Members = append(snapshot.Members, m.Member)
	}
	return snapshot
}
