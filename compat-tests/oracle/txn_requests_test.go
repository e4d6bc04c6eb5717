package oracle

import (
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// The first versions with an epoch for each transaction.
const addingProduce, addingCommit, renewingEnd = 12, 5, 5

// A transactor is a transactional producer. Kafka's coordinator works in the background, so
// each of its requests is followed by a wait for that to come to rest.
type transactor struct {
	*side
	txnID     string
	id        int64
	epoch     int16
	sequences map[topicPartition]int32
}

func (s *side) transactor(short string) *transactor {
	p := &transactor{side: s, txnID: s.name(short), id: -1, epoch: -1}
	p.initialize(4, p.initialization(timeoutMs))
	return p
}

func (p *transactor) initialization(timeoutMs int32) *kmsg.InitProducerIDRequest {
	return &kmsg.InitProducerIDRequest{TransactionalID: &p.txnID, TransactionTimeoutMillis: timeoutMs, ProducerID: p.id, ProducerEpoch: p.epoch}
}

// initialize asks again while it is told to, as a client does.
func (p *transactor) initialize(version int16, req *kmsg.InitProducerIDRequest) {
	for {
		r := ask(p.side, version, req)
		if r.ErrorCode == 0 {
			p.become(r.ProducerID, r.ProducerEpoch)
		}
		if p.rest(); r.ErrorCode != kerr.ConcurrentTransactions.Code {
			return
		}
		p.steps = p.steps[:len(p.steps)-1]
	}
}

func (p *transactor) become(id int64, epoch int16) {
	if id != p.id || epoch != p.epoch {
		p.id, p.epoch, p.sequences = id, epoch, map[topicPartition]int32{}
	}
}

func (p *transactor) state() string {
	return peek(p.side, 0, &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{p.txnID}}).TransactionStates[0].State
}

func (p *transactor) rest() {
	p.await("the markers", func() bool { return !strings.HasPrefix(p.state(), "Prepare") })
}

func (p *transactor) describe() {
	ask(p.side, 0, &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{p.txnID}})
}

func (p *transactor) adding(t topic, partitions ...int32) *kmsg.AddPartitionsToTxnRequest {
	return &kmsg.AddPartitionsToTxnRequest{
		TransactionalID: p.txnID, ProducerID: p.id, ProducerEpoch: p.epoch, Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: t.name, Partitions: partitions}},
		Transactions: []kmsg.AddPartitionsToTxnRequestTransaction{{
			TransactionalID: p.txnID, ProducerID: p.id, ProducerEpoch: p.epoch,
			Topics: []kmsg.AddPartitionsToTxnRequestTransactionTopic{{Topic: t.name, Partitions: partitions}},
		}},
	}
}

func (p *transactor) add(version int16, t topic, partitions ...int32) {
	ask(p.side, version, p.adding(t, partitions...))
}

func (p *transactor) addOffsets(version int16, group string) {
	ask(p.side, version, &kmsg.AddOffsetsToTxnRequest{TransactionalID: p.txnID, ProducerID: p.id, ProducerEpoch: p.epoch, Group: group})
}

// verifying keeps requests apart that Kafka would check together, and all answer in the version of one.
var verifying sync.Mutex

func (p *transactor) writing(t topic, partition int32, b *draft) *kmsg.ProduceRequest {
	const transactional = 16
	b.from(p.id, p.epoch, p.sequences[topicPartition{t, partition}]).Attributes |= transactional
	req := t.production(partition, b.encode())
	req.TransactionID = &p.txnID
	return req
}

func (p *transactor) write(version int16, t topic, partition int32, b *draft) {
	verifying.Lock()
	defer verifying.Unlock()
	if ask(p.side, version, p.writing(t, partition, b)).Topics[0].Partitions[0].ErrorCode == 0 {
		p.sequences[topicPartition{t, partition}] += b.NumRecords
	}
}

func (p *transactor) stage(version int16, m *member, t topic, offset int64, partitions ...int32) {
	verifying.Lock()
	defer verifying.Unlock()
	asked := kmsg.TxnOffsetCommitRequestTopic{Topic: t.name}
	for _, partition := range partitions {
		asked.Partitions = append(asked.Partitions, kmsg.TxnOffsetCommitRequestTopicPartition{Partition: partition, Offset: offset, LeaderEpoch: 2, Metadata: new("staged")})
	}
	ask(p.side, version, &kmsg.TxnOffsetCommitRequest{
		TransactionalID: p.txnID, ProducerID: p.id, ProducerEpoch: p.epoch,
		Group: m.group, Generation: m.generation, MemberID: m.id, InstanceID: m.instance, Topics: []kmsg.TxnOffsetCommitRequestTopic{asked},
	})
}

func (p *transactor) end(version int16, commit bool) {
	r := ask(p.side, version, &kmsg.EndTxnRequest{TransactionalID: p.txnID, ProducerID: p.id, ProducerEpoch: p.epoch, Commit: commit})
	if r.ErrorCode == 0 && version >= renewingEnd {
		p.become(r.ProducerID, r.ProducerEpoch)
	}
	p.rest()
}

// ghost is a copy that keeps this id and epoch.
func (p *transactor) ghost() *transactor {
	return but(p, func(g *transactor) { g.sequences = maps.Clone(p.sequences) })
}

// impostors have the wrong id or epoch.
func (p *transactor) impostors() []*transactor {
	return []*transactor{
		but(p.ghost(), func(g *transactor) { g.epoch++ }), but(p.ghost(), func(g *transactor) { g.epoch += 5 }),
		but(p.ghost(), func(g *transactor) { g.id += 1 << 40 }), but(p.ghost(), func(g *transactor) { g.txnID = p.name("nobody") }),
		but(p.ghost(), func(g *transactor) { g.txnID = "" }),
	}
}

// readCommitted compares the aborted transactions that have batches in the response. Kafka may
// list later ones too, by where its index has entries.
func (s *side) readCommitted(version int16, t topic, partition int32, offset int64) {
	req := fetchOf(t.at(partition, offset))
	req.IsolationLevel = 1
	askAbout(s, version, req, func(r *kmsg.FetchResponse) {
		p := &r.Topics[0].Partitions[0]
		batches := decodeBatches(s, p.RecordBatches)
		p.AbortedTransactions = slices.DeleteFunc(p.AbortedTransactions, func(a kmsg.FetchResponseTopicPartitionAbortedTransaction) bool {
			return !slices.ContainsFunc(batches, func(b storedBatch) bool { return b.ProducerID == a.ProducerID && b.Offset >= a.FirstOffset })
		})
	})
}

func (s *side) inspectPartition(t topic, partition int32) {
	s.readCommitted(12, t, partition, 0)
	ask(s, 12, fetchOf(t.at(partition, 0)))
	for _, timestamp := range []int64{-1, epoch + 2} {
		req := t.offsetsAt(partition, timestamp)
		req.IsolationLevel = 1
		ask(s, 7, req)
	}
	ask(s, 0, &kmsg.DescribeProducersRequest{Topics: []kmsg.DescribeProducersRequestTopic{{Topic: t.name, Partitions: []int32{partition}}}})
}

func (s *side) inspectOffsets(group string, t topic) {
	for _, stable := range []bool{false, true} {
		for _, req := range []*kmsg.OffsetFetchRequest{offsetsOf(group, []int32{0, 1}, t), offsetsOf(group, nil)} {
			req.RequireStable = stable
			ask(s, 8, req)
		}
	}
}

type topicPartition struct {
	topic
	partition int32
}
