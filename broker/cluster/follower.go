package cluster

import (
	"context"

	"github.com/pico/pico/internal/wake"
)

// follower keeps the node's caches current.
type follower struct {
	poller     *poller
	hooks      Hooks
	lastStream int64
}

func (f *follower) follow(ctx context.Context, s *snapshot) error {
	if s.Survey.LastStream != f.lastStream {
		f.lastStream = s.Survey.LastStream
		f.hooks.StreamsCreated()
	}
	applied := f.poller.appliedChange.Load()
	if s.Survey.Change <= applied {
		return nil
	}
	applied, err := f.hooks.CatchUp(ctx, applied)
	if err == nil {
		f.poller.appliedChange.Store(applied)
		wake.Notify(f.poller.wake) // another node may be waiting for the heartbeat that says so
	}
	return err
}
