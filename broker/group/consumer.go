package group

import (
	"cmp"
	"fmt"
	"log/slog"
	"time"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/config"
	"github.com/pico/pico/broker/group/classic"
	"github.com/pico/pico/broker/group/consumer"
)

// maxMemberIDBytes limits a member id that a client chose, which has to fit in a database index.
const maxMemberIDBytes = 512

// Beat answers a ConsumerGroupHeartbeat request.
type Beat struct {
	consumer.HeartbeatResult
	Interval time.Duration // until the next heartbeat; zero for a member that has left
}

// ConsumerHeartbeat handles a ConsumerGroupHeartbeat request, and keeps its slices. A member that joins with no id is
// given one. A member that joins a classic group converts it to a consumer group.
func (c *Coordinator) ConsumerHeartbeat(who auth.Principal, id string, req consumer.HeartbeatRequest) *Pending[Beat] {
	if req.MemberID == "" && req.Epoch == consumer.JoinEpoch {
		req.MemberID = classic.MemberID(newNonce())
	}
	if err := cmp.Or(who.Check(auth.Read, auth.Group(id)), checkTopicAccess(who, req.Names), checkHeartbeatLimits(req)); err != nil {
		pending := newPending[Beat]()
		pending.fail(err)
		return pending
	}
	heartbeat := call{who: who, operation: auth.Read, id: id, needsID: true, bytes: req.Bytes()}
	return submit(c.groups, heartbeat, func(t *turn, pending *Pending[Beat]) {
		beat, err := routeConsumerHeartbeat(t, who, req)
		pending.resolveWhenSaved(t, beat, err)
	})
}

// checkTopicAccess keeps a member from learning, through its assignment, of a topic that it may not describe.
func checkTopicAccess(who auth.Principal, topics []string) error {
	for _, name := range topics {
		if err := who.Check(auth.Describe, auth.Topic(name)); err != nil {
			return err
		}
	}
	return nil
}

func checkHeartbeatLimits(req consumer.HeartbeatRequest) error {
	switch {
	case !isMemberID(req.MemberID):
		return fmt.Errorf("%w: a member id is up to %d bytes of UTF-8 text", ErrOverLimit, maxMemberIDBytes)
	case max(len(req.InstanceID), len(req.RackID)) > maxNameBytes, req.Pattern != nil && len(*req.Pattern) > maxNameBytes:
		return fmt.Errorf("%w: an instance id, a rack or a pattern is up to %d bytes", ErrOverLimit, maxNameBytes)
	}
	return nil
}

func isMemberID(id classic.MemberID) bool { return len(id) <= maxMemberIDBytes && isText(string(id)) }

// consumerGroup adapts a [consumer.Group], and looks up the topics that it needs.
type consumerGroup struct {
	*consumer.Group
	topics *topicCache
}

func newConsumerGroup(machine *consumer.Group, b Broker, id string) *consumerGroup {
	return &consumerGroup{Group: machine, topics: &topicCache{broker: b, groupID: id, subscriptions: machine.Subscriptions}}
}

func (g *consumerGroup) serveConsumerHeartbeat(t *turn, who auth.Principal, req consumer.HeartbeatRequest) (beat Beat, err error) {
	before := g.topics.freshness
	err = g.topics.refresh(t.now, who)
	if s, isNew := g.NewSubscription(req); err == nil && isNew {
		req.Topics, err = resolveTopics(t.broker, who, s)
	}
	if err == nil {
		err = t.reserve(g.HeartbeatGrowth(req))
	}
	if err == nil {
		req.SessionTimeout = g.topics.duration(config.SessionTimeoutMs)
		beat.HeartbeatResult, err = g.Heartbeat(t.now, req)
	}
	if err != nil {
		g.topics.invalidateIfChanged(before) // the caller might not be a member
		return Beat{}, err
	}
	if req.Epoch >= consumer.JoinEpoch {
		beat.Interval = g.topics.duration(config.HeartbeatIntervalMs)
	}
	downgradeIfDue(t, g)
	return beat, nil
}

func (g *consumerGroup) serveJoin(t *turn, who auth.Principal, asked classic.JoinRequest, pending *Pending[classic.JoinResult]) {
	if g.Vacant() {
		downgradeByJoin(t, who, asked, pending)
		return
	}
	result := classic.JoinResult{MemberID: asked.MemberID}
	req, err := g.prepareJoin(t, who, asked)
	if err == nil {
		result, err = g.Classic.Join(t.now, req, classic.MemberID(newNonce()))
		downgradeIfDue(t, g)
	}
	pending.resolveWhenSaved(t, result, err)
}

