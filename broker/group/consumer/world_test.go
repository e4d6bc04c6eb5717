package consumer

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker/group/classic"
	"github.com/pico/pico/broker/topic"
)

const (
	testSession   = 45 * time.Second
	testRebalance = time.Minute
)

// world stands in for the coordinator: it has the clock, the topics and the store.
type world struct {
	*Group
	now, wake time.Time
	known     map[string]Topic
	topicIDs  byte
	header    Header
	stored    map[classic.MemberID]Member
}

func newWorld() *world {
	g := New(classic.Config{MaxMembers: 6, MinSessionTimeout: time.Second, MaxSessionTimeout: time.Hour})
	return &world{Group: g, now: time.Unix(0, 0), known: map[string]Topic{}, header: g.rebalancer.header(), stored: map[classic.MemberID]Member{}}
}

// setTopic creates or grows a topic, or with no partitions deletes it.
func (w *world) setTopic(name string, partitions int32) {
	t, exists := w.known[name]
	if !exists {
		w.topicIDs++
		t = Topic{ID: topic.ID{w.topicIDs}, Name: name}
	}
	t.Partitions = max(t.Partitions, partitions)
	w.known[name] = t
	if partitions == 0 {
		delete(w.known, name)
	}
	w.refresh()
}

func (w *world) refresh() {
	for _, s := range w.Subscriptions.All() {
		w.Subscriptions.SetTopics(s, w.topicsOf(s))
	}
}

func (w *world) topicsOf(s Subscription) (topics []Topic) {
	matches, _ := Matcher(s.Pattern)
	for name, t := range w.known {
		if slices.Contains(s.Names, name) || matches(name) {
			topics = append(topics, t)
		}
	}
	return topics
}

func (w *world) save() *Update {
	update, wake := w.Flush()
	w.wake = wake
	if update != nil {
		w.header = update.Header
		for _, id := range update.Removed {
			delete(w.stored, id)
		}
		for _, m := range update.Changed {
			w.stored[m.ID] = m
		}
	}
	return update
}

func (w *world) snapshot() Snapshot {
	return Snapshot{w.header, slices.SortedFunc(maps.Values(w.stored), func(a, b Member) int { return cmp.Compare(a.ID, b.ID) })}
}

func (w *world) restart() {
	w.Group = Restore(w.Classic.config, w.snapshot(), w.now)
	w.Expire(w.now)
	w.refresh()
}

// advance calls Expire only when the group has asked for it.
func (w *world) advance(by time.Duration) {
	end := w.now.Add(by)
	for wake := w.wake; !wake.IsZero() && !wake.After(end); wake = w.members.wake {
		w.now = wake
		w.Expire(wake)
	}
	w.now = end
}

// client is what a consumer of either protocol remembers.
type client struct {
	classic.Identity
	Subscription
	assignor Assignor
	epoch    int32
	owned    Assignment
	unsynced bool // it has joined by the classic protocol, and has no assignment yet
}

// request has every field.
func (c *client) request() HeartbeatRequest {
	return HeartbeatRequest{
		Identity: c.Identity, Epoch: c.epoch, SessionTimeout: testSession, RebalanceTimeout: new(testRebalance),
		Assignor: c.assignor, Names: append([]string{}, c.Names...), Pattern: new(c.Pattern), Owned: new(c.owned),
	}
}

func (c *client) apply(result HeartbeatResult) {
	c.epoch = max(result.Epoch, JoinEpoch)
	if c.epoch == JoinEpoch {
		c.owned = nil
	} else if result.Assigned != nil {
		c.owned = *result.Assigned
	}
}

func (w *world) heartbeat(req HeartbeatRequest) (HeartbeatResult, error) {
	if s, unknown := w.NewSubscription(req); unknown {
		req.Topics = w.topicsOf(s)
	}
	return w.Heartbeat(w.now, req)
}

func (c *client) protocols() []classic.Protocol {
	metadata := kmsg.ConsumerMemberMetadata{Version: 1, Topics: c.Names}
	for partitions := range c.owned.ByTopic {
		metadata.OwnedPartitions = append(metadata.OwnedPartitions,
			kmsg.ConsumerMemberMetadataOwnedPartition{Topic: partitions[0].Topic, Partitions: partitions.Indexes()})
	}
	return []classic.Protocol{{Name: "cooperative-sticky", Metadata: metadata.AppendTo(nil)}}
}

func (w *world) join(c *client) error {
	req, err := w.Classic.ReadJoin(classic.JoinRequest{
		Identity: c.Identity, SessionTimeout: testSession, RebalanceTimeout: testRebalance,
		ProtocolType: ProtocolType, Protocols: c.protocols(),
	})
	if err != nil {
		return err
	}
	req.Topics = w.topicsOf(req.Subscription)
	result, err := w.Classic.Join(w.now, req, "unused")
	c.epoch, c.unsynced = result.Generation, true
	return err
}

// sync takes from the answer the names of the partitions, and from the group their ids.
func (w *world) sync(c *client) error {
	result, err := w.Classic.Sync(w.now, classic.SyncRequest{Identity: c.Identity, Generation: c.epoch})
	if err == nil {
		c.unsynced = false
		told, _ := readAssignment(result.Assignment)
		c.owned, _ = w.members.ByID[c.MemberID].Holdings().split(func(p Partition) bool { return told[namedPartition{p.Topic, p.Index}] })
	}
	return err
}
