package sqldb_test

import (
	"testing"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/cluster"
	"github.com/pico/pico/broker/topic"
	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/internal/checktest"
)

func TestInAClusterATopicThatIsMadeAgainHasItsFormerShards(t *testing.T) {
	onEachDatabase(t, func(c contract) {
		ctx, topics := c.Context(), c.db.Topics()
		if c.db.Nodes() == nil {
			c.Skip("this database has no cluster")
		}
		for id := range int32(2) {
			checktest.Must(c.db.Nodes().Join(ctx, cluster.Node{ID: id + 1}, "first", func([]cluster.Node) error { return nil }))
		}
		var created byte
		create := func(name string) *broker.Topic {
			created++
			return checktest.Must(topics.CreateTopic(ctx, topic.ID{created}, broker.KafkaSpec(name, 3, nil)))
		}
		create("before")
		orders := create("orders")
		for _, other := range []string{"a", "b"} {
			former := orders
			c.is(topics.DeleteTopic(ctx, former.ID), nil)
			equal(c, create(other).Streams[0], former.Streams[2]+1)
			orders = create("orders")
			equal(c, orders.Streams[0], former.Streams[0]+catalog.Shards)
		}
	})
}
