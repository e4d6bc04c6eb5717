package oracle

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestInitTransactionalProducer(t *testing.T) {
	atEachVersion(t, kmsg.InitProducerID, func(s *side, version int16) {
		orders, p := s.topic("orders", 1), s.transactor("p")
		for _, timeoutMs := range []int32{0, -1, 3_600_001, 1000} {
			p.initialize(version, p.initialization(timeoutMs))
		}
		old := p.ghost()
		for _, each := range []*transactor{p, old.ghost(), p, old.ghost()} {
			each.initialize(version, each.initialization(timeoutMs))
			p.describe()
		}
		p = s.transactor("p")
		p.write(addingProduce, orders, 0, newBatch(1))
		p.initialize(version, p.initialization(timeoutMs))
		p.describe()
		s.inspectPartition(orders, 0)
		for _, impostor := range p.impostors() {
			impostor.initialize(version, impostor.initialization(timeoutMs))
		}
		s.differs("transaction-timeout", func() {
			flink := but(p, func(p *transactor) { p.txnID, p.id, p.epoch = s.name("flink"), -1, -1 })
			flink.initialize(version, flink.initialization(3_600_000))
		})
	})
}

func TestAddPartitionsToTxn(t *testing.T) {
	atEachVersion(t, kmsg.AddPartitionsToTxn, func(s *side, version int16) {
		orders, p := s.topic("orders", 3), s.transactor("p")
		verify := func(p *transactor) {
			req := p.adding(orders, 0, 2)
			req.Transactions[0].VerifyOnly = true
			ask(s, max(version, 4), req)
		}
		verify(p)
		for _, partitions := range [][]int32{{0, 7}, nil, {0, 0}, {1, 0}} {
			p.add(version, orders, partitions...)
			p.describe()
		}
		p.add(version, s.missing(), 0)
		verify(p)
		for _, impostor := range p.impostors() {
			impostor.add(version, orders, 2)
			verify(impostor)
		}
		p.end(4, true)
		s.inspectPartition(orders, 1)
	})
}

func TestTransactionalProduce(t *testing.T) {
	atEachVersion(t, kmsg.Produce, func(s *side, version int16) {
		version = max(version, firstProduce)
		orders, p := s.topic("orders", 3), s.transactor("p")
		end := renewingEnd - 1 + min(version/addingProduce, 1)
		p.write(version, orders, 0, newBatch(1))
		p.add(3, orders, 1)
		again := p.ghost()
		p.write(version, orders, 1, newBatch(1, 2))
		again.ghost().write(version, orders, 1, newBatch(1, 2))
		s.produce(orders, 1, newBatch(3), newBatch(4).from(p.id, p.epoch, 2))
		nameless := p.writing(orders, 1, newBatch(1))
		nameless.TransactionID = nil
		ask(s, version, nameless)
		for _, impostor := range p.impostors()[:4] {
			impostor.write(version, orders, 2, newBatch(1))
		}
		s.inspectPartition(orders, 1)
		late := p.ghost()
		p.end(end, false)
		late.write(version, orders, 1, newBatch(5))
		p.add(3, orders, 1)
		p.write(version, orders, 1, newBatch(6).in(1))
		p.end(end, true)
		for offset := range int64(8) {
			s.readCommitted(12, orders, 1, offset)
		}
		s.transactor("p")
		p.write(version, orders, 1, newBatch(7))
		s.inspectPartition(orders, 0)
		s.inspectPartition(orders, 1)
	})
}

func TestEndTxn(t *testing.T) {
	atEachVersion(t, kmsg.EndTxn, func(s *side, version int16) {
		orders, doomed, p := s.topic("orders", 1), s.topic("doomed", 1), s.transactor("p")
		for _, commit := range []bool{true, false} {
			p.end(version, commit)
			p.describe()
		}
		for _, commit := range []bool{true, false} {
			p.add(3, orders, 0)
			p.write(addingProduce-1, orders, 0, newBatch(1))
			for _, impostor := range p.impostors() {
				impostor.end(version, commit)
			}
			before := p.ghost()
			for _, each := range []*transactor{p, before.ghost()} {
				each.end(version, commit)
			}
			before.ghost().end(version, !commit)
			p.end(version, true)
			p.end(version, false)
			p.describe()
		}
		p.add(3, orders, 0)
		p.add(3, doomed, 0)
		s.deleteTopic(doomed)
		p.end(version, true)
		s.inspectPartition(orders, 0)
	})
}

