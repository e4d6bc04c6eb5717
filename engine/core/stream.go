package core

import (
	"sort"
	"sync"
	"sync/atomic"

	"github.com/pico/pico/engine/internal/state"
	"github.com/pico/pico/engine/internal/wal"
)

// StreamInfo is a stream as readers see it, which is only what is durable.
type StreamInfo struct {
	// Start is the first offset that can be read, and End is just past the last.
	Start, End int64
	// Stable is where the first open transaction begins, or else End.
	Stable int64
	Closed bool
}

// A stream is one stream that is loaded in memory. It has two views: admitted is what the next append is
// checked against, and includes the appends in flight; visible is what readers see, and has only durable appends.
//
// A stream's lock is taken before the pipeline's.
type stream struct {
	id StreamID
	// epoch is the shard's epoch when the stream was loaded. The stream is valid only in that epoch.
	epoch int32
	// loaded is closed when the catalog has answered.
	loaded chan struct{}
	// sender stands for all the callers that name no [Sender]. writersAwaitingLanes counts their appends that have a [Writer].
	sender               Sender
	writersAwaitingLanes atomic.Int32

	mu sync.Mutex
	// dropped is set once the table no longer has this stream.
	dropped bool
	// used is cleared by each sweep, and set by each call.
	used bool

	admitted state.State
	// durable is closed once every admitted append is durable.
	durable <-chan struct{}
	// lastRun is the run that the next append may extend, while that run's entry is open.
	lastRun *wal.Run
	// writerMoved, unless nil, is closed when the next append of a named writer is admitted.
	writerMoved chan struct{}

	visible      StreamInfo
	transactions transactions
	// tail is the last durable runs, which end at visible.End. Everything before them has been checkpointed.
	tail []*wal.Run
	// compacted is the offset up to which the store has been compacted. Reads before it skip the tail, which has stale records.
	compacted int64
	// runs counts the runs in flight and in the tail. While there are any, the stream stays loaded.
	runs     int
	watchers map[*watcher]struct{}
}

type watcher struct{ changed func() }

// publish makes a durable run readable.
func (s *stream) publish(run *wal.Run) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tail = append(s.tail, run)
	s.visible.End = run.End
	s.visible.Closed = s.visible.Closed || state.Closes(run.Changes)
	s.transactions.updateStable(&s.visible)
	s.wake()
}

func (s *stream) evictOldest() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.transactions.aborted, s.tail[0] = s.transactions.abortedSince(s.tail[0].End), nil
	s.tail = s.tail[1:]
	s.runs--
	if s.runs == 0 {
		s.tail, s.lastRun, s.transactions.inFlight, s.transactions.aborted = nil, nil, nil, nil
	}
}

// tailStart is the first offset that can be read from memory. The caller has locked s.
func (s *stream) tailStart() int64 {
	if len(s.tail) == 0 {
		return s.visible.End
	}
	return max(s.tail[0].Start, s.compacted)
}

// appendTail appends the runs that a page of that many bytes may need, from an offset on. The caller has locked s.
func (s *stream) appendTail(runs []*wal.Run, from int64, bytes int) []*wal.Run {
	first := sort.Search(len(s.tail), func(i int) bool { return s.tail[i].End > from })
	for i, run := range s.tail[first:] {
		runs = append(runs, run)
		if i > 0 { // the page may begin anywhere in the first run
			bytes -= int(run.Length)
		}
		if i > 0 && bytes < 0 {
			break
		}
	}
	return runs
}

// watch adds a watcher. The caller has locked s.
func (s *stream) watch(changed func()) (stop func()) {
	if s.watchers == nil {
		s.watchers = map[*watcher]struct{}{}
	}
	w := &watcher{changed}
	s.watchers[w] = struct{}{}
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.watchers, w)
	}
}

// wake calls the watchers. The caller has locked s.
func (s *stream) wake() {
	for w := range s.watchers {
		w.changed()
	}
}
