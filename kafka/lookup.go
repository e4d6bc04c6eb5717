package kafka

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/topic"
)

// storePatience is how long a read waits for the store or the catalog before
// its client is told to try again. It is well inside every client's own timeout.
const storePatience = 5 * time.Second

// A request with very many entries gets more time, or it could fail however often it was sent.
const (
	patiencePerThousand = 500 * time.Millisecond
	maxExtraPatience    = 2 * time.Minute
)

type extraPatienceKey struct{}

// allowTimeFor tells [patience] how many entries the request of a reply has.
func allowTimeFor(entries int, answer reply) reply {
	extra := min(time.Duration(entries/1000)*patiencePerThousand, maxExtraPatience)
	if extra == 0 {
		return answer
	}
	return func(ctx context.Context) kmsg.Response {
		return answer(context.WithValue(ctx, extraPatienceKey{}, extra))
	}
}

// patience is storePatience for a whole request, given its reply's context.
func patience(ctx context.Context) time.Duration {
	extra, _ := ctx.Value(extraPatienceKey{}).(time.Duration)
	return storePatience + extra
}

// noEpoch is the leader epoch of a client that does not know one.
const noEpoch = -1

var (
	errUnknownTopicID     = &refusal{kerr.UnknownTopicID, "no topic has this id"}
	errFencedLeaderEpoch  = &refusal{kerr.FencedLeaderEpoch, "the partition has a newer leader epoch"}
	errUnknownLeaderEpoch = &refusal{kerr.UnknownLeaderEpoch, "the partition has an older leader epoch"}
)

// topicRef is how a request names a topic: newer versions do so by id.
type topicRef struct {
	name string
	id   topic.ID
	byID bool
}

type topicPartition struct {
	topic     string
	partition int32
}

// foundTopic is a topic, or the error for each of its partitions.
type foundTopic struct {
	*broker.Topic
	err error
}

// findTopic finds one for an operation of the client's, unless Kafka cannot spell its name.
func (c *conn) findTopic(ctx context.Context, operation auth.Operation, ref topicRef) foundTopic {
	return c.findTopicAs(ctx, c.principal, operation, ref)
}

// findValidTopic is findTopic for the APIs that have an error for such a name.
func (c *conn) findValidTopic(ctx context.Context, operation auth.Operation, name string) foundTopic {
	t := c.findTopic(ctx, operation, topicRef{name: name})
	if errors.Is(t.err, broker.ErrNoTopic) {
		t.err = cmp.Or(topic.CheckKafkaName(name), t.err)
	}
	return t
}

func (c *conn) findTopicAs(ctx context.Context, who auth.Principal, operation auth.Operation, ref topicRef) foundTopic {
	if !ref.byID {
		if topic.CheckKafkaName(ref.name) != nil {
			return foundTopic{err: cmp.Or(who.Check(operation, auth.Topic(ref.name)), broker.ErrNoTopic)}
		}
		t, err := c.broker.Topics().Find(ctx, who, operation, ref.name)
		return foundTopic{t, err}
	}
	t, err := c.broker.Topics().FindByID(ctx, who, operation, ref.id)
	if errors.Is(err, broker.ErrNoTopic) || err == nil && topic.CheckKafkaName(t.Name) != nil {
		return foundTopic{err: errUnknownTopicID}
	}
	return foundTopic{t, err}
}

func (c *conn) partition(t foundTopic, index int32) (broker.Partition, error) {
	if t.err != nil {
		return broker.Partition{}, t.err
	}
	return c.broker.Partition(c.principal, t.Topic, index)
}

// ledPartition opens a partition that this node leads, in the epoch that the
// client believes, and returns that epoch.
func (c *conn) ledPartition(t foundTopic, index, believedEpoch int32) (broker.Partition, int32, error) {
	p, err := c.partition(t, index)
	if err != nil {
		return p, noEpoch, err
	}
	epoch, err := p.LeaderEpoch()
	switch {
	case err != nil:
		return p, noEpoch, err
	case believedEpoch == noEpoch || believedEpoch == epoch:
		return p, epoch, nil
	case believedEpoch < epoch:
		return p, noEpoch, errFencedLeaderEpoch
	default:
		return p, noEpoch, errUnknownLeaderEpoch
	}
}

// operationsOn has a bit for each thing that the client may do to a resource.
func (c *conn) operationsOn(r auth.Resource) (bits int32) {
	if r == auth.Cluster() && !c.principal.May(auth.Describe, r) {
		return 0
	}
	for _, operation := range r.Kind.Operations() {
		if c.principal.May(operation, r) {
			bits |= 1 << operation
		}
	}
	return bits
}

func milliseconds(n int32) time.Duration { return time.Duration(n) * time.Millisecond }

// joinRepeats lists each topic of a response once, and none that has no partition.
func joinRepeats[T, P any, K comparable](topics []T, parts func(*T) (K, *[]P)) []T {
	joined, places := topics[:0], map[K]int{}
	for i := range topics {
		key, partitions := parts(&topics[i])
		if place, seen := places[key]; seen {
			_, earlier := parts(&joined[place])
			*earlier = append(*earlier, *partitions...)
		} else if len(*partitions) > 0 {
			*partitions = slices.Clip(*partitions)
			places[key], joined = len(joined), append(joined, topics[i])
		}
	}
	return joined
}

// allTopics may take longer than one read of the catalog, as a large cluster's list takes many.
func (c *conn) allTopics(who auth.Principal) ([]*broker.Topic, error) {
	ctx, cancel := context.WithTimeout(c.open, defaultRequestTimeout)
	defer cancel()
	return c.broker.Listings().ForKafka(ctx, who)
}

func (c *conn) topicNames(who auth.Principal) (names []string, _ error) {
	topics, err := c.allTopics(who)
	for _, t := range topics {
		names = append(names, t.Name)
	}
	return names, err
}

// preloadTopics is [broker.Broker.PreloadTopics] for the topics of a request.
func preloadTopics[T any](ctx context.Context, c *conn, asked []T, nameOf func(T) string) context.Context {
	names := make([]string, len(asked))
	for i, each := range asked {
		names[i] = nameOf(each)
	}
	return c.broker.Topics().Preload(ctx, names)
}
