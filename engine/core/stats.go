package core

import (
	"time"
)

// Write is an entry of the log that has been acknowledged.
type Write struct {
	Batches, Bytes int64
	// Took is how long its first append has waited, with the longest wait for memory that has ended since the last write.
	Took time.Duration
}

// Stats is an engine at one moment. The counts are since it was opened.
type Stats struct {
	LoadedStreams int
	// UncheckpointedBytes is what is spent of [Config.LogCacheBytes], for which WaitingWriters wait.
	UncheckpointedBytes int64
	WaitingWriters      int
	Checkpoints         int64
	// These are of the cache of data objects. A read-ahead counts as a miss, and its use as a hit.
	CachedBytes, CacheHits, CacheMisses int64
}

// Stats asks neither the store nor the catalog.
func (e *Engine) Stats() Stats {
	t := e.current.Load()
	s := Stats{
		LoadedStreams: t.streams.count(), UncheckpointedBytes: t.memory.taken.Load(), WaitingWriters: int(t.memory.waiters.Load()),
		Checkpoints: e.checkpoints.Load(),
	}
	s.CachedBytes, s.CacheHits, s.CacheMisses = e.cache.Stats()
	return s
}

// Peek is the start and end of a stream that is loaded. Any other is as its row in the catalog says.
func (e *Engine) Peek(id StreamID) (start, end int64, loaded bool) {
	s := e.current.Load().streams.get(id)
	if s == nil || !isClosed(s.loaded) {
		return 0, 0, false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.visible.Start, s.visible.End, !s.dropped
}

func (t *tenure) report(e *entry) {
	if t.OnWrite == nil || len(e.Runs) == 0 {
		return
	}
	w := Write{Took: time.Since(e.opened) + time.Duration(t.memory.longestWait.Swap(0))}
	for _, run := range e.Runs {
		w.Batches, w.Bytes = w.Batches+int64(len(run.Batches)), w.Bytes+run.Length
	}
	t.OnWrite(w)
}
