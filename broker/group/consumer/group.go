// Package consumer is the state machine of one group under Kafka's consumer protocol (KIP-848), in which members only
// heartbeat and the server assigns. It is Pico's own, not a promised API. It does no I/O and reads no clock. Where the
// two protocols share a type or an error, it uses package classic's.
//
// Invariants:
//
//   - No partition is held by two members, counting the partitions that they have yet to revoke.
//   - All that a step tells a member is in the next [Group.Flush], which the caller saves before it replies. If that
//     save fails, the caller discards the Group.
//   - A heartbeat that changes nothing leaves nothing to save, and its cost does not grow with the group.
//
// The group epoch rises when the members, their subscriptions or their topics change. The next heartbeat then computes
// a target assignment for every member, and the assignment epoch catches up with the group epoch. Each member moves to
// its target at its own heartbeats, while the other members keep consuming:
//
//  1. The member is told to revoke the partitions that are not in its target. It keeps its epoch until it has.
//  2. The member takes the assignment epoch, and the partitions of its target that are free.
//  3. The member takes the rest of its target as other members revoke it.
//
// A [Group] has a roster of members, their [Subscriptions], and a rebalancer that does the above. [ClassicMembers] lets
// members of the classic protocol take the same steps by rejoining.
package consumer

import (
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/pico/pico/broker/group/classic"
)

// Each error stands for the Kafka error code of similar name.
var (
	ErrFencedEpoch        = errors.New("the member must give up its partitions and join again")
	ErrStaleEpoch         = errors.New("the epoch is not the member's current epoch")
	ErrUnreleasedInstance = errors.New("the member that has this instance id has not left")
	ErrUnknownAssignor    = errors.New("the assignors are uniform and range")
	ErrInvalidPattern     = errors.New("invalid regular expression")
	ErrOldVersion         = errors.New("members of the consumer protocol commit with OffsetCommit v9 or later")
)

// State is a group's phase, under the name that Kafka gives it.
type State string

// The states of a group.
const (
	Empty       State = "Empty"
	Assigning   State = "Assigning"   // the targets are out of date
	Reconciling State = "Reconciling" // some member has yet to reach its target
	Stable      State = "Stable"
)

// firstEpoch is the epoch of a new group. It is not 0, which a member sends to join.
const firstEpoch = 1

// Header is the stored part of a group, apart from its members.
type Header struct {
	State           State
	Epoch           int32
	AssignmentEpoch int32
	Assignor        Assignor
	TopicsHash      uint64
}

// Snapshot is all that is stored of a group.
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

// Group is one group. It is not safe for concurrent use. It keeps the slices that it is given, shares them with its
// results, and never changes them.
type Group struct {
	Subscriptions *Subscriptions
	Classic       ClassicMembers
	members       *roster
	rebalancer    *rebalancer
}

// New returns an empty group.
func New(config classic.Config) *Group {
	members := newRoster(config.MaxMembers)
	subscriptions := &Subscriptions{byDigest: map[digest]*sharedSubscription{}, topics: classic.Tally[Topic]{}}
	r := &rebalancer{members: members, subscriptions: subscriptions, epoch: firstEpoch, assignmentEpoch: firstEpoch}
	return &Group{Subscriptions: subscriptions, Classic: ClassicMembers{config, members, r}, members: members, rebalancer: r}
}

// Restore rebuilds a group from its snapshot, with deadlines that run from since. Call [Group.Expire] next, and call
// [Subscriptions.SetTopics] for every subscription before a member joins or heartbeats.
func Restore(config classic.Config, snapshot Snapshot, since time.Time) *Group {
	g := New(config)
	g.rebalancer.restore(snapshot.Header)
	for _, stored := range snapshot.Members {
		m := &member{Member: stored}
		m.Subscription = g.Subscriptions.subscribe(m, m.Subscription, nil)
		g.members.index(m)
		g.members.renewSession(since, m)
		if len(m.Revoking) > 0 && !m.Classic() {
			m.rebalanceBy = g.members.rebalanceDeadline(since, m)
		}
	}
	return g
}

// State returns the group's phase.
func (g *Group) State() State { return g.rebalancer.header().State }

// Vacant reports whether the group has no members, and so can be dropped from memory.
func (g *Group) Vacant() bool { return len(g.members.ByID) == 0 }

// Describe returns the group as it is now.
func (g *Group) Describe() Snapshot {
	snapshot := Snapshot{Header: g.rebalancer.header()}
	for _, id := range slices.Sorted(maps.Keys(g.members.ByID)) {
		snapshot.Members = append(snapshot.Members, g.members.ByID[id].Member)
	}
	return snapshot
}

// Flush returns what has changed since the last call, or nil, and when to call [Group.Expire] next, or zero for never.
// Many steps can share one Flush, so a member that changes in each of them is saved once.
func (g *Group) Flush() (save *Update, wake time.Time) { return g.rebalancer.flush(), g.members.wake }

// Expire evicts the members that have missed a deadline by now.
func (g *Group) Expire(now time.Time) { g.rebalancer.remove(g.members.overdue(now)...) }

// AdmitCommit decides whether offsets may be committed in some partitions. A negative epoch, from a tool or a consumer
// that assigns its own partitions, is accepted only while the group is empty. knowsEpochs says that the client
// understands [ErrStaleEpoch].
//
// A commit can race with the heartbeat that raises its member's epoch. So an older epoch is accepted for partitions
// that the member has held ever since that epoch (KIP-1251).
func (g *Group) AdmitCommit(id classic.MemberID, epoch int32, knowsEpochs bool, partitions []Partition) error {
	m := g.members.ByID[id]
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
	holdings := m.Holdings()
	for _, p := range partitions {
		if held, found := holdings.find(p); !found || epoch < held.Since {
			return m.wrongEpoch()
		}
	}
	return nil
}

// AdmitFetch decides whether a client that says it is a member may read offsets.
func (g *Group) AdmitFetch(id classic.MemberID, epoch int32) error {
	switch m := g.members.ByID[id]; {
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
