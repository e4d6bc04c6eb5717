package topics

import (
	"context"
	"fmt"
	"sync"

	"github.com/pico/pico/engine/core"
)

// attemptLocks makes the attempts at one request take turns. Different requests never wait for each other.
type attemptLocks struct {
	mu sync.Mutex
	// held has a channel for each lock that is held, which is closed when the lock is released.
	held map[fingerprint]chan struct{}
}

func (l *attemptLocks) lock(ctx context.Context, request fingerprint) (unlock func(), _ error) {
	for {
		released, acquired := l.tryLock(request)
		if acquired {
			return func() { l.unlock(request) }, nil
		}
		select {
		case <-released:
		case <-ctx.Done():
			return nil, fmt.Errorf("%w: another attempt at this request is still in progress", core.ErrUnknownOutcome)
		}
	}
}

func (l *attemptLocks) tryLock(request fingerprint) (released <-chan struct{}, acquired bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if released, taken := l.held[request]; taken {
		return released, false
	}
	if l.held == nil {
		l.held = map[fingerprint]chan struct{}{}
	}
	l.held[request] = make(chan struct{})
	return nil, true
}

func (l *attemptLocks) unlock(request fingerprint) {
	l.mu.Lock()
	defer l.mu.Unlock()
	close(l.held[request])
	delete(l.held, request)
}
