package broker

import (
	"context"

	"golang.org/x/sync/semaphore"

	"github.com/pico/pico/broker/auth"
)

// NewProducerID returns an id that no other producer has had or will have. The caller must be allowed
// to write to some topic.
func (b *Broker) NewProducerID(ctx context.Context, who auth.Principal) (int64, error) {
	if err := who.Check(auth.IdempotentWrite, auth.Cluster()); err != nil && !who.MayAny(auth.Write, auth.KindTopic) {
		return 0, err
	}
	return b.producerIDs.take(ctx)
}

// producerIDs hands out the ids from next up to end, which this node has reserved with one database write.
type producerIDs struct {
	reserve   func(ctx context.Context, count int64) (int64, error)
	lock      *semaphore.Weighted // not a mutex, so that a caller can stop waiting for it
	next, end int64
}

func (ids *producerIDs) take(ctx context.Context) (int64, error) {
	const block = 1000
	if err := ids.lock.Acquire(ctx, 1); err != nil {
		return 0, catalogError(err)
	}
	defer ids.lock.Release(1)
	if ids.next == ids.end {
		first, err := ids.reserve(ctx, block)
		if err != nil {
			return 0, catalogError(err)
		}
		ids.next, ids.end = first, first+block
	}
	ids.next++
	return ids.next - 1, nil
}
