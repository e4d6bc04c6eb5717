package kafka

import (
	"context"
	"errors"
	"fmt"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/txn"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/engine/storetest"
	"github.com/pico/pico/internal/batch"
	"github.com/pico/pico/kafka/internal/lookup"
	"github.com/pico/pico/kafka/internal/wire"
)

// hookedTransactions lets a test act right after a read, or keep markers from being struck off.
type hookedTransactions struct {
	txn.Store
	afterLoad chan func()
	stuck     chan struct{}
}

func (h *hookedTransactions) Load(ctx context.Context, id string) (txn.Transaction, error) {
	t, err := h.Store.Load(ctx, id)
	select {
	case hook := <-h.afterLoad:
		hook()
	default:
	}
	return t, err
}

func (h *hookedTransactions) RemoveMarked(ctx context.Context, t txn.Transaction, streams []core.StreamID) (bool, error) {
	if len(h.stuck) > 0 {
		return false, errors.New("injected fault")
	}
	return h.Store.RemoveMarked(ctx, t, streams)
}

func TestACrashBetweenAnyTwoStepsLeavesATransactionWholeOrAbsent(t *testing.T) {
	const undecidedSteps = 3
	for last := range undecidedSteps + 3 {
		t.Run(fmt.Sprint("after step ", last), func(t *testing.T) {
			inBothProtocols(t, func(t *testing.T, s *testServer, orders testTopic, p *transactor) {
				for _, step := range []func(){
					func() { p.write(orders, 0, "a") },
					func() { wantCode(t, p.stage(s.dial().outsider(), orders, 7), nil) },
					func() { p.write(orders, 1, "b") },
					func() { s.failStore(storetest.Put); wantCode(t, p.end(true), nil) },
					func() { s.hooks.stuck <- struct{}{}; s.store.SetHook(nil); time.Sleep(10 * time.Second) },
					func() { <-s.hooks.stuck; time.Sleep(time.Second) },
				}[:last+1] {
					step()
				}
				s.stop()
				s.node.Halt()
				s.store.SetHook(nil)
				s.crash()
				if last < undecidedSteps {
					time.Sleep(wire.Millis(txnTimeoutMillis) + time.Second)
					s.wantResolved(orders)
					s.wantStableOffset(orders, -1, nil)
					return
				}
				synctest.Wait()
				s.wantResolved(orders, "a", "b")
				s.wantStableOffset(orders, 7, nil)
				wantEqual(t, "a record and one marker", s.dial().listOffset(orders.listRequest(7, lookup.LatestOffset)).Offset, 2)
			})
		})
	}
}

func TestTheNextTransactionWaitsUntilTheMarkersAreDurable(t *testing.T) {
	inBothProtocols(t, func(t *testing.T, s *testServer, orders testTopic, p *transactor) {
		p.write(orders, 0, "a")
		resume := s.stallStore(storetest.Put)
		wantCode(t, p.end(true), nil)
		wantCode(t, p.add(orders, 0), kerr.ConcurrentTransactions)
		wantEqual(t, "the state", p.state(), txn.PrepareCommit)
		time.AfterFunc(time.Second, resume)
		p.write(orders, 0, "b")
		wantCode(t, p.end(false), nil)
		synctest.Wait()
		s.wantResolved(orders, "a")
	})
}

func TestABatchNeedsItsPartitionToBeInTheTransaction(t *testing.T) {
	inBubble(t, setup{}, func(t *testing.T, s *testServer, c *client) {
		orders, p := c.createTopic("orders", 2), s.transactor("app", 0)
		wantCode(t, p.add(orders, 0), nil)
		req := p.produceRequest(orders, 1, "it would never get a marker")
		c.send(req)
		wantCode(t, c.produced(req)[0].ErrorCode, kerr.TransactionAbortable)
	})
}

