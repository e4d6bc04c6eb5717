package broker

import (
	"context"

	"golang.org/x/sync/semaphore"
	"golang.org/x/sync/singleflight"
)

// sharedCall runs expensive work one call at a time. The callers that arrive while it runs
// share the next run, so each gets a result that is no older than its own call.
type sharedCall[T any] struct {
	running *semaphore.Weighted // not a mutex, so that testing/synctest sees a waiting caller as blocked
	waiting singleflight.Group
}

func newSharedCall[T any]() *sharedCall[T] { return &sharedCall[T]{running: semaphore.NewWeighted(1)} }

// do waits for the next run. If ctx ends first, do returns and the work continues.
func (s *sharedCall[T]) do(ctx context.Context, work func(context.Context) (T, error)) (T, error) {
	results := s.waiting.DoChan("", func() (any, error) {
		ctx := context.WithoutCancel(ctx)
		_ = s.running.Acquire(ctx, 1) // ctx never ends
		defer s.running.Release(1)
		s.waiting.Forget("")
		return work(ctx)
	})
	select {
	case result := <-results:
		return result.Val.(T), result.Err
	case <-ctx.Done():
		var none T
		return none, catalogError(ctx.Err())
	}
}
