package engine

import (
	"context"
	"time"
)

func (e wired) HasSequences(ctx context.Context, id StreamID) (bool, error) {
	s, err := e.current.Load().lockStream(ctx, id)
	if err != nil {
		return false, err
	}
	defer s.mu.Unlock()
	return s.admitted.HasSequences(time.Now().UnixMilli()), nil
}

func (e wired) LastOffset(ctx context.Context, id StreamID, writer string) (int64, error) {
	s, err := e.current.Load().lockStream(ctx, id)
	if err != nil {
		return 0, err
	}
	defer s.mu.Unlock()
	return min(s.admitted.LastOffset(writer), s.visible.End), nil
}
