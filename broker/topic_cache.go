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
// Invariant: once a change to a topic has been reported to its caller, no node returns the topic as it was before.
//
// The node that makes a change evicts the topic after the commit, and then waits until the other nodes have read
// the [Change] and evicted the topic too. An eviction also discards any load that is in flight, because the load
// may have read the old row. Missing topics are not cached, so a new topic needs no such wait.
type topicCache struct {
	catalog topicCatalog
	byName  *otter.Cache[string, *Topic]
	byID    *otter.Cache[topic.ID, *Topic]
	// The loaders are made once, as making one would allocate on every look-up.
	loadByName otter.LoaderFunc[string, *Topic]
	loadByID   otter.LoaderFunc[topic.ID, *Topic]
	// idByStream is never invalidated, because a stream never changes its topic.
	idByStream *otter.Cache[core.StreamID, topic.ID]
	// evictions rises before a topic is evicted, and changes rises after.
	evictions atomic.Int64
	changes   *atomic.Int64
}

func newTopicCache(catalog topicCatalog, changes *atomic.Int64) *topicCache {
	return &topicCache{
		catalog: catalog, byName: newTopicsBy[string](), byID: newTopicsBy[topic.ID](), changes: changes,
		loadByName: catalog.TopicByName, loadByID: catalog.TopicByID,
		idByStream: otter.Must(&otter.Options[core.StreamID, topic.ID]{MaximumSize: cachedStreams}),
	}
}

func newTopicsBy[K comparable]() *otter.Cache[K, *Topic] {
	return otter.Must(&otter.Options[K, *Topic]{
		MaximumWeight: topicCacheBytes,
		Weigher: func(_ K, t *Topic) uint32 {
			return uint32(400 + len(t.Name) + len(t.Path) + 8*len(t.Streams) + 100*len(t.Configs))
		},
	})
}

// getOrLoad shares one load among concurrent callers, so no single caller may cancel the load.
func getOrLoad[K comparable](ctx context.Context, cache *otter.Cache[K, *Topic], key K, load otter.LoaderFunc[K, *Topic]) (*Topic, error) {
	if t, ok := cache.GetIfPresent(key); ok {
		return t, nil
	}
	t, err := cache.Get(context.WithoutCancel(ctx), key, load)
	return t, catalogError(err)
}

func (c *topicCache) getByName(ctx context.Context, name string) (*Topic, error) {
	return getOrLoad(ctx, c.byName, name, c.loadByName)
}

func (c *topicCache) getByID(ctx context.Context, id topic.ID) (*Topic, error) {
	return getOrLoad(ctx, c.byID, id, c.loadByID)
}

func (c *topicCache) getByStream(ctx context.Context, stream core.StreamID) (*Topic, error) {
	if id, known := c.idByStream.GetIfPresent(stream); known {
		return c.getByID(ctx, id)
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
