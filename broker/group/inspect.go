package group

import (
	"context"
	"errors"

	"github.com/pico/pico/broker/auth"
)

// These are for an operator, at any node. They go by what is stored, which is all that members have been told.

// ListStored returns up to limit of the groups after an id that who may describe, and whether there are more.
func (c *Coordinator) ListStored(ctx context.Context, who auth.Principal, after string, limit int) (found []Summary, more bool, _ error) {
	who, _ = who.WithClusterRight(auth.Describe)
	for {
		page, err := c.store.List(ctx, after, pageLength)
		for _, stored := range page {
			if stored.ID != after && who.May(auth.Describe, auth.Group(stored.ID)) {
				if len(found) == limit {
					return found, true, nil
				}
				found = append(found, stored.Summary)
			}
		}
		if len(page) < pageLength {
			return found, false, publicError(err)
		}
		after = page[len(page)-1].ID
	}
}

// Inspection is a group with its offsets.
type Inspection struct {
	Summary
	Snapshot Snapshot
	Offsets  []PartitionOffset
}

// Inspect returns [ErrNoGroup] if there is none.
func (c *Coordinator) Inspect(ctx context.Context, who auth.Principal, id string) (i Inspection, _ error) {
	// On its coordinator this ends the sessions that have run out. It also checks the id, and the right.
	if _, err := c.Describe(who, id).Wait(ctx); err != nil && !errors.Is(err, ErrNotCoordinator) {
		return i, err
	}
	listed, err := c.store.List(ctx, id, 1)
	if err == nil && (len(listed) == 0 || listed[0].ID != id) {
		return i, ErrNoGroup
	}
	if err == nil {
		i.Summary = listed[0].Summary
		i.Snapshot, err = c.store.Load(ctx, id)
	}
	if err == nil {
		i.Offsets, err = c.store.AllOffsets(ctx, id)
	}
	return i, publicError(err)
}
