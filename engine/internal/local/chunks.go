package local

import (
	"container/list"
	"sync"
	"time"
)

const (
	chunkBytes = 1 << 20
	// Each byte that a reader wants earns loadsPerByte bytes of chunks, of which up to maxCredit can be saved. So a reader
	// of most of an object gets chunks, and a reader of a few small runs is not made to read all that lies around them.
	loadsPerByte, maxCredit = 4, 64 << 20
	// maxSeen bounds the memory of which chunks have been loaded before.
	maxSeen = 32 << 10
	// While loads take less than quickLoad, the disk has speed to spare, and a chunk may be loaded maxLoads times.
	quickLoad, maxLoads = 4 * time.Millisecond, 4
	// leftToPageCache takes the place of a chunk's count of loads.
	leftToPageCache = -1
)

// Go aligns an allocation of this size to a page, which lets a read bypass the page cache.
var chunkBuffers = sync.Pool{New: func() any { return new([chunkBytes]byte) }}

type chunkKey struct {
	object string
	index  int64
}

// A chunk is an aligned part of a file, in a buffer that is used again once no loan has it.
type chunk struct {
	key    chunkKey
	buffer *[chunkBytes]byte
	// loaded is closed once data is set. data is nil if the read has failed.
	loaded chan struct{}
	data   []byte

	// users counts the loans and the load. With no user the chunk is in the idle list, at place.
	users int
	place *list.Element
}

// chunks is the chunks in memory. It is safe for concurrent use.
type chunks struct {
	capacity int

	mu    sync.Mutex
	byKey map[chunkKey]*chunk
	idle  list.List // newest first
	// loads counts how often each chunk has been loaded, and loadTime is a moving average of how long that takes.
	loads    map[chunkKey]int
	loadTime time.Duration
	credit   int64
	// loadedBytes counts all that has been read into chunks.
	loadedBytes int64
}

// A chunkAdvice says how to get a chunk's bytes.
type chunkAdvice int

const (
	// useChunk: the chunk is in memory, or is being loaded.
	useChunk chunkAdvice = iota
	// load: the caller must load the new chunk, and release it twice: after the load, and after the loan.
	load
	// readExactly: the reader wants too little of the chunk, or there is no room for it.
	readExactly
	// fillPageCache: the chunk has been loaded often enough, and from now on is left to the page cache.
	fillPageCache
	usePageCache
)

// acquire returns a chunk of size bytes that the caller must release, or else nil. The caller wants so many of its bytes.
func (c *chunks) acquire(key chunkKey, size, wanted int64) (*chunk, chunkAdvice) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.credit = min(c.credit+wanted*loadsPerByte, maxCredit)
	if found := c.byKey[key]; found != nil {
		if found.users++; found.place != nil {
			c.idle.Remove(found.place)
			found.place = nil
		}
		return found, useChunk
	}
	loads, diskIsSlow := c.loads[key], c.loadTime >= quickLoad
	switch noRoom := len(c.byKey) >= c.capacity && c.idle.Len() == 0; {
	case loads == leftToPageCache:
		return nil, usePageCache
	case loads >= maxLoads, loads > 0 && diskIsSlow:
		c.loads[key] = leftToPageCache
		return nil, fillPageCache
	case noRoom, c.credit < size:
		return nil, readExactly
	}
	if len(c.byKey) >= c.capacity {
		c.evict(c.idle.Back())
	}
	if c.loads == nil || len(c.loads) >= maxSeen {
		c.loads = map[chunkKey]int{}
	}
	added := &chunk{key: key, buffer: chunkBuffers.Get().(*[chunkBytes]byte), loaded: make(chan struct{}), users: 2}
	c.byKey[key], c.loads[key], c.credit = added, loads+1, c.credit-size
	return added, load
}

func (c *chunks) noteLoad(bytes int, took time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.loadedBytes += int64(bytes)
	c.loadTime += (took - c.loadTime) / 32
}

func (c *chunks) release(used ...*chunk) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, each := range used {
		if each.users--; each.users == 0 {
			each.place = c.idle.PushFront(each)
		}
	}
}

// dropIdle evicts an object's chunks that no loan has.
func (c *chunks) dropIdle(object string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for place := c.idle.Front(); place != nil; {
		next := place.Next()
		if place.Value.(*chunk).key.object == object {
			c.evict(place)
		}
		place = next
	}
}

func (c *chunks) evict(place *list.Element) {
	evicted := c.idle.Remove(place).(*chunk)
	delete(c.byKey, evicted.key)
	chunkBuffers.Put(evicted.buffer)
}
