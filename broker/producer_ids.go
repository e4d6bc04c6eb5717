package broker

import (
	"context"
	"fmt"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/engine/core"
)

// producerIDBlock is how many ids one catalog write reserves.
const producerIDBlock = 1000

// producerIDs is the ids from next up to end, which this node has reserved.
type producerIDs struct {
	turn      chan struct{} // a lock that a caller can give up waiting for
	next, end int64
}

// NewProducerID returns an id that no other producer has had or will have, to whoever may write
// to some topic.
func (b *Broker) NewProducerID(ctx context.Context, who auth.Principal) (int64, error) {
	if err := who.Check(auth.IdempotentWrite, auth.Cluster()); err != nil && !who.MayAny(auth.Write, auth.KindTopic) {
		return 0, err
	}
	ids := &b.producerIDs
	select {
	case ids.turn <- struct{}{}:
		defer func() { <-ids.turn }()
	case <-ctx.Done():
		return 0, fmt.Errorf("%w: %w", core.ErrUnavailable, ctx.Err())
	}
	if ids.next == ids.end {
		first, err := b.config.Catalog.ReserveProducerIDs(ctx, producerIDBlock)
		if err != nil {
			return 0, catalogError(err)
		}
		ids.next, ids.end = first, first+producerIDBlock
	}
	ids.next++
	return ids.next - 1, nil
}
