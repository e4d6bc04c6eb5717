package broker

import (
	"context"
	"errors"

	"github.com/pico/pico/engine/core"
)

// markedStreams bounds those whose topics are remembered.
const markedStreams = 100_000

// EndTransaction writes a marker to each stream, for the transaction coordinator, and returns an error or nil for each.
func (b *Broker) EndTransaction(ctx context.Context, streams []core.StreamID, end core.Ending) []error {
	errs, bases, pending := make([]error, len(streams)), make([]int32, len(streams)), make([]core.Pending, len(streams))
	for i, stream := range streams {
		bases[i], errs[i] = b.epochBaseOf(ctx, stream)
	}
	for i, stream := range streams {
		if end.EpochBase, end.More = bases[i], i < len(streams)-1; errs[i] == nil {
			pending[i] = b.config.Engine.EndTransaction(ctx, stream, end)
		}
	}
	for i := range streams {
		if errs[i] == nil {
			_, errs[i] = pending[i].Wait(ctx)
		}
	}
	return errs
}

// epochBaseOf returns [core.ErrNotFound] for a stream whose topic has gone.
func (b *Broker) epochBaseOf(ctx context.Context, stream core.StreamID) (int32, error) {
	var t *Topic
	var err error
	if id, known := b.topicIDs.GetIfPresent(stream); known {
		t, err = cachedTopic(ctx, b.byID, id, b.config.Catalog.TopicByID)
	} else if t, err = b.config.Catalog.TopicOfStream(ctx, stream); err == nil {
		for _, sibling := range t.Streams {
			b.topicIDs.Set(sibling, t.ID)
		}
	}
	switch {
	case errors.Is(err, ErrNoTopic):
		return 0, core.ErrNotFound
	case err != nil:
		return 0, catalogError(err)
	}
	return t.Configs.EpochBase(), nil
}