// prepareJoin checks a JoinGroup request, looks up its topics and reserves its memory.
func (g *consumerGroup) prepareJoin(t *turn, who auth.Principal, asked classic.JoinRequest) (consumer.JoinRequest, error) {
	if !isMemberID(asked.MemberID) {
		return consumer.JoinRequest{}, classic.ErrUnknownMember
	}
	req, err := g.Classic.ReadJoin(asked)
	err = cmp.Or(err, checkTopicAccess(who, req.Subscription.Names))
	if err == nil {
		err = g.topics.refresh(t.now, who)
	}
	if err == nil && !g.Subscriptions.Has(req.Subscription) {
		req.Topics, err = resolveTopics(t.broker, who, req.Subscription)
	}
	if err != nil {
		return req, err
	}
	return req, t.reserve(g.JoinGrowth(req))
}

func (g *consumerGroup) serveSync(t *turn, req classic.SyncRequest, pending *Pending[classic.SyncResult]) {
	result, err := g.Classic.Sync(t.now, req)
	pending.resolveWhenSaved(t, result, err)
}

func (g *consumerGroup) serveHeartbeat(now time.Time, member classic.Identity, generation int32) error {
	return g.Classic.Heartbeat(now, member, generation)
}

func (g *consumerGroup) serveLeave(t *turn, who auth.Principal, members []classic.Identity) []error {
	_ = g.topics.refreshForOutsider(t.now, who) // if this fails, the only cost is one more epoch later
	errs := g.Classic.Leave(members)
	downgradeIfDue(t, g)
	return errs
}

func (g *consumerGroup) summarize(id string) Summary {
	return Summary{ID: id, Type: Consumer, State: string(g.State()), ProtocolType: consumer.ProtocolType}
}

func (g *consumerGroup) snapshot() Snapshot   { return Snapshot{Type: Consumer, Consumer: g.Describe()} }
func (g *consumerGroup) failParked(error) int { return 0 }

func (g *consumerGroup) expire(t *turn) {
	g.Expire(t.now)
	downgradeIfDue(t, g)
}

func (g *consumerGroup) flush(t *turn) []slog.Attr {
	t.change.Update, t.deadline = g.Flush()
	if u := t.change.Update; u != nil && (u.State == consumer.Stable || u.State == consumer.Empty) {
		return []slog.Attr{slog.Any("state", u.State), slog.Any("epoch", u.Epoch)}
	}
	return nil
}

func (g *consumerGroup) checkCommit(_ time.Time, commit Commit) error {
	partitions := make([]consumer.Partition, 0, len(commit.Offsets))
	for _, o := range commit.Offsets {
		if len(o.Metadata) <= MaxMetadataBytes {
			partitions = append(partitions, consumer.Partition{TopicID: o.TopicID, Index: o.Partition})
		}
	}
	return g.AdmitCommit(commit.MemberID, commit.Generation, commit.KnowsEpochs, partitions)
}

func (g *consumerGroup) subscribed(t *turn, who auth.Principal) (func(topic string) bool, error) {
	err := g.topics.refreshForOutsider(t.now, who)
	return g.Subscriptions.Subscribed(), err
}

// routeConsumerHeartbeat finds the group that is to serve a heartbeat. As on Kafka, a classic group is upgraded when a
// member of the consumer protocol joins it. It is downgraded again when all its members use the classic protocol.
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
		t.convert(next)
	}
	return beat, err
}

func upgradedMachine(t *turn, old *classicGroup, who auth.Principal) (*consumer.Group, error) {
	if old.State() == classic.Empty {
		return consumer.New(t.limits), nil
	}
	upgrade, err := consumer.ReadUpgrade(old.Describe())
	if err := cmp.Or(err, checkTopicAccess(who, upgrade.Subscription.Names)); err != nil {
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
		snapshot := cmp.Or(t.change.Snapshot, &classic.Snapshot{State: classic.Empty})
		t.convert(next)
		t.change.Snapshot = snapshot
	}
}

// downgradeIfDue must follow every step that can leave a consumer group with only classic members.
func downgradeIfDue(t *turn, old *consumerGroup) {
	if snapshot, due := old.Downgrade(); due {
		t.convert(newClassicGroup(classic.Restore(t.limits, snapshot, t.now)))
		t.change.Snapshot = &snapshot
		t.members.expire(t)
	}
}
