package core

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
)

// These are what an append, an entry of the log and a loaded stream cost in memory, besides their batches.
const appendOverhead, entryOverhead, streamOverhead = 256, 512, 1 << 10

// memory is the budget of appends held in memory. Those that are not yet
// checkpointed have first claim on it, and make writers wait. Checkpointed ones
// stay in what is left, for readers just behind the tail.
type memory struct {
	capacity int64
	free     *semaphore.Weighted
	taken    atomic.Int64
	// waiters counts the writers that only a checkpoint can let in.
	waiters atomic.Int32
	// longestWait is in nanoseconds, and is only reported.
	longestWait atomic.Int64

	mu        sync.Mutex
	kept      []keptEntry
	keptBytes int64
}

// A keptEntry is what remains of a checkpointed entry: a run in each of these
// streams' tails.
type keptEntry struct {
	streams []*stream
	cost    int64
	since   time.Time
}

func newMemory(capacity int64) *memory {
	return &memory{capacity: capacity, free: semaphore.NewWeighted(capacity)}
}

// cost is an append's share. One that is larger than the budget takes it all.
func (m *memory) cost(batchBytes int) int64 {
	return min(int64(batchBytes)+appendOverhead, m.capacity)
}

// takeMemory waits, in turn, until there is room for an append.
func (t *tenure) takeMemory(ctx context.Context, cost int64) error {
	m := t.memory
	if !m.free.TryAcquire(cost) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(t.ctx, cancel)()
		m.waiters.Add(1)
		defer m.waiters.Add(-1)
		notify(t.pipeline.wakeSealer)
		began := time.Now()
		if err := m.free.Acquire(ctx, cost); err != nil {
			return unavailable(errMemorySpent)
		}
		m.longestWait.Store(max(m.longestWait.Load(), int64(time.Since(began))))
	}
	m.taken.Add(cost)
	return nil
}

// spent reports whether writers are waiting, or the next one probably would.
func (m *memory) spent() bool {
	return m.waiters.Load() > 0 || m.taken.Load() > m.capacity-m.capacity/64
}

// takeIfFree returns how much it has taken: all of cost, or nothing.
func (m *memory) takeIfFree(cost int64) int64 {
	if !m.free.TryAcquire(cost) {
		return 0
	}
	m.taken.Add(cost)
	return cost
}

func (m *memory) give(cost int64) {
	m.taken.Add(-cost)
	m.free.Release(cost)
}

// checkpointed frees the entries' share for writers, and keeps their runs until
// the room is needed.
func (m *memory) checkpointed(entries []*entry) {
	var total int64
	now := time.Now()
	m.mu.Lock()
	for _, e := range entries {
		m.kept = append(m.kept, keptEntry{e.streams, e.cost, now})
		total += e.cost
	}
	m.keptBytes += total
	m.mu.Unlock()
	m.give(total)
}

// makeRoom evicts checkpointed entries until all fit the budget, beside the streams that are loaded.
func (m *memory) makeRoom(streams int) {
	room := m.capacity - min(int64(streams)*streamOverhead, m.capacity/4*3)
	m.evictWhile(func(keptEntry) bool { return m.keptBytes+m.taken.Load() > room })
}

func (m *memory) evictOlder(than time.Time) {
	m.evictWhile(func(e keptEntry) bool { return !e.since.After(than) })
}

// evictWhile goes in the log's order, which is also the order of each tail.
func (m *memory) evictWhile(should func(oldest keptEntry) bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for len(m.kept) > 0 && should(m.kept[0]) {
		for _, s := range m.kept[0].streams {
			s.evictOldest()
		}
		m.keptBytes -= m.kept[0].cost
		m.kept[0] = keptEntry{}
		m.kept = m.kept[1:]
	}
}
