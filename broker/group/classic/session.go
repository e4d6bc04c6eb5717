package classic

import "time"

// Heartbeat renews a member's session. It never brings a deadline forward, so it
// has no effects.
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

// AdmitCommit decides whether offsets may be committed, and counts that as a
// heartbeat. A negative generation, from a tool or a consumer that assigns its
// own partitions, is admitted only while the group is empty.
func (g *Group) AdmitCommit(now time.Time, who Identity, generation int32) error {
	if generation < 0 && g.state == Empty {
		return nil
	}
	m, err := g.current(who, generation)
	if err != nil {
		return err
	}
	// Members commit as they give up their partitions, in PreparingRebalance. Once
	// the next generation has started, they must first learn what they own.
	if g.state == CompletingRebalance {
		return ErrRebalancing
	}
	m.renewSession(now)
	return nil
}

// Leave removes members, and returns an error or nil for each. An instance id
// alone names a static member, which is how an operator removes one.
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
	if m := g.members.byInstance[who.InstanceID]; m != nil && who.MemberID == "" {
		who.MemberID = m.ID
	}
	m, err := g.members.find(who)
	if err != nil {
		return err
	}
	g.remove(m)
	return nil
}

// current finds a member that claims to be in the current generation.
func (g *Group) current(who Identity, generation int32) (*member, error) {
	m, err := g.members.find(who)
	if err == nil && generation != g.generation {
		return nil, ErrIllegalGeneration
	}
	return m, err
}
