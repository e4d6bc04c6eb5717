package broker

import (
	"context"
	"math"
	"slices"
	"strings"

	"github.com/pico/pico/internal/auth"
	"github.com/pico/pico/internal/topic"
)

// MaxListedHTTPTopics is how many topics made over HTTP there can be before
// Kafka's list of all topics leaves them out. Each still answers by name.
const MaxListedHTTPTopics = 10_000

// ListTopics returns, in name order, up to limit topics whose names have the prefix and sort
// after another, and whether more follow. It skips Pico's own, and those that who may not describe.
func (b *Broker) ListTopics(ctx context.Context, who auth.Principal, prefix, after string, limit int) (listed []*Topic, more bool, _ error) {
	// The one named after, the internal one, and one to show that there are more.
	const spare = 3
	for pageLength := limit + spare; len(listed) <= limit; pageLength = max(pageLength, 1000) {
		from, found := who.FirstTopic(max(prefix, after))
		if !found || !strings.HasPrefix(from, prefix) {
			break
		}
		page, err := b.config.Catalog.TopicsFrom(ctx, from, pageLength)
		if err != nil {
			return nil, false, catalogError(err)
		}
		for _, t := range page {
			if t.Name != after && !t.Internal() && strings.HasPrefix(t.Name, prefix) && who.May(auth.Describe, auth.Topic(t.Name)) {
				listed = append(listed, t)
			}
		}
		if len(page) < pageLength {
			break
		}
		after = page[len(page)-1].Name
	}
	return listed[:min(limit, len(listed))], len(listed) > limit, nil
}

// KafkaTopics is what a Kafka client gets when it asks for all topics: of those that it may
// describe, the ones made through Kafka, and the ones made over HTTP that Kafka can spell, unless
// the cluster has more than [MaxListedHTTPTopics] of them.
func (b *Broker) KafkaTopics(ctx context.Context, who auth.Principal) ([]*Topic, error) {
	topics, err := b.config.Catalog.Topics(ctx, topic.OriginKafka, math.MaxInt32)
	if err != nil {
		return nil, catalogError(err)
	}
	others, err := b.config.Catalog.Topics(ctx, topic.OriginHTTP, MaxListedHTTPTopics+1)
	if err == nil && len(others) <= MaxListedHTTPTopics {
		topics = append(topics, slices.DeleteFunc(others, func(t *Topic) bool { return topic.CheckKafkaName(t.Name) != nil })...)
	}
	return slices.DeleteFunc(topics, func(t *Topic) bool { return !who.May(auth.Describe, auth.Topic(t.Name)) }), catalogError(err)
}
