// Package cache keeps recently read pieces of objects in memory, up to a size limit. It does no I/O of its own: the
// caller supplies the function that fetches each piece.
//
// Readers of the same piece share one fetch. The least recently used piece is evicted first, with one exception: a
// prefetched piece is protected for a few seconds, because its reader has not reached it yet and would only fetch it
// again. Protected pieces may fill at most half the cache.
package cache

import (
	"container/list"
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/pico/pico/engine/internal/object"
)

const (
	// maxFetches bounds the GETs in flight, and so the memory that they fill.
	maxFetches = 64
	// itemBytes is the memory overhead of one item.
	itemBytes = 300
	// prefetchProtection is how long a prefetched piece is safe from eviction, unless it is renewed.
	prefetchProtection = 5 * time.Second
)

// Key names a piece of an object. Objects never change, so no item goes stale.
type Key struct {
	Object   string
	Position int64
}

// Source says how to get a piece that is not cached.
type Source struct {
	Key  Key
	Size int64
	// Fetch runs in its own goroutine, once for all waiting readers. It must make its requests inside [Cache.WithFetchSlot].
	Fetch func(context.Context) ([]byte, error)
}

// Cache is safe for concurrent use.
type Cache struct {
	ctx          context.Context // fetches outlive the readers that start them
	cancel       context.CancelFunc
	capacity     int64
	slots        chan struct{}
	largeFetches *semaphore.Weighted
	fetches      sync.WaitGroup

	mu    sync.Mutex
	items map[Key]*Item
	// An item joins a list when its data arrives, newest first: protected if it was only prefetched, otherwise recency.
	recency, protected list.List
	// used is the bytes of all items. prefetched is the bytes of the items that no reader has asked for yet.
	used, prefetched int64
	hits, misses     int64
}

// Item is a piece that is cached or being fetched.
type Item struct {
	key        Key
	size       int64
	prefetched bool
	place      *list.Element
	arrival    time.Time

	done chan struct{}
	data []byte
	err  error
}

// New makes a cache of capacity bytes.
func New(capacity int64) *Cache {
	ctx, cancel := context.WithCancel(context.Background())
	return &Cache{
		ctx: ctx, cancel: cancel, capacity: capacity,
		slots: make(chan struct{}, maxFetches), largeFetches: semaphore.NewWeighted(capacity), items: map[Key]*Item{},
	}
}

// Close ends the fetches in flight, and waits for them.
func (c *Cache) Close() {
	c.mu.Lock()
	c.cancel()
	c.mu.Unlock()
	c.fetches.Wait()
}

// Get returns the item for s, starting its fetch if need be.
func (c *Cache) Get(s Source) *Item {
	c.mu.Lock()
	defer c.mu.Unlock()
	item := c.items[s.Key]
	if item == nil {
		return c.start(s)
	}
	c.hits++
	if item.place != nil {
		c.listOf(item).Remove(item.place)
		item.place = c.recency.PushFront(item)
	}
	c.unprotect(item)
	return item
}

// Stats returns the cache's size and counters. Every fetch counts as a miss, including a prefetch.
func (c *Cache) Stats() (bytes, hits, misses int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.used, c.hits, c.misses
}

func (c *Cache) listOf(item *Item) *list.List {
	if item.prefetched {
		return &c.protected
	}
	return &c.recency
}

// Has reports whether a piece is cached or being fetched.
func (c *Cache) Has(key Key) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.items[key] != nil
}

// Renew reports whether a piece is cached or being fetched, and postpones its eviction.
func (c *Cache) Renew(key Key) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	item := c.items[key]
	if item != nil && item.place != nil {
		item.arrival = time.Now()
		c.listOf(item).MoveToFront(item.place)
	}
	return item != nil
}

// Prefetch starts fetching pieces that may be needed soon. If prefetched pieces would then fill more than half the
// cache, it starts no fetch and returns false.
func (c *Cache) Prefetch(sources ...Source) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	sources = slices.DeleteFunc(sources, func(s Source) bool { return c.items[s.Key] != nil })
	c.evict()
	prefetched := c.prefetched
	for _, s := range sources {
		prefetched += s.Size
		if prefetched > c.capacity/2 {
			return false
		}
	}
	for _, s := range sources {
		item := c.start(s)
		item.prefetched = true
		c.prefetched += item.size
	}
	return true
}

func (c *Cache) start(s Source) *Item {
	c.misses++
	item := &Item{key: s.Key, size: s.Size + itemBytes, done: make(chan struct{}), err: c.ctx.Err()}
	if item.err != nil {
		close(item.done)
		return item
	}
	c.items[s.Key] = item
	c.used += item.size
	c.evict()
	c.fetches.Go(func() {
		item.data, item.err = c.fetch(s)
		c.arrived(item)
	})
	return item
}

func (c *Cache) fetch(s Source) ([]byte, error) {
	// The large pieces that are being fetched must together fit in the cache, unless there is only one.
	if s.Size > object.LargeRunBytes {
		room := min(s.Size, c.capacity)
		if err := c.largeFetches.Acquire(c.ctx, room); err != nil {
			return nil, err
		}
		defer c.largeFetches.Release(room)
	}
	return s.Fetch(c.ctx)
}

// WithFetchSlot runs get once fewer than maxFetches others are running.
func (c *Cache) WithFetchSlot(get func() ([]byte, error)) ([]byte, error) {
	c.slots <- struct{}{}
	defer func() { <-c.slots }()
	return get()
}

func (c *Cache) arrived(item *Item) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if item.err != nil {
		c.remove(item)
	} else {
		item.place, item.arrival = c.listOf(item).PushFront(item), time.Now()
		c.evict()
	}
	close(item.done)
}

func (c *Cache) evict() {
	for c.protected.Len() > 0 && time.Since(c.protected.Back().Value.(*Item).arrival) > prefetchProtection {
		item := c.protected.Remove(c.protected.Back()).(*Item)
		c.unprotect(item)
		item.place = c.recency.PushBack(item)
	}
	for c.used > c.capacity && c.recency.Len() > 0 {
		c.remove(c.recency.Remove(c.recency.Back()).(*Item))
	}
}

func (c *Cache) remove(item *Item) {
	c.unprotect(item)
	c.used -= item.size
	delete(c.items, item.key)
}

func (c *Cache) unprotect(item *Item) {
	if item.prefetched {
		item.prefetched = false
		c.prefetched -= item.size
	}
}

// Wait returns the piece once it has arrived. The caller must not modify it.
func (i *Item) Wait(ctx context.Context) ([]byte, error) {
	if data := i.Peek(); data != nil {
		return data, nil
	}
	select {
	case <-i.done:
		return i.data, i.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// Peek returns the piece if it has arrived, and otherwise nil.
func (i *Item) Peek() []byte {
	select {
	case <-i.done:
		if i.err == nil {
			return i.data
		}
	default:
	}
	return nil
}
