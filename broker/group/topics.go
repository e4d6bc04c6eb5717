package group

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/group/consumer"
	"github.com/pico/pico/broker/topic"
)

// A consumer group looks its topics up again whenever any topic has changed, which
// on a busy node is all the time. So one with a pattern, or more than fewNames, then
// waits for refreshInterval.
const (
	fewNames        = 100
	refreshInterval = time.Second
	// manyNames is how many cost less to find by a search than one by one.
	manyNames = 2000
)

// freshness is how current a consumer group's topics are. Zero is that it has none yet.
type freshness struct {
	known   bool
	changes int64     // the broker's count, from before they were looked up
	until   time.Time // they will do until then, whatever changes
}

// refresh brings g's topics and configs up to date. It fails only if g has none to go on with.
func (c *Coordinator) refresh(t *turn, who auth.Principal, g *consumer.Group) error {
	was, changes := t.topics, c.broker.Changes()
	if was.known && (was.changes == changes || t.now.Before(was.until)) {
		return nil
	}
	t.topics = freshness{known: true, changes: changes}
	err := c.lookUp(t, who, g)
	if err != nil {
		t.topics, t.topics.until = was, time.Now().Add(refreshInterval)
	}
	if was.known {
		return nil
	}
	return err
}

// refreshFor is refresh for a caller that need not be a member.
func (c *Coordinator) refreshFor(t *turn, who auth.Principal) error {
	defer t.distrustTopicsSince(t.topics)
	return c.refresh(t, who, t.consumer)
}

// distrustTopicsSince follows a caller that may see other topics than the members do. If it has
// looked them up, the next heartbeat looks again.
func (t *turn) distrustTopicsSince(was freshness) {
	if t.topics != was {
		t.topics.changes, t.topics.until = -1, time.Time{}
	}
}

func (c *Coordinator) lookUp(t *turn, who auth.Principal, g *consumer.Group) error {
	ctx, cancel := context.WithTimeout(context.Background(), storeTimeout)
	defer cancel()
	configs, err := c.broker.GroupConfigs(ctx, t.id)
	if err != nil {
		return publicError(err)
	}
	t.configs = configs
	names, patterned := 0, false
	for _, s := range g.Subscriptions() {
		topics, err := c.topicsOf(who, s)
		if err != nil {
			return err
		}
		g.SetTopics(s, topics)
		names, patterned = names+len(s.Names), patterned || s.Pattern != ""
	}
	if patterned || names > fewNames {
		t.topics.until = time.Now().Add(refreshInterval)
	}
	return nil
}

// topicsOf looks up what a subscription comes to. A pattern matches only what who may describe.
func (c *Coordinator) topicsOf(who auth.Principal, s consumer.Subscription) ([]consumer.Topic, error) {
	ctx, cancel := context.WithTimeout(context.Background(), storeTimeout)
	defer cancel()
	topics, err := c.namedTopics(ctx, s.Names)
	if err != nil || s.Pattern == "" {
		return topics, publicError(err)
	}
	matches, err := consumer.Matcher(s.Pattern)
	if err != nil {
		return nil, err
	}
	matching, err := c.search(ctx, "pattern "+s.Pattern, matches)
	return append(topics, slices.DeleteFunc(matching, func(t consumer.Topic) bool {
		return among(s.Names, t.Name) || !who.May(auth.Describe, auth.Topic(t.Name))
	})...), publicError(err)
}

func (c *Coordinator) namedTopics(ctx context.Context, names []string) (topics []consumer.Topic, _ error) {
	if len(names) > manyNames {
		key := fmt.Sprintf("names %x", sha256.Sum256(fmt.Appendf(nil, "%q", names)))
		return c.search(ctx, key, func(name string) bool { return among(names, name) })
	}
	for _, name := range names {
		if topic.CheckKafkaName(name) != nil {
			continue
		}
		switch found, err := c.broker.Topic(ctx, auth.Trusted(), auth.Describe, name); {
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case err == nil:
			topics = append(topics, consumer.Topic{ID: found.ID, Name: found.Name, Partitions: int32(found.Partitions)})
		case !errors.Is(err, broker.ErrNoTopic):
			return nil, err
		}
	}
	return topics, nil
}

func (c *Coordinator) search(ctx context.Context, key string, matches func(name string) bool) ([]consumer.Topic, error) {
	found, err := c.broker.MatchingTopics(ctx, key, matches)
	topics := make([]consumer.Topic, len(found))
	for i, m := range found {
		topics[i] = consumer.Topic{ID: m.ID, Name: m.Name, Partitions: m.Partitions}
	}
	return topics, err
}

func among(sorted []string, name string) bool {
	_, found := slices.BinarySearch(sorted, name)
	return found
}
