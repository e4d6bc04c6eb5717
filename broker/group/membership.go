package group

import (
	"log/slog"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/group/classic"
	"github.com/pico/pico/broker/group/consumer"
	"github.com/pico/pico/broker/topic"
)

// membership is all that the shared code knows of a group's protocol. Each kind of group implements it in an adapter
// around a pure state machine: [classicGroup] and [consumerGroup]. An adapter's file also has the kind's requests, which
// reject a group of another kind or replace it with [turn.convert].
//
// A new kind needs a state machine, an adapter file, and a stored form: a field in [Snapshot] and in [Change], and its
// tables in the [Store]. The functions in this file are the only shared code that must learn of those fields.
type membership interface {
	// Vacant reports whether memory holds nothing that the database lacks, so that the group can be dropped from memory.
	Vacant() bool
	// Bytes estimates the group's memory. It is called in every turn, so it must be cheap.
	Bytes() int
	summarize(id string) Summary
	snapshot() Snapshot

	// expire acts on the deadlines that have passed by t.now.
	expire(t *turn)
	// flush brings t.change and t.deadline up to date before the write. A group that is not vacant must have a deadline.
	// The result is what to log once the write succeeds, or nil.
	flush(t *turn) []slog.Attr
	// failParked fails the requests that are waiting for a later turn, and returns how many there were.
	failParked(err error) int

	// checkCommit and AdmitFetch decide whether a client may commit offsets, or read them as a member.
	checkCommit(now time.Time, commit Commit) error
	AdmitFetch(member classic.MemberID, epoch int32) error
	// subscribed returns a test of whether any member reads a topic.
	subscribed(t *turn, who auth.Principal) (func(topic string) bool, error)
}

// Type is a kind of group, under the name that Kafka gives it.
type Type string

// The kinds of group.
const (
	Classic  Type = "classic"
	Consumer Type = "consumer"
)

// stateEmpty is the state of a group of any kind that has no members.
const stateEmpty = "Empty"

// newMembership is for a group that does not exist yet, or that has only offsets. Kafka calls such a group classic.
func newMembership(limits classic.Config) membership { return newClassicGroup(classic.New(limits)) }

// restoreMembership rebuilds a stored group, with sessions that began at since.
func restoreMembership(g *groupState, stored Snapshot, since time.Time) membership {
	if stored.Type == Consumer {
		return newConsumerGroup(consumer.Restore(g.limits, stored.Consumer, since), g.broker, g.id)
	}
	return newClassicGroup(classic.Restore(g.limits, stored.Classic, since))
}

// convert replaces the group with one of another kind. It drops the snapshot that a classic group has yet to save. Other
// kinds add nothing to t.change until flush.
func (t *turn) convert(next membership) {
	t.members, t.change.Convert, t.change.Snapshot = next, true, nil
}

// SavesMembers reports whether the change stores the state and the members of a group of any kind.
func (c Change) SavesMembers() bool { return c.Snapshot != nil || c.Update != nil }

// ifRestored predicts what restoring the group would find, when no member has been heard from for the given time.
func (l Listed) ifRestored(silence time.Duration) Summary {
	switch {
	case silence >= l.LongestSession:
		l.State = stateEmpty
	case l.State == string(classic.CompletingRebalance):
		l.State = string(classic.PreparingRebalance)
	}
	return l.Summary
}

// Snapshot is a group as of one moment. Only the field of its type is set.
type Snapshot struct {
	Type     Type
	Classic  classic.Snapshot
	Consumer consumer.Snapshot
}

// Member is what a member has in every kind of group.
type Member struct {
	classic.Identity
	ClientID, ClientHost string
}

// Members lists the group's members.
func (s Snapshot) Members() (all []Member) {
	for _, m := range s.Classic.Members {
		all = append(all, Member{m.Identity(), m.ClientID, m.ClientHost})
	}
	for _, m := range s.Consumer.Members {
		all = append(all, Member{m.Identity(), m.ClientID, m.ClientHost})
	}
	return all
}

// Assigned returns the sorted indexes of the partitions that the members hold or are about to get, by topic name. A
// classic leader may assign anything, so the topics and the partitions need not exist.
func (s Snapshot) Assigned() map[string][]int32 {
	assigned := map[string][]int32{}
	for _, m := range s.Consumer.Members {
		for _, p := range slices.Concat(m.Target, m.Holdings()) {
			assigned[p.Topic] = append(assigned[p.Topic], p.Index)
		}
	}
	for _, m := range s.Classic.Members {
		var decoded kmsg.ConsumerMemberAssignment
		if s.Classic.ProtocolType != consumer.ProtocolType || decoded.ReadFrom(m.Assignment) != nil {
			continue
		}
		for _, t := range decoded.Topics {
			if topic.CheckKafkaName(t.Topic) == nil {
				assigned[t.Topic] = append(assigned[t.Topic], t.Partitions...)
			}
		}
	}
	for name, indexes := range assigned {
		slices.Sort(indexes)
		assigned[name] = slices.Compact(indexes)
	}
	return assigned
}