func TestTransactionsTimeOut(t *testing.T) {
	atEachVersion(t, kmsg.EndTxn, func(s *side, version int16) {
		orders, p := s.topic("orders", 1), s.transactor("p")
		p.initialize(4, p.initialization(1))
		peek(s, 3, p.adding(orders, 0))
		s.await("the timeout", func() bool { return p.state() == "CompleteAbort" })
		p.describe()
		p.ghost().write(addingProduce, orders, 0, newBatch(1))
		p.ghost().add(3, orders, 0)
		p.ghost().end(version, true)
		p.ghost().end(version, false)
		p.initialize(4, p.initialization(timeoutMs))
		s.inspectPartition(orders, 0)
	})
}

func TestAddOffsetsToTxn(t *testing.T) {
	atEachVersion(t, kmsg.AddOffsetsToTxn, func(s *side, version int16) {
		p := s.transactor("p")
		for _, each := range append(p.impostors(), p) {
			each.addOffsets(version, s.name("g"))
		}
		p.describe()
	})
}

func TestTxnOffsetCommit(t *testing.T) {
	atEachVersion(t, kmsg.TxnOffsetCommit, func(s *side, version int16) {
		orders, p, group := s.topic("orders", 2), s.transactor("p"), s.name("g")
		tool := s.member(group)
		p.stage(version, tool, orders, 1, 0)
		for _, commit := range []bool{false, true} {
			p.addOffsets(3, group)
			p.stage(version, tool, orders, 5, 0, 1, 7)
			p.stage(version, tool, s.missing(), 5, 0)
			s.inspectOffsets(group, orders)
			p.end(renewingEnd, commit)
			s.inspectOffsets(group, orders)
		}
		p.addOffsets(3, group)
		for _, impostor := range p.impostors()[:4] {
			impostor.stage(version, tool, orders, 6, 0)
		}
		p.stage(version, but(tool, func(m *member) { m.group, m.generation = s.name("missing"), 1 }), orders, 6, 0)
		m := s.member(group, orders).lead(orders, 0, 1)
		c := s.consumer(1, s.name("consumers"), "a", orders).beat()
		for i, each := range slices.Concat(m.impostors(), c.impostors(), []*member{tool, m, &c.member}) {
			p.stage(version, each, orders, int64(10+i), 0, 1)
		}
		if version >= 3 { // which names the member
			migrated := but(s.transactor("idle"), func(p *transactor) { p.txnID = s.name("migrated") })
			migrated.stage(version, m, orders, 6, 0)
			s.differs("unknown-as-both", func() { migrated.stage(version, but(m, func(m *member) { m.id = "migrated" }), orders, 6, 0) })
		}
		m.commit(8, orders, 99, 1)
		s.inspectOffsets(group, orders)
		p.end(renewingEnd, true)
		s.inspectOffsets(group, orders)
	})
}

