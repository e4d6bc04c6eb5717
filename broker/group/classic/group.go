// Package classic is the state machine of one group under Kafka's classic protocol: JoinGroup, SyncGroup, Heartbeat and
// LeaveGroup. It is Pico's own, not a promised API. It does no I/O, reads no clock and imports no other part of Pico.
//
// Invariants:
//
//   - Every [Ticket] is answered exactly once.
//   - A step that starts a generation, hands out assignments or gives a static member a new id returns a [Snapshot],
//     which the caller saves before it sends the step's replies.
//   - If that save fails, the caller sends none of those replies, discards the Group and restores the snapshot that the
//     database holds. No member has heard of a later generation, so no generation is announced twice.
//
// A group moves through four states:
//
//	Empty -> PreparingRebalance -> CompletingRebalance -> Stable
//
// A change of membership sends the group back to PreparingRebalance. There, JoinGroup requests are parked until every
// member has sent one or the rebalance timeout ends. That starts a generation, which is Empty if no member is left.
// SyncGroup requests are then parked until the leader's request brings the assignments. Metadata and assignments are
// opaque, so eager and cooperative clients look alike here.
package classic

import (
	"errors"
	"slices"
	"time"
)

// Each error stands for the Kafka error code of similar name.
var (
	ErrUnknownMember         = errors.New("member is not in the group")
	ErrMemberIDRequired      = errors.New("join again with the given member id")
	ErrFencedInstance        = errors.New("another member has this instance id")
	ErrIllegalGeneration     = errors.New("the generation is not the group's current generation")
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
	// InitialRebalanceDelay is how long an empty group waits for more members. Each arrival extends the wait.
	InitialRebalanceDelay time.Duration
	MinSessionTimeout     time.Duration
	MaxSessionTimeout     time.Duration
	MaxMembers            int // also counts clients that were given an id and have yet to join with it
}

// CheckSessionTimeout returns [ErrInvalidSessionTimeout] unless a member may ask for the timeout.
func (c Config) CheckSessionTimeout(timeout time.Duration) error {
	if timeout < c.MinSessionTimeout || timeout > c.MaxSessionTimeout {
		return ErrInvalidSessionTimeout
	}
	return nil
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

// Group is one group. It is not safe for concurrent use. It keeps the slices that it is given, shares them with its
// results, and never changes them.
type Group struct {
	config       Config
	state        State
	generation   int32
	protocolType string
	protocol     string
	leader       MemberID
	members      roster
	pending      map[MemberID]time.Time // ids that were handed out and not yet joined with, and when each expires

	// deadline is when the group stops waiting for JoinGroup requests or, once the generation has started, for SyncGroup.
	deadline     time.Time
	initialDelay *initialDelay // set during the first rebalance of a group that was empty
	effects      Effects       // of the step in progress
}

// New returns an empty group at generation 0.
func New(config Config) *Group {
	return &Group{config: config, state: Empty, members: roster{Index: NewIndex[member]()}, pending: map[MemberID]time.Time{}}
}

// Snapshot is all that is stored of a group. A snapshot in [Effects] is never in PreparingRebalance.
type Snapshot struct {
	State        State
	Generation   int32
	ProtocolType string
	Protocol     string
	Leader       MemberID
	Members      []Member // oldest first
}

// Restore rebuilds a group from its snapshot, with sessions that began at since. Call [Group.Expire] next. The members
// of a stable group carry on as they were. If the generation had no assignments yet, its members must rejoin.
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
	snapshot := Snapshot{State: g.state, Generation: g.generation, Leader: g.leader, ProtocolType: g.protocolType, Protocol: g.protocol}
	for _, m := range g.members.all {
		snapshot.Members = append(snapshot.Members, m.Member)
	}
	return snapshot
}

// Vacant reports whether the group has no members and expects none, so that it can be dropped from memory.
func (g *Group) Vacant() bool { return g.state == Empty && len(g.pending) == 0 }

// State returns the group's phase.
func (g *Group) State() State { return g.state }

// ProtocolType returns the protocol type of the group's members. An empty group keeps that of its last members.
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

// Abandon tells the parked requests to join again, because the group is being converted. It must be the last step.
func (g *Group) Abandon() Effects {
	for _, m := range g.members.all {
		g.answer(&m.joining, Reply{Join: JoinResult{MemberID: m.ID}, Err: ErrRebalancing})
		g.answer(&m.syncing, Reply{Err: ErrRebalancing})
	}
	return g.finish()
}

func due(deadline, now time.Time) bool { return !deadline.IsZero() && !now.Before(deadline) }

// Earlier returns the earlier of two deadlines, where zero means never.
func Earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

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

// finish ends a step, and returns its effects.
func (g *Group) finish() Effects {
	effects := g.effects
	g.effects = Effects{}
	effects.Wake = g.deadline
	for _, deadline := range g.pending {
		effects.Wake = Earlier(effects.Wake, deadline)
	}
	for _, m := range g.members.all {
		effects.Wake = Earlier(effects.Wake, m.expiry())
	}
	return effects
}
