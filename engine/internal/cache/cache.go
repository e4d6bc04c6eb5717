// Package cache keeps recently read pieces of objects, within a size.
//
// It evicts by recency, and spares what has just been read ahead: nobody has asked
// for that yet, and it would only be fetched again.
package cache

import (
	"container/list"
	"context"
	"slices"
	"sync"
	"time"
)

const (
	// maxFetches bounds the GETs in flight, and so the memory that they fill.
	maxFetches = 64
	// itemBytes is the bookkeeping for an item.
	itemBytes = 300
	// aheadLife is how long a piece that was read ahead waits for a sign of its reader.
	aheadLife = 5 * time.Second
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
	// Fetch runs in a goroutine of the cache's, once for all who wait. It makes its requests inside [Cache.Limit].
	Fetch func(context.Context) ([]byte, error)
}

// Cache is safe for concurrent use.
type Cache struct {
	ctx      context.Context // fetches outlive the readers that start them
	cancel   context.CancelFunc
	capacity int64
	slots    chan struct{}
	fetches  sync.WaitGroup

	mu    sync.Mutex
	items map[Key]*Item
	// These have the items that have arrived, the last in front. Until one is asked
	// for it is in ahead, and then in recency.
	recency, ahead list.List
	// used counts all items, and unasked those that only Prefetch has wanted.
	used, unasked int64
	hits, misses  int64
}

// Item is a piece that has arrived or is on its way.
type Item struct {
	key     Key
	size    int64
	unasked bool
	place   *list.Element
	arrival time.Time

	done chan struct{}
	data []byte
	err  error
}

// New makes a cache of capacity bytes.
func New(capacity int64) *Cache {
	ctx, cancel := context.WithCancel(context.Background())
	return &Cache{
		ctx: ctx, cancel: cancel, capacity: capacity,
		slots: make(chan struct{}, maxFetches), items: map[Key]*Item{},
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
	if c.hits++; item.place != nil {
		c.listOf(item).Remove(item.place)
		item.place = c.recency.PushFront(item)
	}
	c.asked(item)
	return item
}

// Stats counts as a miss each fetch that has been started.
func (c *Cache) Stats() (bytes, hits, misses int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.used, c.hits, c.misses
}

func (c *Cache) listOf(item *Item) *list.List {
	if item.unasked {
		return &c.ahead
	}
	return &c.recency
}

// Renew reports whether a piece has arrived or is on its way, and keeps it for longer.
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

// Prefetch is Get for pieces that may be wanted soon. It starts none, and reports
// false, if such pieces would then fill over half the cache.
func (c *Cache) Prefetch(sources ...Source) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	sources = slices.DeleteFunc(sources, func(s Source) bool { return c.items[s.Key] != nil })
	c.evict()
	unasked := c.unasked
	for _, s := range sources {
		if unasked += s.Size; unasked > c.capacity/2 {
			return false
		}
	}
	for _, s := range sources {
		item := c.start(s)
		item.unasked = true
		c.unasked += item.size
	}
	return true
}

func (c *Cache) start(s Source) *Item {
	c.misses++
	item := &Item{key: s.Key, size: s.Size + itemBytes, done: make(chan struct{})}
	if item.err = c.ctx.Err(); item.err != nil {
		close(item.done)
		return item
	}
	c.items[s.Key] = item
	c.used += item.size
	c.evict()
	c.fetches.Go(func() {
		item.data, item.err = s.Fetch(c.ctx)
		c.arrived(item)
	})
	return item
}

// Limit runs get once fewer than maxFetches others are running.
func (c *Cache) Limit(get func() ([]byte, error)) ([]byte, error) {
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
	for c.ahead.Len() > 0 && time.Since(c.ahead.Back().Value.(*Item).arrival) > aheadLife {
		item := c.ahead.Remove(c.ahead.Back()).(*Item)
		c.asked(item)
		item.place = c.recency.PushBack(item)
	}
	for c.used > c.capacity && c.recency.Len() > 0 {
		c.remove(c.recency.Remove(c.recency.Back()).(*Item))
	}
}

func (c *Cache) remove(item *Item) {
	c.asked(item)
	c.used -= item.size
	delete(c.items, item.key)
}

func (c *Cache) asked(item *Item) {
	if item.unasked {
		item.unasked = false
		c.unasked -= item.size
	}
}

// Wait returns the piece, which nobody may change.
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
