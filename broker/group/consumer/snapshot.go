package consumer

import (
	"maps"
	"slices"
	"time"

	"github.com/pico/pico/broker/group/classic"
)

// Header is what outlives a restart of a group, besides its members.
type Header struct {
	State           State
	Epoch           int32
	AssignmentEpoch int32
	Assignor        Assignor
	TopicsHash      uint64
}

// Snapshot is all that outlives a restart of a group.
type Snapshot struct {
	Header
	Members []Member
}

// Update turns one snapshot into the next.
type Update struct {
	Header
	Changed []Member // or new
	Removed []classic.MemberID
}

// Restore returns the group that made the snapshot, with deadlines that run from
// since. Call [Group.Expire] next, and [Group.SetTopics] for every subscription
// before a member joins or heartbeats. Members then carry on as they were.
func Restore(config classic.Config, snapshot Snapshot, since time.Time) *Group {
	g := New(config)
	g.epoch, g.assignmentEpoch, g.topicsHash = snapshot.Epoch, snapshot.AssignmentEpoch, snapshot.TopicsHash
	for _, stored := range snapshot.Members {
		m := &member{Member: stored}
		m.Subscription = g.subscribe(m, m.Subscription, nil)
		g.index(m)
		g.renewSession(since, m)
		if len(m.Revoking) > 0 && !m.Classic() {
			m.rebalanceBy = g.wakeBy(since.Add(m.RebalanceTimeout))
		}
	}
	return g
}

// Describe returns the group as it is now.
func (g *Group) Describe() Snapshot {
	snapshot := Snapshot{Header: g.header()}
	for _, id := range slices.Sorted(maps.Keys(g.members)) {
		snapshot.Members = append(snapshot.Members, g.members[id].Member)
	}
	return snapshot
}

func (g *Group) header() Header {
	return Header{State: g.State(), Epoch: g.epoch, AssignmentEpoch: g.assignmentEpoch, Assignor: g.Assignor(), TopicsHash: g.topicsHash}
}
