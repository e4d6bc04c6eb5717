package sqldb_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/topic"
	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/internal/checktest"
)

// The engine takes these errors to mean that nothing happened, so a failure of the database must not turn into one.
func TestADatabaseFailureIsNeverReportedAsARejection(t *testing.T) {
	rejections := []error{catalog.ErrConflict, catalog.ErrFenced, catalog.ErrNotFound, broker.ErrNoTopic, broker.ErrTopicExists}
	onEachDatabase(t, func(c contract) {
		ctx, log := c.Context(), c.openLog("a")
		id := checktest.Must(c.CreateStream(ctx))
		lease := checktest.Must(c.Claim(ctx, log, []int{catalog.ShardOf(id)}))[0]
		checkpoint := catalog.Checkpoint{Log: log, By: log, Through: 1, Streams: []catalog.StreamUpdate{{ID: id, End: 1}}}
		commit := func() error { return c.Commit(ctx, checkpoint) }
		trim := func() error { return c.Trim(ctx, lease, id, 1) }
		for table, calls := range map[string][]func() error{
			"logs":    {commit, trim, func() error { return c.Reserve(ctx, log, []string{"key"}) }},
			"streams": {commit, trim, func() error { return c.SetPolicy(ctx, id, catalog.Policy{}) }},
			"counters": {
				func() error {
					return checktest.ErrorOf(c.db.Topics().CreateTopic(ctx, topic.ID{1}, broker.KafkaSpec("t", 1, nil)))
				},
				func() error { return checktest.ErrorOf(c.db.Topics().AlterTopic(ctx, topic.ID{1}, nil)) },
			},
			// A trim fails on its last statement, after it has moved the stream's start.
			"untidy_streams": {trim},
		} {
			c.db.Exec(`ALTER TABLE ` + table + ` RENAME TO hidden`)
			for i, call := range calls {
				err := call()
				if err == nil || !strings.Contains(err.Error(), table) {
					c.Errorf("without table %s, call %d returned %v", table, i, err)
				}
				for _, rejection := range rejections {
					if errors.Is(err, rejection) {
						c.Errorf("without table %s, call %d was rejected: %v", table, i, err)
					}
				}
			}
			c.db.Exec(`ALTER TABLE hidden RENAME TO ` + table)
		}
		equal(c, checktest.Must(c.Streams(ctx, []catalog.StreamID{id})), []catalog.Stream{{ID: id}})
		equal(c, checktest.Must(c.Logs(ctx))[0].Checkpoint, 0)
		c.is(commit(), nil)
	})
}
