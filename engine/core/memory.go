package core

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/pico/pico/engine/internal/checkpoint"
	"github.com/pico/pico/engine/internal/work"
)

// These are what an entry of the log and a loaded stream cost in memory, besides their batches.
const entryOverhead, streamOverhead = 512, 1 << 10

var errMemorySpent = errors.New("no memory for the append until a checkpoint ends")

// memory is the limit on appends held in memory. Appends that are not yet checkpointed come first: when they fill
// the limit, new appends wait. Checkpointed appends stay in the tails for a while, in whatever room is left.
//
// In a log with two lanes, light senders may overdraw the limit by a sixteenth, so that they do not wait behind bulk senders.
type memory struct {
	life       *lifetime
	wakeSealer work.Signal
	capacity   int64
	// spare is added to the capacity while wide is set. Otherwise it is withheld from free.
	spare         int64
	wide          atomic.Bool
	tailsUseSpare bool
	free          *semaphore.Weighted
	// held is the bytes of appends that are not yet checkpointed.
	held atomic.Int64
	// waiters counts the appends that are waiting for a checkpoint to free memory.
	waiters atomic.Int32
	// longestWait is in nanoseconds, and is only reported.
	longestWait atomic.Int64

	// overdrawn is the part of held that was not acquired from free.
	overdraft sync.Mutex
	overdrawn int64

	mu          sync.Mutex
	cached      []cachedEntry
	cachedBytes int64
}

// A cachedEntry is what remains of a checkpointed entry: one run in the tail of each of these streams.
type cachedEntry struct {
	streams []*stream
	cost    int64
	since   time.Time
}

func newMemory(life *lifetime, capacity, spare int64, wakeSealer work.Signal) *memory {
	m := &memory{life: life, wakeSealer: wakeSealer, capacity: capacity, spare: spare, free: semaphore.NewWeighted(capacity + spare)}
	m.free.TryAcquire(spare)
	return m
}

// widen lets appends use the spare memory.
func (m *memory) widen() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.wide.Swap(true) {
		m.free.Release(m.spare)
	}
}

// narrow takes the spare memory back, unless appends are using it or are waiting for memory.
func (m *memory) narrow() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.wide.Load() && m.free.TryAcquire(m.spare) {
		m.wide.Store(false)
	}
}

// limit is the most that appends may hold now.
func (m *memory) limit() int64 {
	if m.wide.Load() {
		return m.capacity + m.spare
	}
	return m.capacity
}

// cost is an append's share of the memory. An append that is larger than the limit takes all of it.
func (m *memory) cost(batchBytes int) int64 {
	return min(int64(batchBytes)+checkpoint.AppendOverhead, m.capacity)
}

// acquire waits, in order of arrival, until there is room for an append. It calls mayOverdraw only if there is none.
func (m *memory) acquire(ctx context.Context, cost int64, mayOverdraw func() bool) error {
	acquired := m.tryAcquire(cost)
	if !acquired && mayOverdraw() {
		acquired = m.tryOverdraw(cost)
	}
	if acquired {
		return nil
	}
	ctx, release := m.life.join(ctx)
	defer release()
	m.waiters.Add(1)
	defer m.waiters.Add(-1)
	m.wakeSealer.Notify() // so that it starts a checkpoint
	began := time.Now()
	if err := m.free.Acquire(ctx, cost); err != nil {
		return work.Unavailable(errMemorySpent)
	}
	m.longestWait.Store(max(m.longestWait.Load(), int64(time.Since(began))))
	m.held.Add(cost)
	return nil
}

func (m *memory) tryAcquire(cost int64) bool {
	if !m.free.TryAcquire(cost) {
		return false
	}
	m.held.Add(cost)
	return true
}

func (m *memory) tryOverdraw(cost int64) bool {
	m.overdraft.Lock()
	defer m.overdraft.Unlock()
	if m.overdrawn+cost > m.capacity/16 {
		return false
	}
	m.overdrawn += cost
	m.held.Add(cost)
	return true
}

// release repays what is overdrawn first.
func (m *memory) release(cost int64) {
	m.held.Add(-cost)
	m.overdraft.Lock()
	repaid := min(m.overdrawn, cost)
	m.overdrawn -= repaid
	m.overdraft.Unlock()
	m.free.Release(cost - repaid)
}

// spent reports whether appends are waiting, or the next one probably would.
func (m *memory) spent() bool {
	return m.waiters.Load() > 0 || m.held.Load() > m.limit()-m.capacity/64
}

// checkpointed releases the entries' memory to new appends, and keeps their runs cached until evicted.
func (m *memory) checkpointed(entries []*entry) {
	var total int64
	now := time.Now()
	m.mu.Lock()
	for _, e := range entries {
		m.cached = append(m.cached, cachedEntry{e.streams, e.cost, now})
		total += e.cost
	}
	m.cachedBytes += total
	m.mu.Unlock()
	m.release(total)
}

// makeRoom evicts cached entries until the appends and the loaded streams fit the limit.
func (m *memory) makeRoom(streams int) {
	room := m.capacity
	if m.tailsUseSpare {
		room += m.spare
	}
	room -= min(int64(streams)*streamOverhead, room/4*3)
	m.evictWhile(func(cachedEntry) bool { return m.cachedBytes+m.held.Load() > room })
}

func (m *memory) evictOlder(than time.Time) {
	m.evictWhile(func(e cachedEntry) bool { return !e.since.After(than) })
}

// evictWhile evicts in the log's order, which is also the order of each stream's tail.
func (m *memory) evictWhile(should func(oldest cachedEntry) bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for len(m.cached) > 0 && should(m.cached[0]) {
		for _, s := range m.cached[0].streams {
			s.evictOldest()
		}
		m.cachedBytes -= m.cached[0].cost
		m.cached[0] = cachedEntry{}
		m.cached = m.cached[1:]
	}
}
