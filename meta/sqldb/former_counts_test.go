package sqldb_test

import (
	"testing"
	"time"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/topic"
	"github.com/pico/pico/internal/checktest"
)

func TestATopicKnowsItsFormerPartitionCounts(t *testing.T) {
	onEachDatabase(t, func(c contract) {
		ctx, topics, id, hourAgo := c.Context(), c.db.Topics(), topic.ID{1}, time.Now().Add(-time.Hour)
		checktest.Must(topics.CreateTopic(ctx, id, broker.KafkaSpec("t", 2, nil)))
		equal(c, checktest.Must(topics.TopicByID(ctx, id)).FormerCounts, nil)
		for _, count := range []int{2, 3, 3, 7, 8} {
			altered := checktest.Must(topics.AlterTopic(ctx, id, func(spec *topic.Spec) error {
				spec.Partitions = count
				return nil
			}))
			equal(c, altered.FormerCounts, checktest.Must(topics.TopicByID(ctx, id)).FormerCounts)
		}
		grown := checktest.Must(topics.TopicByID(ctx, id))
		equal(c, grown.FormerCountsSince(hourAgo), []int{2, 3, 7})
		equal(c, grown.FormerCountsSince(time.Now().Add(time.Hour)), nil)
	})
}

func TestPartitionsThatTheLastReleaseAddsLeaveAFormerCount(t *testing.T) {
	onEachDatabase(t, func(c contract) {
		if c.db.Nodes() == nil {
			c.Skip("this database has no cluster")
		}
		ctx, topics, id := c.Context(), c.db.Topics(), topic.ID{1}
		checktest.Must(topics.CreateTopic(ctx, id, broker.KafkaSpec("t", 2, nil)))
		c.db.Exec(`INSERT INTO streams (number, topic, partition_index) VALUES (3, 1, 2), (4, 1, 3)`)
		equal(c, checktest.Must(topics.TopicByID(ctx, id)).FormerCountsSince(time.Now().Add(-time.Hour)), []int{2})
	})
}
