package core

import (
	"context"
	"math"
	"slices"
	"sort"
	"sync"
	"time"

	"github.com/pico/pico/engine/catalog"
)

const (
	extentsPerQuery = 32
	// extentLife is how long the catalog's answers are kept. It is short, because upkeep replaces extents, and then
	// deletes their objects.
	extentLife = time.Second
	// These bound the cache, and the search through one stream's answers.
	maxCachedExtents, maxAnswersPerStream = 16 << 10, 32
)

// An extentCache saves most reads of stored records their query. Any answer of the catalog is as good as a newer
// one for as long as its objects exist, except that it may have records which compaction has since dropped.
type extentCache struct {
	catalog catalog.Catalog

	mu sync.Mutex
	// byStream is nil while the cache is empty. An answer is consecutive extents.
	byStream map[StreamID][][]catalog.Extent
	count    int
	// drops counts the calls of forget, so that an answer from before one is not kept.
	drops int
}

// from returns a stream's extents, beginning with the one that has the offset. The caller must not change them.
func (c *extentCache) from(ctx context.Context, id StreamID, offset int64) ([]catalog.Extent, error) {
	extents, drops := c.find(id, offset)
	if extents != nil {
		return extents, nil
	}
	extents, err := c.catalog.Extents(ctx, catalog.ExtentQuery{Stream: id, From: offset, MinTimestamp: math.MinInt64, Limit: extentsPerQuery})
	if len(extents) > 0 && err == nil {
		c.add(id, extents, drops)
	}
	return extents, err
}

func (c *extentCache) find(id StreamID, offset int64) (_ []catalog.Extent, drops int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, answer := range slices.Backward(c.byStream[id]) {
		rest := answer[sort.Search(len(answer), func(i int) bool { return answer[i].End > offset }):]
		// Near the end of an answer that was cut off, a reader could not read ahead.
		if len(rest) > 0 && rest[0].Start <= offset && (len(answer) < extentsPerQuery || len(rest) >= extentsPerQuery/2) {
			return rest, c.drops
		}
	}
	return nil, c.drops
}

func (c *extentCache) add(id StreamID, answer []catalog.Extent, drops int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if drops != c.drops || c.count >= maxCachedExtents || len(c.byStream[id]) >= maxAnswersPerStream {
		return
	}
	if c.byStream == nil {
		c.byStream = map[StreamID][][]catalog.Extent{}
		time.AfterFunc(extentLife, c.clear)
	}
	c.byStream[id], c.count = append(c.byStream[id], answer), c.count+len(answer)
}

func (c *extentCache) clear() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.byStream, c.count = nil, 0
}

// forget makes the stream's next read ask the catalog.
func (c *extentCache) forget(id StreamID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.byStream, id)
	c.drops++
}
