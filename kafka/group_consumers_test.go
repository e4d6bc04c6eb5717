package kafka

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// groupConsumer is a real consumer of "orders" in the group "app".
type groupConsumer struct {
	*kgo.Client
	t testing.TB

	mutex          sync.Mutex
	owned, revoked int // partitions
}

func (s *testServer) groupConsumer(options ...kgo.Opt) *groupConsumer {
	g := &groupConsumer{t: s.t}
	count := func(owned, revoked int) func(context.Context, *kgo.Client, map[string][]int32) {
		return func(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
			g.mutex.Lock()
			defer g.mutex.Unlock()
			g.owned += owned * len(partitions["orders"])
			g.revoked += revoked * len(partitions["orders"])
		}
	}
	g.Client = s.franz(append(options,
		kgo.ConsumerGroup("app"), kgo.ConsumeTopics("orders"), kgo.DisableAutoCommit(),
		kgo.OnPartitionsAssigned(count(1, 0)), kgo.OnPartitionsRevoked(count(-1, 1)),
	)...)
	return g
}

// awaitRebalance gives a group in a bubble the time to rebalance, but no session the time to end.
func awaitRebalance() { time.Sleep(20 * time.Second) }

func (g *groupConsumer) wantPartitions(owned, revoked int) {
	g.t.Helper()
	g.mutex.Lock()
	defer g.mutex.Unlock()
	wantEqual(g.t, "the partitions owned, and revoked so far", []int{g.owned, g.revoked}, []int{owned, revoked})
}

func (g *groupConsumer) generation() int32 {
	_, generation := g.GroupMetadata()
	return generation
}

// consume reads at least count records, and commits them.
func (g *groupConsumer) consume(count int) (values []string) {
	g.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), hangTime)
	defer cancel()
	for len(values) < count {
		fetches := g.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			g.t.Fatalf("after %v: %v", values, err)
		}
		fetches.EachRecord(func(r *kgo.Record) { values = append(values, string(r.Value)) })
	}
	if err := g.CommitUncommittedOffsets(ctx); err != nil {
		g.t.Fatal(err)
	}
	return values
}

// produceRound puts a record in each of four partitions, and returns their values.
func (c *client) produceRound(t testTopic, round int) (values []string) {
	var batches [][]byte
	for partition := range 4 {
		values = append(values, fmt.Sprint(round, "-", partition))
		batches = append(batches, batchOf(values[partition]))
	}
	c.produce(t, batches...)
	return values
}

func wantConsumed(t testing.TB, want []string, got ...[]string) {
	t.Helper()
	wantEqual(t, "the records consumed", slices.Sorted(slices.Values(slices.Concat(got...))), want)
}

func TestConsumersShareATopic(t *testing.T) {
	for _, test := range []struct {
		balancer kgo.GroupBalancer
		revoked  int // from the first consumer, when the second comes
	}{{kgo.RangeBalancer(), 4}, {kgo.CooperativeStickyBalancer(), 2}} {
		t.Run(test.balancer.ProtocolName(), func(t *testing.T) {
			inBubble(t, setup{}, func(t *testing.T, s *testServer, c *client) {
				orders, first := c.createTopic("orders", 4), s.groupConsumer(kgo.Balancers(test.balancer))
				wantConsumed(t, c.produceRound(orders, 1), first.consume(4))

				second := s.groupConsumer(kgo.Balancers(test.balancer))
				awaitRebalance()
				first.wantPartitions(2, test.revoked)
				second.wantPartitions(2, 0)
				wantConsumed(t, c.produceRound(orders, 2), first.consume(2), second.consume(2))

				first.Close()
				awaitRebalance()
				wantConsumed(t, c.produceRound(orders, 3), second.consume(4))
				c.wantCommitted(orders, 3, 3, 3, 3)
			})
		})
	}
}

func TestStaticConsumersRestartWithNoRebalance(t *testing.T) {
	inBubble(t, setup{}, func(t *testing.T, s *testServer, c *client) {
		orders := c.createTopic("orders", 4)
		consumers := make([]*groupConsumer, 2)
		start := func(i int) {
			// This client's leader asks for a rebalance unless it comes to the same plan again.
			consumers[i] = s.groupConsumer(kgo.InstanceID(fmt.Sprint("host-", i)), kgo.Balancers(kgo.RangeBalancer()))
			awaitRebalance()
		}
		start(0)
		start(1)
		generation := consumers[0].generation()
		for i := range consumers {
			consumers[i].Close()
			start(i)
			wantConsumed(t, c.produceRound(orders, i), consumers[0].consume(2), consumers[1].consume(2))
			wantEqual(t, "the generation", consumers[i].generation(), generation)
		}
	})
}

func TestConsumerCarriesOnAcrossARestart(t *testing.T) {
	s := startServer(t, setup{})
	c := s.dial()
	orders := c.createTopic("orders", 4)
	// A heartbeat that finds no server would make this client rejoin of its own accord.
	first := s.groupConsumer(kgo.HeartbeatInterval(time.Minute), kgo.SessionTimeout(10*time.Minute))
	wantConsumed(t, c.produceRound(orders, 1), first.consume(4))

	s.restart()
	c = s.dial()
	wantConsumed(t, c.produceRound(orders, 2), first.consume(4))
	wantEqual(t, "the generation", first.generation(), 1)
	first.Close()

	s.crash()
	second := s.groupConsumer()
	wantConsumed(t, s.dial().produceRound(orders, 3), second.consume(4))
	wantEqual(t, "the generation after an empty one", second.generation(), 3)
}
