package kafka

import (
	"cmp"
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/txn"
	"github.com/pico/pico/engine/core"
)

var (
	errHalfAnID     = &refusal{kerr.InvalidRequest, "give both a producer id and its epoch, or neither"}
	errNotAttempted = &refusal{kerr.OperationNotAttempted, "another partition of the request was refused"}
)

// txnCode is [conn.errorCode] for a client that may predate PRODUCER_FENCED.
func (c *conn) txnCode(key kmsg.Key, err error, knowsFenced bool) int16 {
	if errors.Is(err, txn.ErrFenced) && !knowsFenced {
		return c.counted(key, kerr.InvalidProducerEpoch)
	}
	return c.errorCode(key, err)
}

// initProducerID gives an id and an epoch. From v3 a producer can show those that it had.
// One with no transactional id gets a new id all the same, as on Kafka.
func (c *conn) initProducerID(ctx context.Context, req *kmsg.InitProducerIDRequest) kmsg.Response {
	ctx, cancel := context.WithTimeout(ctx, patience(ctx))
	defer cancel()
	var p txn.Producer
	var err error
	switch had := (txn.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}); {
	case (had.ID == -1) != (had.Epoch == -1):
		err = errHalfAnID
	case req.TransactionalID == nil:
		p.ID, err = c.broker.NewProducerID(ctx, c.principal)
	default:
		p, err = c.transactions.Initialize(ctx, c.principal, *req.TransactionalID, had, milliseconds(req.TransactionTimeoutMillis))
	}
	if err != nil {
		p = txn.NoProducer
	}
	return &kmsg.InitProducerIDResponse{ErrorCode: c.txnCode(kmsg.InitProducerID, err, req.Version >= 4), ProducerID: p.ID, ProducerEpoch: p.Epoch}
}

// addPartitionsToTxn adds all the partitions or none. From v4 it is Kafka's brokers that send
// it, for many transactions at once, and perhaps only to check.
func (c *conn) addPartitionsToTxn(ctx context.Context, req *kmsg.AddPartitionsToTxnRequest) kmsg.Response {
	ctx, cancel := context.WithTimeout(ctx, patience(ctx))
	defer cancel()
	response := kmsg.NewPtrAddPartitionsToTxnResponse()
	who := c.principal
	if req.Version >= 4 {
		var err error
		if who, err = who.WithClusterRight(auth.ClusterAction); err != nil {
			return &kmsg.AddPartitionsToTxnResponse{ErrorCode: c.errorCode(kmsg.AddPartitionsToTxn, err)}
		}
	}
	for _, asked := range req.Transactions {
		response.Transactions = append(response.Transactions, kmsg.AddPartitionsToTxnResponseTransaction{
			TransactionalID: asked.TransactionalID, Topics: c.addPartitions(ctx, who, asked, req.Version),
		})
	}
	if req.Version >= 4 {
		return response
	}
	only := kmsg.AddPartitionsToTxnRequestTransaction{TransactionalID: req.TransactionalID, ProducerID: req.ProducerID, ProducerEpoch: req.ProducerEpoch}
	for _, t := range req.Topics {
		only.Topics = append(only.Topics, kmsg.AddPartitionsToTxnRequestTransactionTopic(t))
	}
	for _, t := range c.addPartitions(ctx, who, only, req.Version) {
		older := kmsg.AddPartitionsToTxnResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			older.Partitions = append(older.Partitions, kmsg.AddPartitionsToTxnResponseTopicPartition(p))
		}
		response.Topics = append(response.Topics, older)
	}
	return response
}

func (c *conn) addPartitions(
	ctx context.Context, who auth.Principal, asked kmsg.AddPartitionsToTxnRequestTransaction, version int16,
) (topics []kmsg.AddPartitionsToTxnResponseTransactionTopic) {
	type addition struct {
		stream core.StreamID // 0 for the internal topic, which stands for offsets
		err    error
		code   *int16
	}
	var additions []addition
	var parts txn.Parts
	denied := who.Check(auth.Write, auth.TransactionalID(asked.TransactionalID))
	var err error
	for _, askedTopic := range asked.Topics {
		t := c.findTopicAs(ctx, who, auth.Write, topicRef{name: askedTopic.Topic})
		results := make([]kmsg.AddPartitionsToTxnResponseTransactionTopicPartition, len(askedTopic.Partitions))
		for i, index := range askedTopic.Partitions {
			a := addition{code: &results[i].ErrorCode}
			switch p, missing := c.partition(t, index); {
			case missing != nil:
				a.err, err = missing, errNotAttempted
			case p.CheckNotMirroring() != nil:
				a.err, err = broker.ErrMirroring, errNotAttempted
			case t.Internal():
				parts.Offsets = true
			default:
				a.stream, parts.Streams = p.Stream(), append(parts.Streams, p.Stream())
			}
			additions, results[i].Partition = append(additions, a), index
		}
		topics = append(topics, kmsg.AddPartitionsToTxnResponseTransactionTopic{Topic: askedTopic.Topic, Partitions: results})
	}
	var open txn.Transaction
	if err == nil {
		open, err = c.include(ctx, who, asked.TransactionalID, txn.Producer{ID: asked.ProducerID, Epoch: asked.ProducerEpoch}, parts, !asked.VerifyOnly)
	}
	for _, a := range additions {
		if a.err = cmp.Or(denied, a.err, err); a.err == nil && !open.Has(a.stream) && (a.stream != 0 || !open.Offsets) {
			a.err = txn.ErrNotIncluded
		}
		*a.code = c.txnCode(kmsg.AddPartitionsToTxn, a.err, version >= 2)
	}
	return topics
}

// include returns the producer's open transaction, to which it may first add parts.
func (c *conn) include(ctx context.Context, who auth.Principal, id string, p txn.Producer, parts txn.Parts, add bool) (txn.Transaction, error) {
	if add {
		return c.transactions.Add(ctx, who, id, p, parts)
	}
	return c.transactions.Ongoing(ctx, who, id, p)
}

// addOffsetsToTxn lets the transaction commit offsets, of any group.
func (c *conn) addOffsetsToTxn(ctx context.Context, req *kmsg.AddOffsetsToTxnRequest) kmsg.Response {
	ctx, cancel := context.WithTimeout(ctx, patience(ctx))
	defer cancel()
	err := c.checkOffsetsIn(req.TransactionalID, req.Group)
	if err == nil {
		_, err = c.include(ctx, c.principal, req.TransactionalID, txn.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}, txn.Parts{Offsets: true}, true)
	}
	return &kmsg.AddOffsetsToTxnResponse{ErrorCode: c.txnCode(kmsg.AddOffsetsToTxn, err, req.Version >= 2)}
}

// endTxn answers once the outcome is durable. From v5 each transaction has its own epoch.
func (c *conn) endTxn(ctx context.Context, req *kmsg.EndTxnRequest) kmsg.Response {
	ctx, cancel := context.WithTimeout(ctx, patience(ctx))
	defer cancel()
	next, err := c.transactions.End(ctx, c.principal, req.TransactionalID, txn.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}, req.Commit, req.Version >= 5)
	return &kmsg.EndTxnResponse{ErrorCode: c.txnCode(kmsg.EndTxn, err, req.Version >= 2), ProducerID: next.ID, ProducerEpoch: next.Epoch}
}
