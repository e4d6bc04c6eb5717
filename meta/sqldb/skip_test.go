package sqldb_test

import (
	"testing"

	"github.com/pico/pico/broker/txn"
	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/internal/checktest"
)

func TestAbandoningALogEndsOnlyTheTransactionsInItsStreams(t *testing.T) {
	onEachDatabase(t, func(c contract) {
		const began = 1000
		ctx, old, next := c.Context(), c.openLog("old"), c.openLog("next")
		streams := map[string]catalog.StreamID{"lost": checktest.Must(c.CreateStream(ctx)), "whole": checktest.Must(c.CreateStream(ctx))}
		checktest.Must(c.Claim(ctx, old, []int{catalog.ShardOf(streams["lost"])}))
		for id, stream := range streams {
			checktest.Must(c.db.Transactions().Update(ctx, id, func(t *txn.Transaction) error {
				t.State, t.Began, t.Streams = txn.Ongoing, began, []catalog.StreamID{stream}
				return nil
			}))
		}
		checktest.Must(c.Fence(ctx, old))
		c.is(c.Commit(ctx, catalog.Checkpoint{Log: old, By: next, Final: true, Abandoned: true}), nil)
		equal(c, checktest.Must(c.db.Transactions().Load(ctx, "lost")).Began, txn.BeganBeforeLoss)
		equal(c, checktest.Must(c.db.Transactions().Load(ctx, "whole")).Began, began)
	})
}