func TestListTransactions(t *testing.T) {
	atEachVersion(t, kmsg.ListTransactions, func(s *side, version int16) {
		idle, busy := s.transactor("idle"), s.transactor("busy")
		busy.add(3, s.topic("orders", 1), 0)
		for _, req := range []*kmsg.ListTransactionsRequest{
			{DurationFilterMillis: -1}, {DurationFilterMillis: 3_600_000},
			{DurationFilterMillis: -1, StateFilters: []string{"Ongoing", "ongoing", "Dead"}}, {DurationFilterMillis: -1, StateFilters: []string{"x", "x"}},
			{DurationFilterMillis: -1, ProducerIDFilters: []int64{idle.id, -5}}, {DurationFilterMillis: -1, TransactionalIDPattern: new(".*busy")},
			{DurationFilterMillis: -1, TransactionalIDPattern: new("busy")}, {DurationFilterMillis: -1, TransactionalIDPattern: new("(")},
			{DurationFilterMillis: -1, TransactionalIDPattern: new("")},
		} {
			askAbout(s, version, req, func(r *kmsg.ListTransactionsResponse) {
				r.TransactionStates = only(r.TransactionStates, func(t kmsg.ListTransactionsResponseTransactionState) bool { return s.owns(t.TransactionalID) })
			})
		}
		ask(s, 0, &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{idle.txnID, busy.txnID, busy.txnID, "", s.name("nobody")}})
		ask(s, 0, &kmsg.DescribeTransactionsRequest{})
	})
}

func TestWriteTxnMarkers(t *testing.T) {
	atEachVersion(t, kmsg.WriteTxnMarkers, func(s *side, version int16) {
		orders, p := s.topic("orders", 2), s.transactor("p")
		p.initialize(4, p.initialization(timeoutMs))
		abort := func(epoch int16, t topic, partition int32) {
			ask(s, version, &kmsg.WriteTxnMarkersRequest{Markers: []kmsg.WriteTxnMarkersRequestMarker{{
				ProducerID: p.id, ProducerEpoch: epoch, Topics: []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: t.name, Partitions: []int32{partition}}},
			}}})
		}
		p.write(addingProduce, orders, 0, newBatch(1))
		p.write(addingProduce, orders, 1, newBatch(1))
		abort(p.epoch-1, orders, 0)
		abort(p.epoch, orders, 2)
		abort(p.epoch, s.missing(), 0)
		abort(p.epoch, orders, 0)
		stable := orders.offsetsAt(0, -1)
		stable.IsolationLevel = 1
		ask(s, 7, stable)
		s.differs("forced-aborts", p.describe)
	})
}

func TestDescribeACLs(t *testing.T) {
	atEachVersion(t, kmsg.DescribeACLs, func(s *side, version int16) {
		ask(s, version, &kmsg.DescribeACLsRequest{ResourceType: 1, ResourcePatternType: 1, Operation: 1, PermissionType: 1})
	})
}

// Each producer keeps to one protocol. Its earlier incarnations go on as zombies.
func TestRandomTransactions(t *testing.T) {
	withEachSeed(t, func(s *side, random *rand.Rand) {
		orders, group := s.topic("orders", 2), s.name("g")
		tool, live, zombies := s.member(group), []*transactor{s.transactor("old"), s.transactor("new")}, make([]*transactor, 2)
		for step := range int64(150) {
			which, partition := random.IntN(2), random.Int32N(2)
			p, newer := live[which], int16(which)
			if zombies[which] != nil && random.IntN(6) == 0 {
				p = zombies[which].ghost()
			}
			switch random.IntN(14) {
			case 0, 1, 2, 3:
				if newer == 0 && random.IntN(4) > 0 {
					p.add(3, orders, partition)
				}
				p.write(addingProduce-1+newer, orders, partition, newBatch(random.Int64N(4), 2))
			case 4, 5:
				if newer == 0 && random.IntN(4) > 0 {
					p.addOffsets(3, group)
				}
				p.stage(addingCommit-1+newer, tool, orders, step, partition)
			case 6, 7, 8:
				zombies[which] = p.ghost()
				p.end(renewingEnd-1+newer, random.IntN(2) == 0)
			case 9:
				zombies[which], live[which] = live[which], s.transactor([]string{"old", "new"}[which])
			case 10:
				p.initialize(4, p.initialization(timeoutMs))
			case 11:
				tool.commit(8, orders, step, partition)
				s.produce(orders, partition, newBatch(1))
			case 12:
				s.readCommitted(pick(random, versionsOf(s, kmsg.Fetch)...), orders, partition, random.Int64N(step/4+1))
				s.inspectOffsets(group, orders)
			default:
				p.describe()
				s.inspectPartition(orders, partition)
			}
		}
	})
}