func TestNoMarkerSlipsBetweenTheCheckOfABatchAndItsAppend(t *testing.T) {
	inBubble(t, setup{}, func(t *testing.T, s *testServer, c *client) {
		orders, p := c.createTopic("orders", 2), s.transactor("app", 0)
		wantCode(t, p.add(orders, 0), nil)
		checked, ended := make(chan struct{}), make(chan struct{})
		s.hooks.afterLoad <- func() { close(checked); <-ended }
		req := p.produceRequest(orders, 0, "late")
		c.send(req)
		<-checked
		wantCode(t, p.end(false), nil)
		synctest.Wait()
		close(ended)
		wantCode(t, c.produced(req)[0].ErrorCode, kerr.InvalidTxnState)
		s.wantResolved(orders)
	})
}

func TestNoOffsetIsLeftPendingByATransactionThatEndsAfterItsCheck(t *testing.T) {
	inBubble(t, setup{}, func(t *testing.T, s *testServer, c *client) {
		orders, p := c.createTopic("orders", 2), s.transactor("app", 0)
		s.hooks.afterLoad <- func() { p.end(false) }
		wantCode(t, p.stage(c.outsider(), orders, 7), kerr.TransactionAbortable)
		s.wantStableOffset(orders, -1, nil)
	})
}

func TestPendingOffsetsAreFencedUnstableAndNeverOverwriteALaterCommit(t *testing.T) {
	inBothProtocols(t, func(t *testing.T, s *testServer, orders testTopic, p *transactor) {
		m, other := s.dial().soleMember(nil), s.transactor("other", p.newer)
		zombie := *m
		zombie.generation--
		wantCode(t, p.stage(&zombie, orders, 1), kerr.IllegalGeneration)
		s.wantStableOffset(orders, -1, nil)

		wantCode(t, p.stage(m, orders, 2), nil)
		m.wantCommit(m.commitRequest(8, orders, 3), nil)
		s.wantStableOffset(orders, -1, kerr.UnstableOffsetCommit)
		wantCode(t, p.end(true), nil)
		s.wantStableOffset(orders, 3, nil)

		wantCode(t, p.stage(m, orders, 4), nil)
		wantCode(t, other.stage(m, orders, 5), nil)
		wantCode(t, other.end(true), nil)
		wantCode(t, p.end(true), nil)
		s.wantStableOffset(orders, 5, nil)

		wantCode(t, p.stage(m, orders, 6), nil)
		wantCode(t, other.stage(m, orders, 7), nil)
		wantCode(t, other.end(false), nil)
		wantCode(t, p.end(true), nil)
		s.wantStableOffset(orders, 6, nil)
	})
}

func TestAnUnknownProducerThatIsNoMemberIsToldTheLatter(t *testing.T) {
	inBothProtocols(t, func(t *testing.T, s *testServer, orders testTopic, p *transactor) {
		m := s.dial().soleMember(nil)
		p.id = "migrated"
		wantCode(t, p.stage(m, orders, 1), kerr.InvalidProducerIDMapping)
		m.id = "migrated"
		wantCode(t, p.stage(m, orders, 1), kerr.UnknownMemberID)
		s.wantStableOffset(orders, -1, nil)
	})
}

func TestATimeoutAbortsAndFences(t *testing.T) {
	inBothProtocols(t, func(t *testing.T, s *testServer, orders testTopic, p *transactor) {
		p.write(orders, 0, "a")
		time.Sleep(wire.Millis(txnTimeoutMillis) - time.Second)
		wantEqual(t, "the state", p.state(), txn.Ongoing)
		time.Sleep(2 * time.Second)
		for partition := range int32(2) {
			wantCode(t, s.dial().tryProduce(p.produceRequest(orders, partition, "b")).ErrorCode, kerr.InvalidProducerEpoch)
		}
		wantCode(t, p.end(true), []*kerr.Error{kerr.ProducerFenced, kerr.InvalidTxnState}[p.newer])
		s.wantResolved(orders)
	})
}

