package broker

import (
	"context"
	"sync/atomic"

	"github.com/maypok86/otter/v2"

	"github.com/pico/pico/broker/topic"
	"github.com/pico/pico/engine/core"
)

const (
	topicCacheBytes = 8 << 20
	cachedStreams   = 100_000
)

// topicCache saves a trip to the database on each look-up of a topic.
//
// Invariant: once a change to a topic has been reported to its caller, no running node returns the old topic.
//
// The node that makes a change evicts the topic after the commit, and then waits until the other nodes have read
// the [Change] and evicted the topic too. An eviction also discards any load that is in flight, because the load
// may have read the old row. Missing topics are not cached, so a new topic needs no such wait.
type topicCache struct {
	catalog topicCatalog
	byName  topicsBy[string]
	byID    topicsBy[topic.ID]
	// idByStream is never invalidated, because a stream never changes its topic.
	idByStream *otter.Cache[core.StreamID, topic.ID]
	// evictions rises before a topic is evicted, and changes rises after.
	evictions atomic.Int64
	changes   *atomic.Int64
}

func newTopicCache(catalog topicCatalog, changes *atomic.Int64) *topicCache {
	return &topicCache{
		catalog: catalog, byName: newTopicsBy(catalog.TopicByName), byID: newTopicsBy(catalog.TopicByID), changes: changes,
		idByStream: otter.Must(&otter.Options[core.StreamID, topic.ID]{MaximumSize: cachedStreams}),
	}
}

// topicsBy caches topics under one kind of key.
type topicsBy[K comparable] struct {
	*otter.Cache[K, *Topic]
	load otter.LoaderFunc[K, *Topic]
}

func newTopicsBy[K comparable](load func(context.Context, K) (*Topic, error)) topicsBy[K] {
	weigh := func(_ K, t *Topic) uint32 {
		return uint32(400 + len(t.Name) + len(t.Path) + 8*len(t.Streams) + 16*len(t.FormerCounts) + 100*len(t.Configs))
	}
	return topicsBy[K]{otter.Must(&otter.Options[K, *Topic]{MaximumWeight: topicCacheBytes, Weigher: weigh}), load}
}

// getOrLoad shares one load among concurrent callers, so no single caller may cancel the load.
func (c topicsBy[K]) getOrLoad(ctx context.Context, key K) (*Topic, error) {
	if t, ok := c.GetIfPresent(key); ok {
		return t, nil
	}
	t, err := c.Get(context.WithoutCancel(ctx), key, c.load)
	return t, catalogError(err)
}

func (c *topicCache) getByStream(ctx context.Context, stream core.StreamID) (*Topic, error) {
	if id, known := c.idByStream.GetIfPresent(stream); known {
		return c.byID.getOrLoad(ctx, id)
	}
	t, err := c.catalog.TopicOfStream(ctx, stream)
	if err != nil {
		return nil, catalogError(err)
	}
	for _, sibling := range t.Streams {
		c.idByStream.Set(sibling, t.ID)
	}
	return t, nil
}

func (c *topicCache) create(ctx context.Context, id topic.ID, spec topic.Spec) (*Topic, error) {
	defer c.changes.Add(1)
	evictions := c.evictions.Load()
	t, err := c.catalog.CreateTopic(ctx, id, spec)
	// A load that began before the commit must not answer a caller that arrives after the commit.
	c.byName.Invalidate(spec.Name)
	if err == nil {
		// If any topic has been evicted meanwhile, it may have been this one, so t may be stale.
		c.byName.ComputeIfAbsent(t.Name, func() (_ *Topic, cancel bool) { return t, c.evictions.Load() != evictions })
	}
	return t, catalogError(err)
}

func (c *topicCache) evict(id topic.ID, name string) {
	c.evictions.Add(1)
	c.byName.Invalidate(name)
	c.byID.Invalidate(id)
	c.changes.Add(1)
}

func (c *topicCache) clear() {
	c.byName.InvalidateAll()
	c.byID.InvalidateAll()
}
