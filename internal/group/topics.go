package group

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/pico/pico/internal/auth"
	"github.com/pico/pico/internal/broker"
	"github.com/pico/pico/internal/group/consumer"
	"github.com/pico/pico/internal/topic"
)

// A consumer group looks its topics up again whenever any topic has changed, which
// on a busy node is all the time. So one with a pattern, or more than fewNames, then
// waits for refreshInterval, and the list of all topics is read about as often.
const (
	fewNames        = 100
	refreshInterval = time.Second
	listingBurst    = 10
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
		topics, err := c.topicsOf(t, who, s)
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
func (c *Coordinator) topicsOf(t *turn, who auth.Principal, s consumer.Subscription) (topics []consumer.Topic, _ error) {
	ctx, cancel := context.WithTimeout(context.Background(), storeTimeout)
	defer cancel()
	for _, name := range s.Names {
		if topic.CheckKafkaName(name) != nil {
			continue
		}
		switch found, err := c.broker.Topic(ctx, auth.Trusted(), auth.Describe, name); {
		case ctx.Err() != nil:
			return nil, publicError(ctx.Err())
		case err == nil:
			topics = append(topics, topicForGroups(found))
		case !errors.Is(err, broker.ErrNoTopic):
			return nil, publicError(err)
		}
	}
	if s.Pattern == "" {
		return topics, nil
	}
	matches, err := consumer.Matcher(s.Pattern)
	if err != nil {
		return nil, err
	}
	all, changes, err := c.allTopics.get(ctx, c.broker)
	if err != nil {
		return nil, publicError(err)
	}
	t.topics.changes = min(t.topics.changes, changes)
	for _, each := range all {
		if ctx.Err() != nil {
			return nil, publicError(ctx.Err())
		}
		if _, named := slices.BinarySearch(s.Names, each.Name); !named && matches(each.Name) && who.May(auth.Describe, auth.Topic(each.Name)) {
			topics = append(topics, each)
		}
	}
	return topics, nil
}

func topicForGroups(t *broker.Topic) consumer.Topic {
	return consumer.Topic{ID: t.ID, Name: t.Name, Partitions: int32(t.Partitions)}
}

// topicList is the list of all topics, which the groups that have patterns share.
type topicList struct {
	mutex   sync.Mutex
	limiter *rate.Limiter // nil until the first reading
	changes int64
	topics  []consumer.Topic
}

// get also returns the broker's count of changes from before the list was read.
func (l *topicList) get(ctx context.Context, b Broker) ([]consumer.Topic, int64, error) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	changes := b.Changes()
	if l.limiter != nil && (l.changes == changes || !l.limiter.Allow()) {
		return l.topics, l.changes, nil
	}
	all, err := b.KafkaTopics(ctx, auth.Trusted())
	if err != nil {
		return nil, 0, err
	}
	if l.limiter == nil {
		l.limiter = rate.NewLimiter(rate.Every(refreshInterval), listingBurst)
	}
	l.changes, l.topics = changes, make([]consumer.Topic, len(all))
	for i, t := range all {
		l.topics[i] = topicForGroups(t)
	}
	return l.topics, changes, nil
}
