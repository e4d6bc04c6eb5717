package kafka

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/topic"
)

// newConsumer is a groupConsumer of the consumer protocol.
func (s *testServer) newConsumer(options ...kgo.Opt) *groupConsumer {
	return s.groupConsumer(append(options, kgo.ServerSideBalancer())...)
}

func (c *client) describeConsumers() kmsg.ConsumerGroupDescribeResponseGroup {
	c.t.Helper()
	return ask[*kmsg.ConsumerGroupDescribeResponse](c, &kmsg.ConsumerGroupDescribeRequest{Version: 1, Groups: []string{"app"}}).Groups[0]
}

func TestTheServerSharesATopicAmongConsumers(t *testing.T) {
	for assignor, balancer := range map[string]kgo.GroupBalancer{"uniform": kgo.StickyBalancer(), "range": kgo.RangeBalancer()} {
		t.Run(assignor, func(t *testing.T) {
			inBubble(t, setup{}, func(t *testing.T, s *testServer, c *client) {
				orders, first := c.createTopic("orders", 4), s.newConsumer(kgo.Balancers(balancer))
				wantConsumed(t, c.produceRound(orders, 1), first.consume(4))

				second := s.newConsumer(kgo.Balancers(balancer))
				awaitRebalance()
				first.wantPartitions(2, 2)
				second.wantPartitions(2, 0)
				wantEqual(t, "the assignor", c.describeConsumers().AssignorName, assignor)
				wantConsumed(t, c.produceRound(orders, 2), first.consume(2), second.consume(2))

				first.Close()
				awaitRebalance()
				wantConsumed(t, c.produceRound(orders, 3), second.consume(4))
				c.wantCommitted(orders, 3, 3, 3, 3)
			})
		})
	}
}

func TestAPatternFollowsTopicsThatAppearAndGrow(t *testing.T) {
	inBubble(t, setup{}, func(t *testing.T, s *testServer, c *client) {
		c.createTopic("other", 1)
		g := &groupConsumer{t: t, Client: s.franz(
			kgo.ConsumerGroup("app"), kgo.ServerSideBalancer(), kgo.ConsumeRegex(), kgo.ConsumeTopics("^ord.*"), kgo.DisableAutoCommit())}
		awaitRebalance()
		orders := c.createTopic("orders", 1)
		c.produce(orders, batchOf("first"))
		wantConsumed(t, []string{"first"}, g.consume(1))

		found, err := s.node.Broker.Topics().Find(t.Context(), auth.Trusted(), auth.Describe, "orders")
		if err == nil {
			_, err = s.node.Broker.Topics().Alter(t.Context(), auth.Trusted(), found, false, func(spec *topic.Spec) error { spec.Partitions = 4; return nil })
		}
		if err != nil {
			t.Fatal(err)
		}
		awaitRebalance()
		wantEqual(t, "the assignment", c.describeConsumers().Members[0].Assignment.TopicPartitions,
			[]kmsg.AssignmentTopicPartition{{TopicID: orders.id, Topic: "orders", Partitions: []int32{0, 1, 2, 3}}})
	})
}

func TestARunningGroupChangesProtocolAndBack(t *testing.T) {
	for _, balancer := range []kgo.GroupBalancer{kgo.RangeBalancer(), kgo.CooperativeStickyBalancer()} {
		t.Run(balancer.ProtocolName(), func(t *testing.T) {
			inBubble(t, setup{}, func(t *testing.T, s *testServer, c *client) {
				orders, old := c.createTopic("orders", 4), s.groupConsumer(kgo.Balancers(balancer))
				wantConsumed(t, c.produceRound(orders, 1), old.consume(4))

				fresh := s.newConsumer()
				awaitRebalance()
				c.wantListed(&kmsg.ListGroupsRequest{}, "app consumer Stable")
				wantConsumed(t, c.produceRound(orders, 2), old.consume(2), fresh.consume(2))

				s.restart()
				c = s.dial()
				awaitRebalance()
				wantConsumed(t, c.produceRound(orders, 3), old.consume(2), fresh.consume(2))

				fresh.Close()
				awaitRebalance()
				c.wantListed(&kmsg.ListGroupsRequest{}, "app classic Stable")
				wantConsumed(t, c.produceRound(orders, 4), old.consume(4))
				c.wantCommitted(orders, 4, 4, 4, 4)
			})
		})
	}
}

func TestConsumersOfTheNewProtocolOutliveACrash(t *testing.T) {
	inBubble(t, setup{}, func(t *testing.T, s *testServer, c *client) {
		orders, first := c.createTopic("orders", 4), s.newConsumer()
		awaitRebalance()
		second := s.newConsumer(kgo.InstanceID("host"))
		awaitRebalance()
		before := c.describeConsumers()

		s.crash()
		c = s.dial()
		time.Sleep(2 * time.Minute)
		wantEqual(t, "the group", c.describeConsumers(), before)
		first.wantPartitions(2, 2)
		second.wantPartitions(2, 0)
		wantConsumed(t, c.produceRound(orders, 1), first.consume(2), second.consume(2))

		// This client leaves without naming its instance, which Kafka refuses too.
		id, _ := second.GroupMetadata()
		second.Close()
		pause := &kmsg.ConsumerGroupHeartbeatRequest{Version: 1, Group: "app", MemberID: id, InstanceID: new("host"), MemberEpoch: -2}
		wantCode(t, ask[*kmsg.ConsumerGroupHeartbeatResponse](c, pause).ErrorCode, nil)
		third := s.newConsumer(kgo.InstanceID("host"))
		awaitRebalance()
		third.wantPartitions(2, 0)
		wantEqual(t, "the epoch", c.describeConsumers().Epoch, before.Epoch)
	})
}
