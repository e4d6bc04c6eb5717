package kafka

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestAProducerGoesOnInATopicThatIsMadeAgain(t *testing.T) {
	inBubble(t, setup{}, func(t *testing.T, s *testServer, c *client) {
		orders := c.createTopic("orders", 1)
		c.produce(orders, sequenced(0, 0, "a", "b"))
		for i, sender := range []*client{c, s.dial()} {
			ask[kmsg.Response](c, orders.deleteRequest())
			orders = c.createTopic("orders", 1)
			next := int32(2 + 2*i)
			sender.produce(orders, sequenced(0, next, "c"))
			sender.produce(orders, sequenced(0, next, "c"))
			sender.produce(orders, sequenced(0, next+1, "d"))
			c.wantStored(orders, "c", "d")
		}
	})
}

func TestFranzGoesOnInATopicThatIsMadeAgain(t *testing.T) {
	inBubble(t, setup{}, func(t *testing.T, s *testServer, c *client) {
		producer := s.franz(kgo.DefaultProduceTopic("orders"))
		for _, value := range []string{"a", "b"} {
			orders := c.createTopic("orders", 1)
			if err := producer.ProduceSync(t.Context(), kgo.StringRecord(value)).FirstErr(); err != nil {
				t.Fatal(err)
			}
			c.wantStored(orders, value)
			ask[kmsg.Response](c, orders.deleteRequest())
			producer.PurgeTopicsFromProducing("orders") // with any broker, franz-go adopts a new topic id only after this
		}
	})
}

func TestABatchOnAnotherConnectionCannotOvertakeARefusedOne(t *testing.T) {
	inBubble(t, setup{}, func(t *testing.T, s *testServer, c *client) {
		orders, other := refuseFirstBatch(s, c), s.dial()
		for range 3 {
			wantCode(t, other.tryProduce(orders.produceRequest(sequenced(0, 1, "second"))).ErrorCode, kerr.NotEnoughReplicas)
		}
		other.produce(orders, sequenced(0, 0, "first"))
		other.produce(orders, sequenced(0, 1, "second"))
		c.wantStored(orders, "other", "first", "second")
	})
}

// The Java producer splits a batch that is too large, and sends the parts under the same sequences.
func TestABatchCannotOvertakeOneThatIsSplit(t *testing.T) {
	inBubble(t, setup{}, func(t *testing.T, _ *testServer, c *client) {
		orders, half := c.createTopic("orders", 1), strings.Repeat("x", 600<<10)
		wantCode(t, c.tryProduce(orders.produceRequest(sequenced(0, 0, half, half))).ErrorCode, kerr.MessageTooLarge)
		wantCode(t, c.tryProduce(orders.produceRequest(sequenced(0, 2, "last"))).ErrorCode, kerr.NotEnoughReplicas)
		c.produce(orders, sequenced(0, 0, half))
		c.produce(orders, sequenced(0, 1, half))
		wantEqual(t, "the offset of the last batch", c.tryProduce(orders.produceRequest(sequenced(0, 2, "last"))).BaseOffset, 2)
	})
}

func TestABatchCannotOvertakeOneThatWasRefusedWhileItsTopicWasGone(t *testing.T) {
	for version, code := range map[int16]*kerr.Error{12: kerr.UnknownTopicOrPartition, firstProduceByID: kerr.UnknownTopicID} {
		inBubble(t, setup{}, func(t *testing.T, s *testServer, c *client) {
			orders := c.createTopic("orders", 1)
			send := func(c *client, sequence int32, value string) int16 {
				req := orders.produceRequest(sequenced(0, sequence, value))
				req.Version = version
				return c.tryProduce(req).ErrorCode
			}
			wantCode(t, send(c, 0, "old"), nil)
			ask[kmsg.Response](c, orders.deleteRequest())
			wantCode(t, send(c, 1, "first"), code)

			orders, c = c.createTopic("orders", 1), s.dial()
			wantCode(t, send(c, 2, "second"), kerr.NotEnoughReplicas)
			if send(c, 1, "first") != 0 {
				wantCode(t, send(c, 1, "first"), nil)
			}
			wantCode(t, send(c, 2, "second"), nil)
			c.wantStored(orders, "first", "second")
		})
	}
}
