// Package consumer is the state machine of one group under Kafka's consumer
// protocol (KIP-848), in which members only heartbeat and the server assigns.
//
// Three kinds of epoch drive it. The group's rises when its members, their
// subscriptions or their topics change. The next heartbeat then computes a target
// for every member, and the assignment epoch catches up. Each member moves to its
// target by itself, at its own heartbeats, and nobody else stops meanwhile:
//
//  1. It is told to give up what is not in its target, and keeps its epoch until
//     it says that it has.
//  2. It takes the assignment epoch, and those of its partitions that are free.
//  3. It takes the rest as their owners give them up.
//
// Members of the classic protocol can be in the group too, so that an application
// can change protocol one process at a time. They make the same moves by rejoining.
//
// The machine does no I/O and reads no clock. Its steps keep three invariants:
//
//   - No partition is held by two members, counting what they have yet to give up.
//   - Whatever a step tells a member is in the next [Effects], which the caller
//     saves before it replies. If that fails, it discards the machine.
//   - A heartbeat that changes nothing leaves nothing to save, and its cost does not
//     grow with the group.
//
// Where this protocol and the classic one share an error, it is package classic's.
package consumer

import (
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/pico/pico/broker/group/classic"
)

// Each error stands for the Kafka error code of like name.
var (
	ErrFencedEpoch        = errors.New("the member must give up its partitions and join again")
	ErrStaleEpoch         = errors.New("epoch is not the member's")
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
	Reconciling State = "Reconciling" // some member has yet to reach its own
	Stable      State = "Stable"
)

// firstEpoch is that of a new group. It is not 0, with which a member joins.
const firstEpoch = 1

// Effects is the work that some steps leave to the coordinator.
type Effects struct {
	Save *Update   // if set, durable before any of their replies is sent
	Wake time.Time // when to call Expire next; zero means never
}

// Group is one group. It is not safe for concurrent use. It keeps the slices
// that it is given and shares them with its results, and changes none of them.
type Group struct {
	config          classic.Config
	epoch           int32
	assignmentEpoch int32
	topicsHash      uint64 // of the subscribed topics, when the epoch last rose
	assignedAt      time.Time
	deserted        bool // its last member of this protocol has gone
	roster

	wake    time.Time                 // no deadline is earlier
	changed bool                      // since the last effects
	touched map[classic.MemberID]bool // the members that have changed or gone since then
}

// New returns an empty group.
func New(config classic.Config) *Group {
	return &Group{
		config: config, epoch: firstEpoch, assignmentEpoch: firstEpoch,
		roster: newRoster(), touched: map[classic.MemberID]bool{},
	}
}

// State is the group's phase.
func (g *Group) State() State {
	switch {
	case g.Vacant():
		return Empty
	case g.assignmentEpoch < g.epoch:
		return Assigning
	case g.settledAt[g.assignmentEpoch] < len(g.members):
		return Reconciling
	default:
		return Stable
	}
}

// Vacant reports whether the group has no members, and so can be dropped from memory.
func (g *Group) Vacant() bool { return len(g.members) == 0 }

// Effects returns what the steps since the last call have left to do. Many steps
// share one, so a member that changes in each is saved once.
func (g *Group) Effects() Effects {
	effects := Effects{Wake: g.wake}
	if !g.changed && len(g.touched) == 0 {
		return effects
	}
	effects.Save = &Update{Header: g.header()}
	for _, id := range slices.Sorted(maps.Keys(g.touched)) {
		if m := g.members[id]; m != nil {
			effects.Save.Changed = append(effects.Save.Changed, m.Member)
		} else {
			effects.Save.Removed = append(effects.Save.Removed, id)
		}
	}
	g.changed, g.touched = false, map[classic.MemberID]bool{}
	return effects
}

// Expire evicts the members that have missed a deadline by now.
func (g *Group) Expire(now time.Time) {
	g.wake = time.Time{}
	var overdue []*member
	for _, m := range g.members {
		if deadline := m.deadline(); now.Before(deadline) {
			g.wakeBy(deadline)
		} else {
			overdue = append(overdue, m)
		}
	}
	for _, m := range overdue {
		g.remove(m)
	}
	if len(overdue) > 0 {
		g.afterDepartures()
	}
}

func (g *Group) wakeBy(deadline time.Time) time.Time {
	g.wake = earlier(g.wake, deadline)
	return deadline
}

// earlier takes zero for never.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

// update makes next what is known of m, which may be new to the group.
func (g *Group) update(m *member, next Member) {
	if g.members[m.ID] == m {
		if m.equal(next) {
			return
		}
		g.touched[m.ID] = true
		g.unindex(m)
	}
	m.Member = next
	g.index(m)
	g.touched[m.ID] = true
}

func (g *Group) remove(m *member) {
	g.unindex(m)
	g.unsubscribe(m)
	g.touched[m.ID] = true
}

// afterDepartures leaves the epoch alone in a group that is about to become a
// classic one, whose members know it as their generation.
func (g *Group) afterDepartures() {
	if g.deserted = g.onlyClassic(); !g.deserted {
		g.raiseEpoch()
	}
	if g.Vacant() {
		g.assignmentEpoch, g.wake = g.epoch, time.Time{}
	}
}

func (g *Group) raiseEpoch() {
	g.epoch++
	g.topicsHash, g.changed = g.topics.hash, true
}
