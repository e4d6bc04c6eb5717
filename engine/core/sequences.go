package core

import (
	"context"
	"time"
)

// HasSequences reports whether a stream remembers a named writer's sequence, or an order.
func (e *Engine) HasSequences(ctx context.Context, id StreamID) (bool, error) {
	s, err := e.current.Load().lockStream(ctx, id)
	if err != nil {
		return false, err
	}
	defer s.mu.Unlock()
	return s.admitted.HasSequences(time.Now().UnixMilli()), nil
}

// LastOffset is where a named writer's last append begins, or the stream's end if that append is not known or not yet durable.
func (e *Engine) LastOffset(ctx context.Context, id StreamID, writer string) (int64, error) {
	s, err := e.current.Load().lockStream(ctx, id)
	if err != nil {
		return 0, err
	}
	defer s.mu.Unlock()
	return min(s.admitted.LastOffset(writer), s.visible.End), nil
}
