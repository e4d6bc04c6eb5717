package group_test

import (
	"errors"
	"testing"
	"time"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/brokertest"
	"github.com/pico/pico/broker/cluster"
	"github.com/pico/pico/broker/group"
	"github.com/pico/pico/broker/group/classic"
	"github.com/pico/pico/internal/bubbletest"
)

func TestOffsetsExpireOnlyInAGroupThatHasBeenEmpty(t *testing.T) {
	bubbletest.Run(t, func(t *testing.T) {
		const retention = time.Hour
		node, ctx, who := brokertest.Start(t, brokertest.Options{}), t.Context(), auth.Trusted()
		must := func(err error) {
			t.Helper()
			if err != nil {
				t.Fatal(err)
			}
		}
		topic, err := node.Broker.Topics().Create(ctx, who, broker.KafkaSpec("t", 2, nil))
		must(err)
		store := node.DB.Groups()
		write := func(id string, snapshot *classic.Snapshot, partition int) {
			lease, err := node.Engine.Lease(cluster.ShardOf(id))
			must(err)
			must(store.Write(ctx, lease, group.Change{GroupID: id, Time: time.Now(), Snapshot: snapshot, Offsets: []group.Offset{{Stream: topic.Streams[partition]}}}))
		}
		write("empty", nil, 0)
		write("died", &classic.Snapshot{State: classic.Stable, Generation: 1, Leader: "m", Members: []classic.Member{{ID: "m", SessionTimeout: time.Minute}}}, 0)
		c := group.New(group.Config{Store: store, Broker: group.BrokerOf(node.Broker)})
		defer c.Close()
		time.Sleep(retention / 2)
		write("empty", nil, 1)

		for _, want := range []map[string]int{{"empty": 1, "died": 1}, {"empty": 0, "died": 1}, {"died": 0}} {
			time.Sleep(retention / 2)
			must(c.ExpireOffsets(ctx, time.Now().Add(-retention)))
			for id, count := range want {
				offsets, err := store.AllOffsets(ctx, id)
				must(err)
				if _, err := store.Load(ctx, id); len(offsets) != count || errors.Is(err, group.ErrNoGroup) != (count == 0) {
					t.Fatalf("at %v %s has %+v, and loads with %v", time.Now(), id, offsets, err)
				}
			}
		}
	})
}
