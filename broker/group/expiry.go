package group

import (
	"cmp"
	"context"
	"time"

	"github.com/pico/pico/broker/auth"
)

// ExpireOffsets drops the offsets that were committed before a time, in the groups
// that have been empty since then, and those groups once they have none. A group
// whose members all died unnoticed becomes empty now.
func (c *Coordinator) ExpireOffsets(ctx context.Context, before time.Time) (failure error) {
	for from := (Age{}); ; {
		page, err := c.store.Unchanged(ctx, before, from, pageLength+1)
		for i := 0; i < min(len(page), pageLength) && ctx.Err() == nil; i++ {
			failure = cmp.Or(failure, c.expireOffsetsOf(ctx, page[i].ID, before))
		}
		if len(page) <= pageLength {
			return cmp.Or(failure, err)
		}
		from = page[pageLength]
	}
}

func (c *Coordinator) expireOffsetsOf(ctx context.Context, id string, before time.Time) error {
	c.mutex.Lock()
	inUse := c.groups[id] != nil
	c.mutex.Unlock()
	if inUse || c.locate(id) != nil {
		return nil
	}
	return c.awaitTurn(ctx, auth.Trusted(), auth.Delete, id, func(t *turn) {
		if t.stored && t.vacant() {
			t.expireBefore = before
		}
	})
}
