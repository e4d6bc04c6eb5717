package broker

import (
	"context"
	"errors"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/engine/core"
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
	lock      chan struct{} // a channel, so that a caller can stop waiting for it
	next, end int64
}

func (ids *producerIDs) take(ctx context.Context) (int64, error) {
	const block = 1000
	select {
	case ids.lock <- struct{}{}:
		defer func() { <-ids.lock }()
	case <-ctx.Done():
		return 0, catalogError(ctx.Err())
	}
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

// EndTransaction writes a commit or abort marker to each stream, and returns an error or nil for each.
// The error is [core.ErrNotFound] if the stream's topic has been deleted.
func (b *Broker) EndTransaction(ctx context.Context, streams []core.StreamID, end core.Ending) []error {
	errs, topics, pending := make([]error, len(streams)), make([]*Topic, len(streams)), make([]core.Pending, len(streams))
	// Every look-up comes before the first marker is submitted, so that one write can carry all the markers.
	for i, stream := range streams {
		topics[i], errs[i] = b.cache.getByStream(ctx, stream)
	}
	for i, stream := range streams {
		if errs[i] == nil {
			end.EpochBase, end.More = topics[i].Configs.EpochBase(), i < len(streams)-1
			pending[i] = b.engine.EndTransaction(ctx, stream, end)
		}
	}
	for i, err := range errs {
		if err == nil {
			_, errs[i] = pending[i].Wait(ctx)
		} else if errors.Is(err, ErrNoTopic) {
			errs[i] = core.ErrNotFound
		}
	}
	return errs
}
