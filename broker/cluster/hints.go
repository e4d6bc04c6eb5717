package cluster

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/pico/pico/internal/wake"
)

// A Hint says that the database has news, which a poll would otherwise find later. A hint may be lost.
type Hint struct {
	To      int32   `json:"to"` // a node, or NoNode for all
	Subject Subject `json:"subject"`
	Key     string  `json:"key,omitempty"` // must be valid UTF-8
}

// Subject is what a hint is about.
type Subject string

// PollHint returns the hint that makes every node poll now.
func PollHint() Hint { return Hint{To: NoNode, Subject: "survey"} }

const maxHints = 10_000

// hintQueue gathers hints, so that one database call sends many and a repeated hint is sent once.
type hintQueue struct {
	mutex   sync.Mutex
	pending map[Hint]struct{}
	wake    chan struct{}
}

func (q *hintQueue) add(h Hint) {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	if len(q.pending) < maxHints {
		q.pending[h] = struct{}{}
		wake.Notify(q.wake)
	}
}

func (q *hintQueue) send(ctx context.Context, store Store) {
	for {
		select {
		case <-q.wake:
		case <-ctx.Done():
			return
		}
		q.mutex.Lock()
		hints := slices.Collect(maps.Keys(q.pending))
		clear(q.pending)
		q.mutex.Unlock()
		if len(hints) > 0 {
			_ = store.Send(ctx, hints) // polls make up for lost hints
		}
	}
}
