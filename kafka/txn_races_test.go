package kafka

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/txn"
	"github.com/pico/pico/engine/storetest"
)

func TestAFailedMarkerIsNotStruckOffAndAllWaitForIt(t *testing.T) {
	inBothProtocols(t, func(t *testing.T, s *testServer, orders testTopic, p *transactor) {
		p.write(orders, 0, "a")
		s.failStore(storetest.Put)
		wantCode(t, p.end(true), nil)
		time.Sleep(2 * time.Minute) // attempts at the marker have ended
		wantCode(t, p.add(orders, 1), kerr.ConcurrentTransactions)
		wantCode(t, ask[*kmsg.InitProducerIDResponse](s.dial(), &kmsg.InitProducerIDRequest{
			Version: 4, TransactionalID: &p.id, TransactionTimeoutMillis: txnTimeoutMillis, ProducerID: -1, ProducerEpoch: -1,
		}).ErrorCode, kerr.ConcurrentTransactions)
		s.stop()
		s.node.Halt()
		s.store.SetHook(nil)
		s.crash()
		synctest.Wait()
		s.wantResolved(orders, "a")
	})
}

func TestALateRemovalLeavesTheNextTransactionsMarkers(t *testing.T) {
	inBothProtocols(t, func(t *testing.T, s *testServer, orders testTopic, p *transactor) {
		p.write(orders, 0, "a")
		wantCode(t, p.end(true), nil)
		p.write(orders, 0, "b")
		s.failStore(storetest.Put)
		wantCode(t, p.end(true), nil)
		second, _ := s.hooks.Load(t.Context(), p.id)
		first := second
		first.Number--
		if _, err := s.hooks.RemoveMarked(t.Context(), first, second.Streams); err != nil {
			t.Fatal(err)
		}
		wantEqual(t, "the state", p.state(), second.State)
	})
}

func TestLateOffsetsCannotJoinTheNextTransaction(t *testing.T) {
	inBubble(t, setup{}, func(t *testing.T, s *testServer, c *client) {
		orders, p := c.createTopic("orders", 2), s.transactor("app", 0)
		s.hooks.afterLoad <- func() { p.end(false); p.add(orders, 0) }
		wantCode(t, p.stage(c.outsider(), orders, 7), kerr.TransactionAbortable)
	})
}

func TestNothingBeginsUntilTheMarkersAreStruckOff(t *testing.T) {
	inBothProtocols(t, func(t *testing.T, s *testServer, orders testTopic, p *transactor) {
		p.write(orders, 0, "a")
		s.hooks.stuck <- struct{}{}
		wantCode(t, p.end(true), nil)
		wantCode(t, p.add(orders, 1), kerr.ConcurrentTransactions)
		wantCode(t, ask[*kmsg.InitProducerIDResponse](s.dial(), &kmsg.InitProducerIDRequest{
			Version: 4, TransactionalID: &p.id, TransactionTimeoutMillis: txnTimeoutMillis, ProducerID: -1, ProducerEpoch: -1,
		}).ErrorCode, kerr.ConcurrentTransactions)
	})
}

// Under KIP-890 a producer may abort with nothing begun. That must not reach the last transaction.
func TestAnAbortInTheNextEpochCannotUndoACommitThatAwaitsItsMarkers(t *testing.T) {
	inBubble(t, setup{}, func(t *testing.T, s *testServer, c *client) {
		orders, p := c.createTopic("orders", 1), s.transactor("app", 1)
		p.write(orders, 0, "a")
		s.hooks.stuck <- struct{}{}
		wantCode(t, p.end(true), nil)
		wantCode(t, p.end(false), kerr.ConcurrentTransactions)
		wantEqual(t, "the state", p.state(), txn.PrepareCommit)
	})
}

// The log is slow for 7 s while the last transaction's marker is written. Two batches are in flight.
func TestNoBatchOvertakesOneRefusedWithConcurrentTransactions(t *testing.T) {
	inBubble(t, setup{}, func(t *testing.T, s *testServer, c *client) {
		orders, p := c.createTopic("orders", 2), s.transactor("app", 1)
		c.produce(orders, batchOf("old")) // partition 0 has a record, and does not know p
		p.write(orders, 1, "a")
		resume := s.stallStore(storetest.Put)
		wantCode(t, p.end(true), nil)
		time.AfterFunc(7*time.Second, resume)
		first := p.produceRequest(orders, 0, "first")
		p.sequences[0]++
		second := p.produceRequest(orders, 0, "second")
		c.send(first, second)
		wantCode(t, c.produced(first)[0].ErrorCode, kerr.ConcurrentTransactions)
		wantCode(t, c.produced(second)[0].ErrorCode, kerr.NotEnoughReplicas)
		wantCode(t, c.tryProduce(first).ErrorCode, nil)
	})
}

type flakyTopics struct {
	broker.Catalog
	fail *atomic.Bool
}

func (f flakyTopics) TopicByName(ctx context.Context, name string) (*broker.Topic, error) {
	if f.fail.Swap(false) {
		return nil, errors.New("injected fault")
	}
	return f.Catalog.TopicByName(ctx, name)
}

func TestAFailedLookUpIsNotFatalToATransactionalProducer(t *testing.T) {
	for newer := range int16(2) {
		t.Run(fmt.Sprint(newer), func(t *testing.T) {
			fail := new(atomic.Bool)
			inBubble(t, setup{broker: func(c *broker.Config) { c.Catalog = flakyTopics{c.Catalog, fail} }}, func(t *testing.T, s *testServer, c *client) {
				orders, p := c.createTopic("orders", 2), s.transactor("app", newer)
				if newer == 0 {
					wantCode(t, p.add(orders, 0), nil)
				}
				s.restart() // the cache of topics is cold
				fail.Store(true)
				if err := kerr.ErrorForCode(s.dial().tryProduce(p.produceRequest(orders, 0, "a")).ErrorCode); err != nil && !kerr.IsRetriable(err) {
					t.Fatalf("a passing fault gave %v", err)
				}
			})
		})
	}
}

func TestAnOperatorIsNotToldOfAnAbortThatDidNotHappen(t *testing.T) {
	inBothProtocols(t, func(t *testing.T, s *testServer, orders testTopic, p *transactor) {
		p.write(orders, 0, "a")
		s.failStore(storetest.Put)
		wantCode(t, p.end(true), nil)
		synctest.Wait() // the commit marker is admitted, and not durable
		wantCode(t, ask[*kmsg.WriteTxnMarkersResponse](s.dial(), &kmsg.WriteTxnMarkersRequest{Version: 1, Markers: []kmsg.WriteTxnMarkersRequestMarker{{
			ProducerID: p.ID, ProducerEpoch: p.Epoch, Topics: []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: orders.name, Partitions: []int32{0}}},
		}}}).Markers[0].Topics[0].Partitions[0].ErrorCode, kerr.RequestTimedOut)
	})
}

// Another node has decided it, and this one has yet to hear, and to write its marker.
func TestABatchCannotJoinATransactionThatIsDecided(t *testing.T) {
	inBubble(t, setup{}, func(t *testing.T, s *testServer, c *client) {
		orders, p := c.createTopic("orders", 1), s.transactor("app", 0)
		wantCode(t, p.add(orders, 0), nil)
		if _, err := s.hooks.Update(t.Context(), p.id, func(open *txn.Transaction) error {
			open.State, open.Marking = txn.PrepareCommit, open.Producer
			return nil
		}); err != nil {
			t.Fatal(err)
		}
		wantCode(t, c.tryProduce(p.produceRequest(orders, 0, "late")).ErrorCode, kerr.TransactionAbortable)
	})
}
