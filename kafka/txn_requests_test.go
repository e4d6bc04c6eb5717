package kafka

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker/txn"
	"github.com/pico/pico/internal/batch"
)

const txnTimeoutMillis = 60_000

// A transactor is a transactional producer. It has a new connection for each request, and so
// outlives a restart.
type transactor struct {
	s *testServer
	txn.Producer
	id string
	// newer is 1 in the protocol of KIP-890, and raises the versions of its requests.
	newer     int16
	sequences map[int32]int32
}

func inBothProtocols(t *testing.T, test func(t *testing.T, s *testServer, orders testTopic, p *transactor)) {
	t.Helper()
	for newer, name := range []string{"older", "KIP-890"} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, setup{}, func(t *testing.T, s *testServer, c *client) {
				test(t, s, c.createTopic("orders", 2), s.transactor("app", int16(newer)))
			})
		})
	}
}

func (s *testServer) transactor(id string, newer int16) *transactor {
	s.t.Helper()
	r := ask[*kmsg.InitProducerIDResponse](s.dial(), initRequest(id))
	wantCode(s.t, r.ErrorCode, nil)
	return &transactor{s, producerIn(r), id, newer, map[int32]int32{}}
}

func (p *transactor) add(t testTopic, partition int32) int16 {
	return ask[*kmsg.AddPartitionsToTxnResponse](p.s.dial(), &kmsg.AddPartitionsToTxnRequest{
		Version: 3, TransactionalID: p.id, ProducerID: p.ID, ProducerEpoch: p.Epoch,
		Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: t.name, Partitions: []int32{partition}}},
	}).Topics[0].Partitions[0].ErrorCode
}

func (p *transactor) produceRequest(t testTopic, partition int32, value string) *kmsg.ProduceRequest {
	producer := &batch.Producer{ID: p.ID, Epoch: p.Epoch, Sequence: p.sequences[partition], Transactional: true}
	req := t.produceRequest(batch.Build(recordsOf(value), batch.Options{Producer: producer}))
	req.Version, req.TransactionID, req.Topics[0].Partitions[0].Partition = firstAddingProduce-1+p.newer, &p.id, partition
	return req
}

func (p *transactor) write(t testTopic, partition int32, value string) {
	p.s.t.Helper()
	if p.newer == 0 {
		wantCode(p.s.t, p.add(t, partition), nil)
	}
	wantCode(p.s.t, p.s.dial().tryProduce(p.produceRequest(t, partition, value)).ErrorCode, nil)
	p.sequences[partition]++
}

// stage commits an offset in partition 0.
func (p *transactor) stage(m *groupMember, t testTopic, offset int64) int16 {
	if p.newer == 0 {
		ask[*kmsg.AddOffsetsToTxnResponse](p.s.dial(), &kmsg.AddOffsetsToTxnRequest{TransactionalID: p.id, ProducerID: p.ID, ProducerEpoch: p.Epoch})
	}
	plain := m.commitRequest(8, t)
	return ask[*kmsg.TxnOffsetCommitResponse](p.s.dial(), &kmsg.TxnOffsetCommitRequest{
		Version: 4 + p.newer, TransactionalID: p.id, ProducerID: p.ID, ProducerEpoch: p.Epoch,
		Group: plain.Group, MemberID: plain.MemberID, Generation: plain.Generation,
		Topics: []kmsg.TxnOffsetCommitRequestTopic{{Topic: t.name, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Offset: offset}}}},
	}).Topics[0].Partitions[0].ErrorCode
}

func (p *transactor) end(commit bool) int16 {
	r := ask[*kmsg.EndTxnResponse](p.s.dial(), &kmsg.EndTxnRequest{
		Version: 4 + p.newer, TransactionalID: p.id, ProducerID: p.ID, ProducerEpoch: p.Epoch, Commit: commit,
	})
	if r.ErrorCode == 0 && p.newer == 1 {
		p.Producer, p.sequences = txn.Producer{ID: r.ProducerID, Epoch: r.ProducerEpoch}, map[int32]int32{}
	}
	return r.ErrorCode
}

func (p *transactor) state() txn.State {
	return txn.State(ask[*kmsg.DescribeTransactionsResponse](p.s.dial(), &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{p.id}}).TransactionStates[0].State)
}

// wantResolved checks that no transaction is open in the topic, and what has been committed in it.
func (s *testServer) wantResolved(t testTopic, want ...string) {
	s.t.Helper()
	req := t.fetchRequest(0, 0)
	req.IsolationLevel = readCommitted
	var got []string
	for _, result := range s.dial().fetch(req) {
		wantEqual(s.t, "the last stable offset", result.LastStableOffset, result.HighWatermark)
		aborting := map[int64]bool{}
		for data := result.RecordBatches; len(data) > 0; {
			var b batch.Batch
			b, data, _ = batch.First(data)
			for _, a := range result.AbortedTransactions {
				aborting[a.ProducerID] = aborting[a.ProducerID] || a.FirstOffset == b.BaseOffset()
			}
			if aborting[b.ProducerID()] = aborting[b.ProducerID()] && !b.Control(); !b.Control() && !aborting[b.ProducerID()] {
				for r := range b.Records() {
					got = append(got, string(r.Value))
				}
			}
		}
	}
	wantEqual(s.t, "committed", got, want)
}

// wantStableOffset is for partition 0.
func (s *testServer) wantStableOffset(t testTopic, want int64, code *kerr.Error) {
	s.t.Helper()
	c := s.dial()
	got := ask[*kmsg.OffsetFetchResponse](c, &kmsg.OffsetFetchRequest{
		Version: 8, RequireStable: true, Groups: []kmsg.OffsetFetchRequestGroup{{Group: c.outsider().commitRequest(8, t).Group, Topics: t.partitions(0)}},
	}).Groups[0].Topics[0].Partitions[0]
	wantCode(s.t, got.ErrorCode, code)
	wantEqual(s.t, "the offset", got.Offset, want)
}