func TestAProducerWhoseEpochsRunOutGetsANewID(t *testing.T) {
	inBothProtocols(t, func(t *testing.T, s *testServer, orders testTopic, p *transactor) {
		p.Epoch = math.MaxInt16 - 1
		if _, err := s.hooks.Update(t.Context(), p.id, func(t *txn.Transaction) error { t.Epoch = p.Epoch; return nil }); err != nil {
			t.Fatal(err)
		}
		p.write(orders, 0, "a")
		worn, repeat := *p, *p
		wantCode(t, p.end(true), nil)
		wantCode(t, repeat.end(true), nil)
		wantEqual(t, "the answer to a repeat", repeat.Producer, p.Producer)
		if p.newer == 0 {
			p = s.transactor(p.id, 0)
		}
		if p.ID == worn.ID || p.Epoch != 0 {
			t.Fatalf("%+v has become %+v", worn.Producer, p.Producer)
		}
		wantCode(t, worn.add(orders, 0), kerr.InvalidProducerIDMapping)
		p.write(orders, 0, "b")
		wantCode(t, p.end(true), nil)
		synctest.Wait()
		s.wantResolved(orders, "a", "b")
	})
}

func TestOnlyIdleIDsExpire(t *testing.T) {
	inBothProtocols(t, func(t *testing.T, s *testServer, orders testTopic, p *transactor) {
		idle := s.transactor("idle", 0)
		p.write(orders, 0, "a")
		time.Sleep(time.Second)
		recent := s.transactor("recent", 0)
		if err := s.config.Transactions.ExpireIDs(t.Context(), time.Now().Add(-time.Millisecond)); err != nil {
			t.Fatal(err)
		}
		wantEqual(t, "states", []txn.State{idle.state(), recent.state(), p.state()}, []txn.State{"", txn.Empty, txn.Ongoing})
	})
}

func TestAnOperatorsAbortEndsTheWholeTransactionOrOneThatHangs(t *testing.T) {
	inBothProtocols(t, func(t *testing.T, s *testServer, orders testTopic, p *transactor) {
		found, err := s.node.Broker.Topics().Find(t.Context(), auth.Trusted(), auth.Describe, orders.name)
		if err == nil {
			hung := batch.Build(recordsOf("hung"), batch.Options{Producer: &batch.Producer{ID: 7, Transactional: true}})
			_, err = s.node.Engine.Append(t.Context(), found.Streams[0], core.Append{Batch: hung, Transaction: 1})
		}
		if err != nil {
			t.Fatal(err)
		}
		p.write(orders, 0, "a")
		p.write(orders, 1, "b")
		for _, id := range []int64{7, p.ID} {
			wantCode(t, ask[*kmsg.WriteTxnMarkersResponse](s.dial(), &kmsg.WriteTxnMarkersRequest{Version: 1, Markers: []kmsg.WriteTxnMarkersRequestMarker{{
				ProducerID: id, Topics: []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: orders.name, Partitions: []int32{0}}},
			}}}).Markers[0].Topics[0].Partitions[0].ErrorCode, nil)
		}
		wantCode(t, p.end(true), []*kerr.Error{kerr.ProducerFenced, kerr.InvalidTxnState}[p.newer])
		s.wantResolved(orders)
	})
}

func TestAMarkerHasTheLeaderEpochOfAMigratedTopic(t *testing.T) {
	inBubble(t, setup{}, func(t *testing.T, s *testServer, c *client) {
		orders, p := c.createTopic("orders", 1, "pico.leader.epoch.base", "40"), s.transactor("app", 1)
		for _, commit := range []bool{true, false} {
			p.write(orders, 0, "a")
			wantCode(t, p.end(commit), nil)
			synctest.Wait()
		}
		var epochs []int32
		for b, rest, err := batch.First(c.fetch(orders.fetchRequest(0))[0].RecordBatches); err == nil; b, rest, err = batch.First(rest) {
			epochs = append(epochs, b.LeaderEpoch())
		}
		wantEqual(t, "the epochs", epochs, []int32{40, 40, 40, 40})
	})
}
