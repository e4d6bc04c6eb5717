package sqldb_test

import (
	"testing"

	"github.com/pico/pico/broker/txn"
	"github.com/pico/pico/engine/catalog"
)

func TestAbandoningALogEndsOnlyTheTransactionsInItsStreams(t *testing.T) {
	onEachDatabase(t, func(c contract) {
		const began = 1000
		ctx, old, next := c.Context(), c.openLog("old"), c.openLog("next")
		streams := map[string]catalog.StreamID{"lost": sure(c.CreateStream(ctx)), "whole": sure(c.CreateStream(ctx))}
		sure(c.Claim(ctx, old, []int{catalog.ShardOf(streams["lost"])}))
		for id, stream := range streams {
			sure(c.db.Transactions().Update(ctx, id, func(t *txn.Transaction) error {
				t.State, t.Began, t.Streams = txn.Ongoing, began, []catalog.StreamID{stream}
				return nil
			}))
		}
		sure(c.Fence(ctx, old))
		c.is(c.Commit(ctx, catalog.Checkpoint{Log: old, By: next, Final: true, Abandoned: true}), nil)
		equal(c, sure(c.db.Transactions().Load(ctx, "lost")).Began, txn.BeganBeforeLoss)
		equal(c, sure(c.db.Transactions().Load(ctx, "whole")).Began, began)
	})
}
