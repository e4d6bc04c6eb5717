package group

import (
	"cmp"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/group/classic"
	"github.com/pico/pico/broker/group/consumer"
)

// This file converts groups between kinds. As on Kafka, a classic group is upgraded when a member of the consumer
// protocol joins it, and a consumer group is downgraded when all its members use the classic protocol.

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
