// Package classic is the state machine of one group under Kafka's classic
// protocol: JoinGroup, SyncGroup, Heartbeat and LeaveGroup.
//
// A group moves through four states:
//
//	Empty -> PreparingRebalance -> CompletingRebalance -> Stable
//
// A change of membership sends it back to PreparingRebalance, where JoinGroup
// requests park until every member has sent one or the rebalance timeout ends.
// That starts a generation, which is Empty if no member is left. SyncGroup
// requests then park until the leader's brings the assignments. Metadata and
// assignments are opaque, so eager and cooperative clients look alike here.
//
// The machine does no I/O and reads no clock. Its steps keep three invariants:
//
//   - Every [Ticket] is answered exactly once.
//   - A step that starts a generation, hands out its assignments or renames a
//     static member returns a [Snapshot] to save before its replies are sent.
//   - If that save fails, the caller sends none of those replies, discards the
//     machine and restores whichever snapshot the store holds. No member has
//     heard of a later generation, so none hears of one twice.
package classic

import (
	"errors"
	"slices"
	"time"
)

// Each error stands for the Kafka error code of like name.
var (
	ErrUnknownMember         = errors.New("member is not in the group")
	ErrMemberIDRequired      = errors.New("join again with the given member id")
	ErrFencedInstance        = errors.New("another member has this instance id")
	ErrIllegalGeneration     = errors.New("generation is not the group's")
	ErrRebalancing           = errors.New("group is rebalancing")
	ErrInconsistentProtocol  = errors.New("protocol does not match the group's")
	ErrInvalidSessionTimeout = errors.New("session timeout is out of bounds")
	ErrGroupFull             = errors.New("group is full")
)

// State is a group's phase, under the name that Kafka gives it.
type State string

// The states of a group.
const (
	Empty               State = "Empty"
	PreparingRebalance  State = "PreparingRebalance"
	CompletingRebalance State = "CompletingRebalance"
	Stable              State = "Stable"
)

// Config holds the settings that all groups share.
type Config struct {
	// InitialRebalanceDelay is how long an empty group waits for more members
	// after its first. It waits again for as long as they keep coming.
	InitialRebalanceDelay time.Duration
	MinSessionTimeout     time.Duration
	MaxSessionTimeout     time.Duration
	// MaxMembers also counts those that hold an id and have yet to join with it.
	MaxMembers int
}

// Ticket names a JoinGroup or SyncGroup request until its [Reply]. It is never zero.
type Ticket uint64

// Reply answers a request with an error, or with the result of its kind.
type Reply struct {
	Ticket Ticket
	Join   JoinResult // with an error, only MemberID is set
	Sync   SyncResult
	Err    error
}

// Effects is the work that a step leaves to the coordinator, in this order.
type Effects struct {
	Save    *Snapshot // if set, durable before any reply is sent
	Replies []Reply
	Wake    time.Time // when to call Expire next; zero means never
}

// Group is one group. It is not safe for concurrent use. It keeps the slices
// that it is given and shares them with its results, and changes none of them.
type Group struct {
	config       Config
	state        State
	generation   int32
	protocolType string
	protocol     string
	leader       MemberID
	members      roster
	// pending holds the ids that were handed out and not yet joined with, and
	// when each lapses.
	pending map[MemberID]time.Time

	// deadline is when the group stops waiting for JoinGroup requests, or, once
	// the generation has started, for SyncGroup requests.
	deadline time.Time
	// gathering is set during the first rebalance of a group that was empty.
	gathering *gathering

	effects Effects // of the step in progress
}

// New returns an empty group at generation 0.
func New(config Config) *Group {
	return &Group{config: config, state: Empty, members: newRoster(), pending: map[MemberID]time.Time{}}
}

// Vacant reports whether the group holds nothing beyond its last snapshot and
// waits for nothing, so that it can be dropped from memory.
func (g *Group) Vacant() bool {
	return g.state == Empty && len(g.pending) == 0
}

// State is the group's phase.
func (g *Group) State() State { return g.state }

// ProtocolType is that of the group's members, or of its last ones.
func (g *Group) ProtocolType() string { return g.protocolType }

// Expire acts on every deadline that has passed by now.
func (g *Group) Expire(now time.Time) Effects {
	for id, deadline := range g.pending {
		if due(deadline, now) {
			delete(g.pending, id)
		}
	}
	overdue, preparing := due(g.deadline, now), g.state == PreparingRebalance
	evicted := g.removeIf(func(m *member) bool {
		return due(m.expiry(), now) || overdue && !preparing && m.owesSync
	})
	switch {
	case overdue && preparing:
		g.stopWaitingForJoins(now)
	case evicted:
		g.rebalance(now)
	case overdue:
		g.deadline = time.Time{} // every member has synced
	default:
		g.startGenerationIfAllJoined(now)
	}
	return g.finish()
}

// Abandon tells the parked requests to join again, as another machine is taking over
// the group. It is this one's last step.
func (g *Group) Abandon() Effects {
	for _, m := range g.members.all {
		g.answer(&m.joining, Reply{Join: JoinResult{MemberID: m.ID}, Err: ErrRebalancing})
		g.answer(&m.syncing, Reply{Err: ErrRebalancing})
	}
	return g.finish()
}

func due(deadline, now time.Time) bool {
	return !deadline.IsZero() && !now.Before(deadline)
}

// removeIf removes the members that match, and reports whether there were any.
func (g *Group) removeIf(match func(*member) bool) (removed bool) {
	for _, m := range slices.Clone(g.members.all) {
		if match(m) {
			g.remove(m)
			removed = true
		}
	}
	return removed
}

func (g *Group) remove(m *member) {
	g.answer(&m.joining, Reply{Err: ErrUnknownMember})
	g.answer(&m.syncing, Reply{Err: ErrUnknownMember})
	g.members.remove(m)
	if g.leader == m.ID {
		g.leader = ""
	}
}

// answer replies to the request that is parked in slot, if any, and clears it.
func (g *Group) answer(slot *Ticket, reply Reply) {
	if *slot == 0 {
		return
	}
	reply.Ticket, *slot = *slot, 0
	g.effects.Replies = append(g.effects.Replies, reply)
}

// finish ends a step.
func (g *Group) finish() Effects {
	effects := g.effects
	g.effects = Effects{}
	wakeBy := func(deadline time.Time) {
		if !deadline.IsZero() && (effects.Wake.IsZero() || deadline.Before(effects.Wake)) {
			effects.Wake = deadline
		}
	}
	wakeBy(g.deadline)
	for _, deadline := range g.pending {
		wakeBy(deadline)
	}
	for _, m := range g.members.all {
		wakeBy(m.expiry())
	}
	return effects
}
