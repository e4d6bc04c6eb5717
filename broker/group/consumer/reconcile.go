package consumer

import "slices"

// reconcile moves m as far towards its target as is safe, and reports whether it
// moved. owns says whether the member still claims a partition.
func (g *Group) reconcile(m *member, resubscribed bool, owns func(Partition) bool) bool {
	next := m.Member
	arrived := m.Progress == settled && m.Epoch == g.assignmentEpoch
	switch {
	case !arrived && !slices.ContainsFunc(m.Revoking, owns):
		g.advance(&next, m.interest, owns)
	case resubscribed:
		dropUnsubscribed(&next, m.interest, owns)
	default:
		return false
	}
	moved := !m.equal(next)
	g.update(m, next)
	return moved
}

// advance takes the next step of a member that has given up all that it was told to.
func (g *Group) advance(m *Member, in *interest, owns func(Partition) bool) {
	// The target may be from before the member changed its subscription.
	target, _ := m.Target.split(in.covers)
	kept, lost := m.Assigned.split(target.has)
	m.PreviousEpoch = m.Epoch
	if slices.ContainsFunc(lost, owns) {
		m.Progress, m.Assigned, m.Revoking = revoking, kept, lost
		return
	}
	_, missing := target.split(kept.has)
	awaited, free := missing.split(func(p Partition) bool { return g.held[p.key()] && !m.Revoking.has(p) })
	m.Epoch, m.Progress = g.assignmentEpoch, settled
	m.Assigned, m.Revoking = kept.union(free.since(m.Epoch)), nil
	if len(awaited) > 0 {
		m.Progress = awaiting
	}
}

// dropUnsubscribed takes from a member the topics that it no longer asks for,
// without waiting for a new target.
func dropUnsubscribed(m *Member, in *interest, owns func(Partition) bool) {
	kept, lost := m.Assigned.split(in.covers)
	if len(lost) == 0 {
		return
	}
	m.PreviousEpoch, m.Assigned = m.Epoch, kept
	if all := m.Revoking.union(lost); slices.ContainsFunc(all, owns) {
		m.Progress, m.Revoking = revoking, all
	}
}

// awaitsOthers reports whether some of m's target is held by another member.
func (g *Group) awaitsOthers(m *member) bool {
	return slices.ContainsFunc(m.Target, func(p Partition) bool { return g.held[p.key()] && !m.Assigned.has(p) })
}
