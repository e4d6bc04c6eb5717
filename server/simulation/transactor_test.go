package simulation

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/server/historytest"
)

// The transactors are in one group, which assigns the input partition to one of them. Each of its transactions
// consumes one offset of the input.
var (
	copyGroup = coordinated{id: "copiers"}
	copyInput = kept
)

// lostRights has the errors that a transactor may get after a timeout, a rebalance or a late request of its own.
var lostRights = []*kerr.Error{
	kerr.ProducerFenced, kerr.InvalidProducerEpoch, kerr.InvalidTxnState, kerr.TransactionAbortable, kerr.ConcurrentTransactions,
	kerr.IllegalGeneration, kerr.UnknownMemberID, kerr.RebalanceInProgress,
}

type transactor struct {
	*client
	member member
	// legacy is the protocol before KIP-890, in which a producer keeps its epoch.
	legacy bool
	id     coordinated
	self   *identity // nil until it has one
	// position is the input's next offset, or -1 if it must be looked up.
	position    int64
	transaction string
}

func newTransactor(c *client) func() {
	t := &transactor{client: c, member: member{client: c, group: copyGroup}, legacy: c.dice.chance(0.4), id: coordinated{c.unique("id"), 1}, position: -1}
	c.history.Add(historytest.Event{Client: copyGroup.id, Note: "gains " + c.name})
	return t.round
}

func (t *transactor) version(legacy, modern int16) int16 {
	if t.legacy {
		return legacy
	}
	return modern
}

func (t *transactor) round() {
	if !t.member.stays() {
		t.position = -1
		t.member.join()
	}
	if t.member.assigned && t.position < 0 {
		if offset, found := t.lookUp(copyGroup, copyInput, false); found {
			t.position = max(offset, 0)
		}
	}
	if t.self == nil {
		if t.self = t.initialize(t.id, &t.id.id); t.self == nil {
			return
		}
	}
	t.transaction = t.unique("transaction")
	unanswered := t.unanswered
	written := t.write(kept) && t.consume() && t.write(pick(t.dice, sharedPartitions...)) && t.write(pick(t.dice, sharedPartitions...))
	if t.happens(clientNaps) { // for good, so that only the timeout ends its transaction
		t.id.id, t.self, t.position = t.unique("id"), nil, -1
		return
	}
	commit := written && t.dice.chance(0.8)
	ended := t.end(commit)
	if !ended || !commit {
		t.position = -1
	}
	// Without a new epoch, a late request would be mistaken for part of the next transaction. Kafka has the same
	// problem.
	if !ended || !written || t.legacy && t.unanswered > unanswered {
		t.self = nil
	}
}

// tryAFewTimes sends a request up to a few times, and reports whether it succeeded.
func (t *transactor) tryAFewTimes(try func() int16) bool {
	if t.happens(clientNaps) {
		time.Sleep(t.dice.upTo(2 * sessionTimeout))
	}
	for range 5 {
		if code := try(); !retriable(code) && code != kerr.ConcurrentTransactions.Code {
			return code == 0
		}
		t.think()
	}
	return false
}

func (t *transactor) write(p partition) bool {
	b := []batch{t.newBatch(p, t.self, historytest.Send{Transaction: t.transaction})}
	return (!t.legacy || t.tryAFewTimes(func() int16 {
		_, code := send(t.client, t.id, &kmsg.AddPartitionsToTxnRequest{
			Version: 3, TransactionalID: t.id.id, ProducerID: t.self.id, ProducerEpoch: t.self.epoch,
			Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: p.topic, Partitions: []int32{p.index}}},
		}, func(r *kmsg.AddPartitionsToTxnResponse) int16 { return r.Topics[0].Partitions[0].ErrorCode }, lostRights...)
		return code
	})) && t.tryAFewTimes(func() int16 {
		_, code := t.produce(kmsg.ProduceRequest{Version: t.version(11, 12), TransactionID: &t.id.id}, b, lostRights...)
		return code
	})
}

func (t *transactor) consume() bool {
	if t.position < 0 {
		return true
	}
	from := t.position
	t.position++
	return (!t.legacy || t.tryAFewTimes(func() int16 {
		_, code := send(t.client, t.id, &kmsg.AddOffsetsToTxnRequest{
			Version: 3, TransactionalID: t.id.id, ProducerID: t.self.id, ProducerEpoch: t.self.epoch, Group: copyGroup.id,
		}, func(r *kmsg.AddOffsetsToTxnResponse) int16 { return r.ErrorCode }, lostRights...)
		return code
	})) && t.tryAFewTimes(func() int16 {
		began := t.history.Now()
		_, code := send(t.client, copyGroup, &kmsg.TxnOffsetCommitRequest{
			Version: t.version(3, 5), TransactionalID: t.id.id, ProducerID: t.self.id, ProducerEpoch: t.self.epoch,
			Group: copyGroup.id, Generation: t.member.generation, MemberID: t.member.id,
			Topics: []kmsg.TxnOffsetCommitRequestTopic{{Topic: copyInput.topic, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{
				{Partition: copyInput.index, Offset: from + 1, LeaderEpoch: -1},
			}}},
		}, func(r *kmsg.TxnOffsetCommitResponse) int16 { return r.Topics[0].Partitions[0].ErrorCode }, lostRights...)
		if code == 0 { // no transaction commits without this
			t.record(began, historytest.Event{Commit: &historytest.Commit{
				Group: copyGroup.id, Partition: copyInput.String(), From: from, Offset: from + 1, Transaction: t.transaction, Outcome: historytest.Done,
			}})
		}
		return code
	})
}

func (t *transactor) end(commit bool) bool {
	return t.tryAFewTimes(func() int16 {
		began, consumes := t.history.Now(), t.position >= 0
		answer, code := send(t.client, t.id, &kmsg.EndTxnRequest{
			Version: t.version(3, 5), TransactionalID: t.id.id, ProducerID: t.self.id, ProducerEpoch: t.self.epoch, Commit: commit,
		}, func(r *kmsg.EndTxnResponse) int16 { return r.ErrorCode }, lostRights...)
		ending := historytest.Event{Began: began, Ending: &historytest.Ending{Transaction: t.transaction, Commit: commit, Outcome: outcomeOf(code)}}
		if t.record(began, ending); consumes {
			ending.Client = copyGroup.id // whose progress this is too
			t.history.Add(ending)
		}
		if code == 0 && !t.legacy {
			t.self = newIdentity(answer.ProducerID, answer.ProducerEpoch)
		}
		return code
	})
}
