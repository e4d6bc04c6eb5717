package group

import (
	"cmp"
	"context"
	"time"
)

// ExpireOffsets drops the offsets that were committed before a time, in the groups
// that have been empty since then, and those groups once they have none. A group
// whose members all died unnoticed becomes empty now.
func (c *Coordinator) ExpireOffsets(ctx context.Context, before time.Time) error {
	ids, err := c.store.Unchanged(ctx, before)
	for i := 0; i < len(ids) && ctx.Err() == nil; i++ {
		c.mutex.Lock()
		inUse := c.groups[ids[i]] != nil
		c.mutex.Unlock()
		if inUse {
			continue
		}
		pending := newPending[struct{}]()
		c.submit(ids[i], call{fail: pending.fail, run: func(t *turn) {
			if t.machine.Vacant() {
				t.expireBefore = before
			}
			t.afterWrite = append(t.afterWrite, func(err error) { pending.settle(struct{}{}, err) })
		}})
		_, failure := pending.Wait(ctx)
		err = cmp.Or(err, failure)
	}
	return err
}
