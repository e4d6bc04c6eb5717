package group

import (
	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/group/classic"
	"github.com/pico/pico/broker/group/consumer"
)

// successor returns the consumer group that is to replace the turn's classic one, if
// a member succeeds in joining it.
func (c *Coordinator) successor(t *turn, who auth.Principal) (*consumer.Group, error) {
	t.topics = freshness{}
	if t.classic.State() == classic.Empty {
		return consumer.New(c.classic), nil
	}
	upgrade, err := consumer.ReadUpgrade(t.classic.Describe())
	if err == nil {
		err = checkNames(who, upgrade.Subscription().Names)
	}
	if err != nil {
		return nil, err
	}
	topics, err := c.topicsOf(who, upgrade.Subscription())
	if err != nil {
		return nil, err
	}
	g := upgrade.Group(c.classic, t.now, topics)
	if t.stepped = true; !c.grow(t.resident, g.Bytes()-t.classic.Bytes()) {
		return nil, errNoMemory
	}
	return g, nil
}

func (t *turn) upgrade(g *consumer.Group) {
	t.apply(t.classic.Abandon())
	t.classic, t.consumer, t.snapshot, t.converted = nil, g, nil, true
}

// downgradeIfDue follows each step that can leave a consumer group with only members
// of the classic protocol.
func (c *Coordinator) downgradeIfDue(t *turn) {
	if snapshot, due := t.consumer.Downgrade(); due {
		t.downgrade(classic.Restore(c.classic, snapshot, t.now), snapshot)
		t.apply(t.classic.Expire(t.now))
	}
}

// downgrade takes the machine, and its last snapshot.
func (t *turn) downgrade(g *classic.Group, snapshot classic.Snapshot) {
	t.classic, t.consumer, t.snapshot, t.converted = g, nil, &snapshot, true
}
