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
	"github.com/pico/pico/broker/config"
	"github.com/pico/pico/broker/group/consumer"
	"github.com/pico/pico/broker/topic"
)

const (
	// A group looks its topics up again whenever any topic has changed, which on a busy node is all the time. So a group
	// with a pattern, or with more than fewNames names, does that at most once per refreshInterval.
	fewNames        = 100
	refreshInterval = time.Second
	// Above manyNames names, one search of all topics costs less than a look-up of each name.
	manyNames = 2000
)

// topicCache keeps the topics of one consumer group's subscriptions up to date, and the group's configs with them.
type topicCache struct {
	broker        Broker
	groupID       string
	subscriptions *consumer.Subscriptions
	configs       config.Values
	freshness
}

type freshness struct {
	loaded     bool      // a look-up has succeeded
	changes    int64     // [Broker.Changes] from just before that look-up
	validUntil time.Time // no look-up is made before then, whatever changes
}

// refresh looks the topics and configs up if they may be stale. It fails only if there are no older ones to use.
func (c *topicCache) refresh(now time.Time, who auth.Principal) error {
	changes := c.broker.Changes()
	if c.loaded && (c.changes == changes || now.Before(c.validUntil)) {
		return nil
	}
	costly, err := c.lookUp(who)
	if err == nil {
		c.freshness = freshness{loaded: true, changes: changes}
	}
	if err != nil || costly {
		c.validUntil = time.Now().Add(refreshInterval)
	}
	if c.loaded {
		return nil
	}
	return err
}

// refreshForOutsider is refresh for a caller that need not be a member.
func (c *topicCache) refreshForOutsider(now time.Time, who auth.Principal) error {
	defer c.invalidateIfChanged(c.freshness)
	return c.refresh(now, who)
}

// invalidateIfChanged makes the next heartbeat repeat a look-up that was made for a caller who is not a member. That
// caller may be allowed to see other topics than the members are.
func (c *topicCache) invalidateIfChanged(before freshness) {
	if c.freshness != before {
		c.changes, c.validUntil = -1, time.Time{}
	}
}

func (c *topicCache) lookUp(who auth.Principal) (costly bool, _ error) {
	ctx, cancel := context.WithTimeout(context.Background(), storeTimeout)
	defer cancel()
	configs, err := c.broker.GroupConfigs(ctx, c.groupID)
	if err != nil {
		return false, publicError(err)
	}
	c.configs = configs
	names := 0
	for _, s := range c.subscriptions.All() {
		topics, err := resolveTopics(c.broker, who, s)
		if err != nil {
			return false, err
		}
		c.subscriptions.SetTopics(s, topics)
		names += len(s.Names)
		costly = costly || s.Pattern != "" || names > fewNames
	}
	return costly, nil
}

// duration reads a group config that is in milliseconds.
func (c *topicCache) duration(name string) time.Duration {
	return time.Duration(config.OfGroup(c.configs).Int(name)) * time.Millisecond
}

// resolveTopics finds the topics of a subscription. A pattern matches only the topics that who may describe.
func resolveTopics(b Broker, who auth.Principal, s consumer.Subscription) ([]consumer.Topic, error) {
	ctx, cancel := context.WithTimeout(context.Background(), storeTimeout)
	defer cancel()
	topics, err := namedTopics(ctx, b, s.Names)
	if err != nil || s.Pattern == "" {
		return topics, publicError(err)
	}
	matches, err := consumer.Matcher(s.Pattern)
	if err != nil {
		return nil, err
	}
	matching, err := searchTopics(ctx, b, "pattern "+s.Pattern, matches)
	return append(topics, slices.DeleteFunc(matching, func(t consumer.Topic) bool {
		return among(s.Names, t.Name) || !who.May(auth.Describe, auth.Topic(t.Name))
	})...), publicError(err)
}

func namedTopics(ctx context.Context, b Broker, names []string) (topics []consumer.Topic, _ error) {
	if len(names) > manyNames {
		key := fmt.Sprintf("names %x", sha256.Sum256(fmt.Appendf(nil, "%q", names)))
		return searchTopics(ctx, b, key, func(name string) bool { return among(names, name) })
	}
	for _, name := range names {
		if topic.CheckKafkaName(name) != nil {
			continue
		}
		switch found, err := b.Topic(ctx, auth.Trusted(), auth.Describe, name); {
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

func searchTopics(ctx context.Context, b Broker, key string, matches func(name string) bool) ([]consumer.Topic, error) {
	found, err := b.MatchingTopics(ctx, key, matches)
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
