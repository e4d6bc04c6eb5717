package core

import (
	"context"
	"slices"

	"github.com/pico/pico/engine/internal/wal"
)

// Sizes returns the bytes of the batches of each of the streams that exists, and loads none.
// Trimmed batches count until upkeep has dropped or rewritten their extent.
func (e *Engine) Sizes(ctx context.Context, ids []StreamID) (map[StreamID]int64, error) {
	t := e.current.Load()
	// The tails come first: a run that leaves one meanwhile is then in the catalog.
	tails := map[StreamID][]*wal.Run{}
	for _, id := range ids {
		if s := t.streams.get(id); s != nil {
			s.mu.Lock()
			tails[id] = slices.Clone(s.tail)
			s.mu.Unlock()
		}
	}
	stored, err := t.Catalog.Sizes(ctx, ids)
	if err != nil {
		return nil, unavailable(err)
	}
	sizes := make(map[StreamID]int64, len(stored))
	for _, size := range stored {
		for _, run := range tails[size.ID] {
			if run.End > max(size.Start, size.End) {
				size.Bytes += run.Length
			}
		}
		sizes[size.ID] = size.Bytes
	}
	return sizes, nil
}

// Producer is what a stream remembers of an idempotent producer's last batch.
type Producer struct {
	ID           int64
	Epoch        int16
	LastSequence int32
	// LastTimestamp is the largest in the batch.
	LastTimestamp int64
	// OpenFrom is the first offset of its open transaction, or -1.
	OpenFrom int64
	// Ended is set if it has ended a transaction in the stream.
	Ended bool
}

// Producers lists a stream's, by id. It counts appends that are not yet durable.
func (e *Engine) Producers(ctx context.Context, id StreamID) (producers []Producer, _ error) {
	s, err := e.current.Load().lockStream(ctx, id)
	if err != nil {
		return nil, err
	}
	defer s.mu.Unlock()
	for _, p := range s.admitted.Producers() {
		producers = append(producers, Producer(p))
	}
	return producers, nil
}
