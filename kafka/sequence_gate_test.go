package kafka

import (
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/engine/objstore"
	"github.com/pico/pico/engine/storetest"
	"github.com/pico/pico/engine/vfstest"
	"github.com/pico/pico/internal/bubbletest"
)

// refuseFirstBatch has the store refuse sequence 0 of a producer that the
// partition does not know, and then recover.
func refuseFirstBatch(s *testServer, c *client) testTopic {
	orders := c.createOldTopic("orders", 2)
	s.failStore(storetest.Put)
	wantCode(c.t, c.tryProduce(orders.produceRequest(batchOf("other"))).ErrorCode, kerr.RequestTimedOut)
	wantCode(c.t, c.tryProduce(orders.produceRequest(sequenced(0, 0, "first"))).ErrorCode, kerr.NotEnoughReplicas)
	s.store.SetHook(nil)
	for s.node.Engine.Ready() != nil {
		time.Sleep(100 * time.Millisecond)
	}
	return orders
}

func TestALaterSequenceCannotOvertakeARefusedOne(t *testing.T) {
	inBubble(t, setup{}, func(t *testing.T, s *testServer, c *client) {
		orders := refuseFirstBatch(s, c)
		second := orders.produceRequest(sequenced(0, 1, "second"), sequenced(0, 0, "another partition"))
		c.send(second)
		results := c.produced(second)
		wantCode(t, results[0].ErrorCode, kerr.NotEnoughReplicas)
		wantCode(t, results[1].ErrorCode, nil)

		c.produce(orders, sequenced(0, 0, "first"))
		c.produce(orders, sequenced(0, 1, "second"))
		c.wantStored(orders, "other", "first", "second")
	})
}

func TestALaterSequenceCannotOvertakeOneLostWithItsLog(t *testing.T) {
	bubbletest.Run(t, func(t *testing.T) {
		disk := vfstest.NewDisk()
		s := startServer(t, setup{pipes: true, store: objstore.NewDir(disk, "file:///disk")})
		c := s.dial()
		orders := c.createOldTopic("orders", 2)
		c.produce(orders, batchOf("other")) // so that an unknown producer may start anywhere

		var failing atomic.Pointer[string]
		fail := make(chan struct{})
		disk.SetHook(func(op vfstest.Op, name string) error {
			if op == vfstest.Sync && failing.CompareAndSwap(nil, &name) {
				<-fail
				return errors.New("the sync failed")
			}
			if file := failing.Load(); op == vfstest.Write && file != nil && *file == name {
				return errors.New("the write failed")
			}
			return nil
		})
		syncing := orders.produceRequest(batchOf("in the failing sync"))
		syncing.Topics[0].Partitions[0].Partition = 1
		s.dial().sendInBackground(syncing)
		first, second := orders.produceRequest(sequenced(0, 0, "first")), orders.produceRequest(sequenced(0, 1, "second"))
		c.sendInBackground(first)
		close(fail)
		time.Sleep(time.Second)
		if err := s.node.Engine.Ready(); err != nil {
			t.Fatalf("there is no new log: %v", err)
		}

		c.send(second) // before the producer has heard of the first
		wantCode(t, c.produced(first)[0].ErrorCode, kerr.RequestTimedOut)
		wantCode(t, c.produced(second)[0].ErrorCode, kerr.NotEnoughReplicas)
		c.wantClosed()

		c = s.dial()
		c.wantStored(orders, "other")
		c.produce(orders, sequenced(0, 0, "first"))
		c.produce(orders, sequenced(0, 1, "second"))
		c.wantStored(orders, "other", "first", "second")
	})
}

func TestAConnectionWhoseRefusedBatchNeverReturnsIsClosed(t *testing.T) {
	inBubble(t, setup{}, func(t *testing.T, s *testServer, c *client) {
		orders := refuseFirstBatch(s, c)
		s.dial().produce(orders, sequenced(0, 0, "first"))
		time.Sleep(maxHoldTime + time.Second)
		wantCode(t, c.tryProduce(orders.produceRequest(sequenced(0, 1, "second"))).ErrorCode, kerr.NotEnoughReplicas)
		c.wantClosed()
		wantEqual(t, "offset", s.dial().produce(orders, sequenced(0, 1, "second")), 2)
	})
}

func TestAConnectionWithTooManyRefusedBatchesIsAnsweredAndClosed(t *testing.T) {
	c := startServer(t, setup{}).dial()
	req := testTopic{name: "missing"}.produceRequest()
	for i := range int32(maxHolds + 1) {
		req.Topics[0].Partitions = append(req.Topics[0].Partitions, kmsg.ProduceRequestTopicPartition{Partition: i, Records: sequenced(0, 0, "a")})
	}
	wantCode(t, c.tryProduce(req).ErrorCode, kerr.UnknownTopicOrPartition)
	c.wantClosed()
}
