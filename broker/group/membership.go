package group

import (
	"cmp"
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
// around a pure state machine: [classicGroup] and [consumerGroup]. Only this file chooses between kinds.
//
// A new kind needs a state machine, an adapter with its requests, and its stored form in [Snapshot] and [Change].
type membership interface {
	// Vacant reports whether memory holds nothing that the store lacks, so that the group can be dropped from memory.
	Vacant() bool
	// Bytes estimates the group's memory. It is called in every turn, so it must be cheap.
	Bytes() int
	summarize(id string) Summary
	snapshot() Snapshot

	// expire acts on the deadlines that have passed by t.now.
	expire(t *turn)
	// flush brings t.change and t.deadline up to date before the write. It returns what to log once that succeeds, or nil.
	flush(t *turn) []slog.Attr
	// failParked fails the requests that are waiting for a later turn, and returns how many there were.
	failParked(err error) int

	// checkCommit and checkFetch decide whether a client may commit offsets, or read them as a member.
	checkCommit(now time.Time, commit Commit) error
	checkFetch(member classic.MemberID, epoch int32) error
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

// The rest of this file converts groups between kinds. As on Kafka, a classic group is upgraded when a member of the
// consumer protocol joins it, and a consumer group is downgraded when all its members use the classic protocol.

func routeConsumerHeartbeat(t *turn, who auth.Principal, req consumer.HeartbeatRequest) (Beat, error) {
	switch g := t.members.(type) {
	case *consumerGroup:
		return g.serveConsumerHeartbeat(t, who, req)
	case *classicGroup:
		if req.Epoch == consumer.JoinEpoch {
			return upgradeByJoin(t, g, who, req)
		}
	}
	if t.exists() {
		return Beat{}, ErrOtherType
	}
	return Beat{}, ErrNoGroup
}

// upgradeByJoin builds a consumer group from a classic one, and keeps it only if the member succeeds in joining.
func upgradeByJoin(t *turn, old *classicGroup, who auth.Principal, req consumer.HeartbeatRequest) (Beat, error) {
	machine, err := upgradedMachine(t, old, who)
	if err != nil {
		return Beat{}, err
	}
	next := newConsumerGroup(machine, t.broker, t.id)
	beat, err := next.serveConsumerHeartbeat(t, who, req)
	if err == nil {
		old.apply(t, old.Abandon())
		t.members, t.change.Convert, t.change.Snapshot = next, true, nil
	}
	return beat, err
}

func upgradedMachine(t *turn, old *classicGroup, who auth.Principal) (*consumer.Group, error) {
	if old.State() == classic.Empty {
		return consumer.New(t.limits), nil
	}
	upgrade, err := consumer.ReadUpgrade(old.Describe())
	if err == nil {
		err = checkTopicAccess(who, upgrade.Subscription.Names)
	}
	if err != nil {
		return nil, err
	}
	topics, err := resolveTopics(t.broker, who, upgrade.Subscription)
	if err != nil {
		return nil, err
	}
	machine := upgrade.Group(t.limits, t.now, topics)
	return machine, t.reserve(machine.Bytes() - old.Bytes())
}

// downgradeByJoin replaces an empty consumer group with a classic group, unless the JoinGroup request is rejected.
func downgradeByJoin(t *turn, who auth.Principal, req classic.JoinRequest, pending *Pending[classic.JoinResult]) {
	next := newClassicGroup(classic.New(t.limits))
	next.serveJoin(t, who, req, pending)
	if !next.Vacant() {
		t.members, t.change.Convert = next, true
		t.change.Snapshot = cmp.Or(t.change.Snapshot, &classic.Snapshot{State: classic.Empty})
	}
}

// downgradeIfDue must follow every step that can leave a consumer group with only classic members.
func downgradeIfDue(t *turn, old *consumerGroup) {
	if snapshot, due := old.Downgrade(); due {
		t.members, t.change.Convert, t.change.Snapshot = newClassicGroup(classic.Restore(t.limits, snapshot, t.now)), true, &snapshot
		t.members.expire(t)
	}
}
