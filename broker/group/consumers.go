package group

import (
	"cmp"
	"fmt"
	"time"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/config"
	"github.com/pico/pico/broker/group/classic"
	"github.com/pico/pico/broker/group/consumer"
)

// maxMemberIDBytes bounds an id that a client chose, which has to fit in a database index.
const maxMemberIDBytes = 512

// Beat answers a ConsumerGroupHeartbeat request.
type Beat struct {
	consumer.HeartbeatResult
	Interval time.Duration // until the next; zero for a member that has left
}

// ConsumerHeartbeat takes a ConsumerGroupHeartbeat request, and keeps its slices. A
// member that joins with no id is given one. If the group is a classic one, that
// makes it a consumer group.
func (c *Coordinator) ConsumerHeartbeat(who auth.Principal, id string, req consumer.HeartbeatRequest) *Pending[Beat] {
	pending := newPending[Beat]()
	if req.MemberID == "" && req.Epoch == consumer.JoinEpoch {
		req.MemberID = classic.MemberID(newNonce())
	}
	if err := cmp.Or(who.Check(auth.Read, auth.Group(id)), checkNames(who, req.Names), checkHeartbeat(req)); err != nil {
		pending.fail(err)
		return pending
	}
	c.submitForMember(who, auth.Read, id, call{fail: pending.fail, bytes: req.Bytes(), run: func(t *turn) {
		was := t.topics
		beat, err := c.consumerHeartbeat(t, who, req)
		if err != nil {
			t.distrustTopicsSince(was)
		}
		tell(t, pending, beat, err)
	}})
	return pending
}

// checkNames keeps a member from learning by its assignment of a topic that it may not describe.
func checkNames(who auth.Principal, topics []string) error {
	for _, name := range topics {
		if err := who.Check(auth.Describe, auth.Topic(name)); err != nil {
			return err
		}
	}
	return nil
}

func checkHeartbeat(req consumer.HeartbeatRequest) error {
	switch {
	case !isMemberID(req.MemberID):
		return fmt.Errorf("%w: a member id is up to %d bytes of UTF-8 text", ErrOverLimit, maxMemberIDBytes)
	case max(len(req.InstanceID), len(req.RackID)) > maxNameBytes, req.Pattern != nil && len(*req.Pattern) > maxNameBytes:
		return fmt.Errorf("%w: an instance id, a rack or a pattern is up to %d bytes", ErrOverLimit, maxNameBytes)
	}
	return nil
}

func isMemberID(id classic.MemberID) bool { return len(id) <= maxMemberIDBytes && isText(string(id)) }

func (c *Coordinator) consumerHeartbeat(t *turn, who auth.Principal, req consumer.HeartbeatRequest) (beat Beat, err error) {
	g := t.consumer
	switch {
	case g != nil:
	case req.Epoch == consumer.JoinEpoch:
		g, err = c.successor(t, who)
	case t.exists():
		err = ErrOtherType
	default:
		err = ErrNoGroup
	}
	if err == nil {
		err = c.refresh(t, who, g)
	}
	if err != nil {
		return Beat{}, err
	}
	if s, unknown := g.NewSubscription(req); unknown {
		if req.Topics, err = c.topicsOf(who, s); err != nil {
			return Beat{}, err
		}
	}
	if t.stepped = true; !c.grow(t.resident, g.HeartbeatGrowth(req)) {
		return Beat{}, errNoMemory
	}
	req.SessionTimeout = t.timing(config.SessionTimeoutMs)
	if beat.HeartbeatResult, err = g.Heartbeat(t.now, req); err != nil {
		return Beat{}, err
	}
	if req.Epoch >= consumer.JoinEpoch {
		beat.Interval = t.timing(config.HeartbeatIntervalMs)
	}
	if t.consumer == nil {
		t.upgrade(g)
	}
	c.downgradeIfDue(t)
	return beat, nil
}

func (t *turn) timing(name string) time.Duration {
	return time.Duration(config.OfGroup(t.configs).Int(name)) * time.Millisecond
}

// joinConsumers takes a JoinGroup request for a consumer group that has members.
func (c *Coordinator) joinConsumers(t *turn, who auth.Principal, asked classic.JoinRequest) (classic.JoinResult, error) {
	refused := classic.JoinResult{MemberID: asked.MemberID}
	if !isMemberID(asked.MemberID) {
		return refused, classic.ErrUnknownMember
	}
	req, err := t.consumer.ReadJoin(asked)
	if err == nil {
		err = checkNames(who, req.Subscription.Names)
	}
	if err == nil {
		err = c.refresh(t, who, t.consumer)
	}
	if err == nil && !t.consumer.Knows(req.Subscription) {
		req.Topics, err = c.topicsOf(who, req.Subscription)
	}
	if err != nil {
		return refused, err
	}
	if t.stepped = true; !c.grow(t.resident, t.consumer.JoinGrowth(req)) {
		return refused, errNoMemory
	}
	defer c.downgradeIfDue(t)
	return t.consumer.Join(t.now, req, classic.MemberID(newNonce()))
}
