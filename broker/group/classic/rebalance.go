package classic

import (
	"slices"
	"time"
)

// minPostponement keeps a rebalance timeout of zero from spinning the timer.
const minPostponement = time.Second

// initialDelay is the wait for members when a group stops being empty. The group cannot know how many will join, so it
// waits until they stop arriving.
type initialDelay struct {
	grew  bool      // a member has joined since the wait was last extended
	limit time.Time // the end of the first member's rebalance timeout
}

// rebalance must follow every change that calls for a new generation.
func (g *Group) rebalance(now time.Time) {
	switch g.state {
	case Empty:
		g.initialDelay = &initialDelay{limit: now.Add(g.members.rebalanceTimeout())}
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
	if g.state == PreparingRebalance && g.initialDelay == nil && len(g.pending) == 0 &&
		!slices.ContainsFunc(g.members.all, func(m *member) bool { return m.joining == 0 }) {
		g.startGeneration(now)
	}
}

// stopWaitingForJoins goes on without the members that have not rejoined. Static members stay in the group, and are
// assigned work, for as long as their sessions last.
func (g *Group) stopWaitingForJoins(now time.Time) {
	if g.initialDelay != nil && g.initialDelay.grew && now.Before(g.initialDelay.limit) {
		g.initialDelay.grew = false
		g.deadline = now.Add(min(g.config.InitialRebalanceDelay, g.initialDelay.limit.Sub(now)))
		return
	}
	g.removeIf(func(m *member) bool { return m.joining == 0 && m.InstanceID == "" })
	if len(g.members.all) > 0 && g.electLeader() == "" {
		g.deadline = now.Add(max(g.members.rebalanceTimeout(), minPostponement))
		return
	}
	g.startGeneration(now)
}

// electLeader keeps the leader if it has rejoined, or else picks the oldest member that has, if any.
func (g *Group) electLeader() MemberID {
	if m := g.members.ByID[g.leader]; m != nil && m.joining != 0 {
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
	g.leader, g.initialDelay = g.electLeader(), nil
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
