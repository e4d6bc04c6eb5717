package classic

import (
	"slices"
	"time"
)

// minPostponement keeps a rebalance timeout of zero from spinning the timer.
const minPostponement = time.Second

// gathering is the wait of a group that was empty. Nothing says how many members
// are to come, so it lasts until they stop coming.
type gathering struct {
	grew  bool      // a member has come since the wait was last extended
	limit time.Time // the end of the first member's rebalance timeout
}

// rebalance follows every change that calls for a new generation.
func (g *Group) rebalance(now time.Time) {
	switch g.state {
	case Empty:
		g.gathering = &gathering{limit: now.Add(g.members.rebalanceTimeout())}
		g.deadline = now.Add(g.config.InitialRebalanceDelay)
	case CompletingRebalance, Stable:
		for _, m := range g.members.all {
			if m.syncing != 0 {
				g.answer(&m.syncing, Reply{Err: ErrRebalancing})
				m.renewSession(now)
			}
			if g.state == CompletingRebalance {
				m.Assignment = nil // it is two generations old
			}
		}
		g.deadline = now.Add(g.members.rebalanceTimeout())
	case PreparingRebalance:
	}
	g.state = PreparingRebalance
	g.startGenerationIfAllJoined(now)
}

func (g *Group) startGenerationIfAllJoined(now time.Time) {
	if g.state == PreparingRebalance && g.gathering == nil && len(g.pending) == 0 &&
		!slices.ContainsFunc(g.members.all, func(m *member) bool { return m.joining == 0 }) {
		g.startGeneration(now)
	}
}

// stopWaitingForJoins goes on without the members that have not rejoined. Static
// ones stay, and are assigned work, for as long as their sessions last.
func (g *Group) stopWaitingForJoins(now time.Time) {
	if g.gathering != nil && g.gathering.grew && now.Before(g.gathering.limit) {
		g.gathering.grew = false
		g.deadline = now.Add(min(g.config.InitialRebalanceDelay, g.gathering.limit.Sub(now)))
		return
	}
	g.removeIf(func(m *member) bool { return m.joining == 0 && m.InstanceID == "" })
	if len(g.members.all) > 0 && g.electLeader() == "" {
		g.deadline = now.Add(max(g.members.rebalanceTimeout(), minPostponement))
		return
	}
	g.startGeneration(now)
}

// electLeader keeps the leader if it has rejoined, and else picks the oldest
// member that has. It returns "" if none has.
func (g *Group) electLeader() MemberID {
	if m := g.members.byID[g.leader]; m != nil && m.joining != 0 {
		return m.ID
	}
	for _, m := range g.members.all {
		if m.joining != 0 {
			return m.ID
		}
	}
	return ""
}

func (g *Group) startGeneration(now time.Time) {
	g.generation++
	g.leader, g.gathering = g.electLeader(), nil
	if len(g.members.all) == 0 {
		g.state, g.protocol, g.deadline = Empty, "", time.Time{}
	} else {
		g.state, g.protocol = CompletingRebalance, g.members.electProtocol()
		g.deadline = now.Add(g.members.rebalanceTimeout())
	}
	for _, m := range g.members.all {
		m.newcomer, m.owesSync = false, true
		m.renewSession(now)
		g.answer(&m.joining, Reply{Join: g.joinResult(m)})
	}
	g.save()
}
