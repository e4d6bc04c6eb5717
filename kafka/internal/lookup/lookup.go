// Package lookup finds the topics and partitions that a request names, the nodes that lead them, and the rights and
// config sources that responses show. The handler packages share it. It changes nothing in the broker.
package lookup

import (
	"cmp"
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/topic"
	"github.com/pico/pico/kafka/internal/codes"
	"github.com/pico/pico/kafka/internal/wire"
)

// Values that several APIs share.
const (
	// NoEpoch is the leader epoch of a client that does not know one.
	NoEpoch = -1
	// LatestOffset stands for a partition's end.
	LatestOffset = -1
)

// ErrUnknownTopicID is for a topic that is named by an id that no topic has.
var ErrUnknownTopicID = codes.New(kerr.UnknownTopicID, "no topic has this id")

var (
	errFencedLeaderEpoch  = codes.New(kerr.FencedLeaderEpoch, "the partition has a newer leader epoch")
	errUnknownLeaderEpoch = codes.New(kerr.UnknownLeaderEpoch, "the partition has an older leader epoch")
)

// Ref is how a request names a topic. Newer versions do so by id.
type Ref struct {
	Name string
	ID   topic.ID
	ByID bool
}

// TopicPartition is a map key for a partition that a request names.
type TopicPartition struct {
	Topic     string
	Partition int32
}

// Topic is a topic that was found, or else the error to report for each of its partitions.
type Topic struct {
	*broker.Topic
	Err error

	broker *broker.Broker
	who    auth.Principal
}

// Find finds a topic on which who may do an operation. A topic whose name is not valid in Kafka is not found.
func Find(ctx context.Context, b *broker.Broker, who auth.Principal, operation auth.Operation, ref Ref) Topic {
	var t *broker.Topic
	var err error
	switch {
	case ref.ByID:
		t, err = b.Topics().FindByID(ctx, who, operation, ref.ID)
		if errors.Is(err, broker.ErrNoTopic) || err == nil && topic.CheckKafkaName(t.Name) != nil {
			err = ErrUnknownTopicID
		}
	case topic.CheckKafkaName(ref.Name) != nil:
		err = cmp.Or(who.Check(operation, auth.Topic(ref.Name)), broker.ErrNoTopic)
	default:
		t, err = b.Topics().Find(ctx, who, operation, ref.Name)
	}
	if err != nil {
		return Topic{Err: err}
	}
	return Topic{Topic: t, broker: b, who: who}
}

// FindUnless is [Find], unless the request has already been refused. Then each partition reports that refusal.
func FindUnless(ctx context.Context, refused error, b *broker.Broker, who auth.Principal, operation auth.Operation, ref Ref) Topic {
	if refused != nil {
		return Topic{Err: refused}
	}
	return Find(ctx, b, who, operation, ref)
}

// Named is [Find] by name.
func Named(ctx context.Context, b *broker.Broker, who auth.Principal, operation auth.Operation, name string) Topic {
	return Find(ctx, b, who, operation, Ref{Name: name})
}

// Valid is [Named] for the APIs that have an error code for an invalid name.
func Valid(ctx context.Context, b *broker.Broker, who auth.Principal, operation auth.Operation, name string) Topic {
	t := Named(ctx, b, who, operation, name)
	if errors.Is(t.Err, broker.ErrNoTopic) {
		t.Err = cmp.Or(topic.CheckKafkaName(name), t.Err)
	}
	return t
}

// Partition opens a partition with the rights of the principal that found the topic, or returns the topic's error.
func (t Topic) Partition(index int32) (broker.Partition, error) {
	if t.Err != nil {
		return broker.Partition{}, t.Err
	}
	return t.broker.Partition(t.who, t.Topic, index)
}

// LedPartition opens a partition that this node leads, checks the client's leader epoch, and returns the current one.
func (t Topic) LedPartition(index, clientEpoch int32) (broker.Partition, int32, error) {
	p, err := t.Partition(index)
	if err != nil {
		return p, NoEpoch, err
	}
	epoch, err := p.LeaderEpoch()
	switch {
	case err != nil:
		return p, NoEpoch, err
	case clientEpoch == NoEpoch || clientEpoch == epoch:
		return p, epoch, nil
	case clientEpoch < epoch:
		return p, NoEpoch, errFencedLeaderEpoch
	default:
		return p, NoEpoch, errUnknownLeaderEpoch
	}
}

// All lists the topics that who may see. It has its own, longer timeout, because a long list takes many database reads.
func All(c *wire.Call, b *broker.Broker, who auth.Principal) ([]*broker.Topic, error) {
	ctx, cancel := context.WithTimeout(c.Open(), wire.DefaultTimeout)
	defer cancel()
	return b.Listings().ForKafka(ctx, who)
}

// AllNames is [All] for a caller that needs only the names.
func AllNames(c *wire.Call, b *broker.Broker, who auth.Principal) ([]string, error) {
	topics, err := All(c, b, who)
	return wire.Convert(topics, func(t *broker.Topic) string { return t.Name }), err
}

// Preload is [broker.Topics.Preload] for the topics of a request.
func Preload[T any](ctx context.Context, b *broker.Broker, asked []T, nameOf func(T) string) context.Context {
	return b.Topics().Preload(ctx, wire.Convert(asked, nameOf))
}
