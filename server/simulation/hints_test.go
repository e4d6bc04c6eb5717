package simulation

import (
	"context"
	"sync"

	"github.com/pico/pico/broker/cluster"
)

// hints has a channel for each listener, in place of Postgres's NOTIFY.
type hints struct {
	mu        sync.Mutex
	listeners map[*process]chan cluster.Hint
}

type hintingStore struct {
	cluster.Store
	*process
}

func (s hintingStore) Send(_ context.Context, all []cluster.Hint) error {
	if err := s.step("notify"); err != nil || s.outageLeft(noDatabase) > 0 {
		return errConnectionLost
	}
	s.hints.mu.Lock()
	defer s.hints.mu.Unlock()
	for _, heard := range s.hints.listeners {
		for _, hint := range all {
			if len(heard) < cap(heard) && !s.happens(hintIsLost) {
				heard <- hint
			}
		}
	}
	return nil
}

func (s hintingStore) Listen(ctx context.Context, hear func(cluster.Hint)) error {
	heard, h := make(chan cluster.Hint, 64), &s.hints
	h.mu.Lock()
	h.listeners[s.process] = heard
	h.mu.Unlock()
	for hear(cluster.PollHint()); ; {
		select {
		case hint := <-heard:
			hear(hint)
		case <-ctx.Done():
			h.mu.Lock()
			defer h.mu.Unlock()
			delete(h.listeners, s.process)
			return ctx.Err()
		}
	}
}
