package consumer

import "github.com/pico/pico/broker/group/classic"

// AdmitCommit decides whether offsets may be committed in some partitions. A negative
// epoch, from a tool or a consumer that assigns its own partitions, is admitted only
// while the group is empty. knowsEpochs says that the client understands [ErrStaleEpoch].
//
// A commit can cross the heartbeat that raises its member's epoch. So an older epoch
// will do for partitions that the member has held ever since (KIP-1251).
func (g *Group) AdmitCommit(id classic.MemberID, epoch int32, knowsEpochs bool, partitions []Partition) error {
	m := g.members[id]
	switch {
	case epoch < 0 && g.Vacant():
		return nil
	case m == nil:
		return classic.ErrUnknownMember
	case !m.Classic() && !knowsEpochs:
		return ErrOldVersion
	case epoch == m.Epoch:
		return nil
	case epoch > m.Epoch:
		return m.wrongEpoch()
	}
	for _, p := range partitions {
		held, found := m.Assigned.find(p)
		if !found {
			held, found = m.Revoking.find(p)
		}
		if !found || epoch < held.Since {
			return m.wrongEpoch()
		}
	}
	return nil
}

// AdmitFetch decides whether a client that says it is a member may read offsets.
func (g *Group) AdmitFetch(id classic.MemberID, epoch int32) error {
	switch m := g.members[id]; {
	case m == nil:
		return classic.ErrUnknownMember
	case epoch != m.Epoch:
		return m.wrongEpoch()
	}
	return nil
}

func (m *member) wrongEpoch() error {
	if m.Classic() {
		return classic.ErrIllegalGeneration
	}
	return ErrStaleEpoch
}
