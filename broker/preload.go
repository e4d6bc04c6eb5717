package broker

import (
	"context"
	"slices"

	"github.com/pico/pico/broker/topic"
)

// fewestPreloaded is about how many topics one request can name before it would empty the cache of others.
const fewestPreloaded = 2000

type preloadedKey struct{}

// Preload reads a great many topics with a few calls to the catalog, for a request that is about
// to look them all up by name. Look-ups with the returned context find those topics as they are now.
// Whatever fails is met by those look-ups.
func (b *Topics) Preload(ctx context.Context, names []string) context.Context {
	if len(names) < fewestPreloaded {
		return ctx
	}
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	names = slices.DeleteFunc(names, func(name string) bool { return topic.CheckKafkaName(name) != nil })
	preloaded := map[string]*Topic{}
	for chunk := range slices.Chunk(names, namesPerPage) {
		topics, err := b.config.Catalog.TopicsByName(ctx, chunk)
		if err != nil {
			break
		}
		for _, t := range topics {
			if t.Expiry.Kind == topic.Never { // the look-up of any other must check its deadline
				preloaded[t.Name] = t
			}
		}
	}
	return context.WithValue(ctx, preloadedKey{}, preloaded)
}

// preloadedTopic returns nil if the context does not have the topic.
func preloadedTopic(ctx context.Context, name string) *Topic {
	preloaded, _ := ctx.Value(preloadedKey{}).(map[string]*Topic)
	return preloaded[name]
}
