package core

import (
	"context"
	"errors"

	"github.com/pico/pico/engine/catalog"
)

// cleanUpFailedStart deletes the log and the objects that a start has written to a directory before it failed.
// No collector runs until a start succeeds, and on a full disk they would take the space that the next one needs.
// If any step fails, the rest is left to that collector.
func (t *tenure) cleanUpFailedStart(ctx context.Context, cause error) {
	if t.Store.Info().Files == nil || t.number == 0 || errors.Is(cause, ErrForeignCatalog) {
		return
	}
	// This ends the log, and kills the objects that it has reserved.
	if t.Catalog.Commit(ctx, catalog.Checkpoint{Log: t.number, By: t.number, Final: true}) != nil {
		return
	}
	for _, key := range t.litter.take().unused {
		if live, err := t.Catalog.IsLive(ctx, key); err == nil && !live {
			_ = t.Store.Delete(ctx, []string{key})
		}
	}
	_ = t.deleteLog(ctx, catalog.Log{ID: t.id.String(), Location: t.logLocation()})
}
