package txns

import (
	"cmp"
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/produce"
	"github.com/pico/pico/broker/txn"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/kafka/internal/codes"
	"github.com/pico/pico/kafka/internal/lookup"
	"github.com/pico/pico/kafka/internal/wire"
)

var errNotAttempted = codes.New(kerr.OperationNotAttempted, "another partition of the request was refused")

// AddPartitionsToTxnLayout is the layout of the request.
var AddPartitionsToTxnLayout = wire.Object(
	wire.Between(0, 3, wire.Text), wire.Between(0, 3, wire.Fixed(10)), wire.Between(0, 3, wire.TopicsAndIndexes),
	wire.Since(4, wire.Objects(wire.Text, wire.Fixed(11), wire.TopicsAndIndexes)))

// AddPartitionsToTxn adds all the partitions or none. From v4 only Kafka's brokers send it, for many transactions at
// once, and perhaps only to verify.
func (h Handler) AddPartitionsToTxn(ctx context.Context, c *wire.Call, req *kmsg.AddPartitionsToTxnRequest) kmsg.Response {
	response := kmsg.NewPtrAddPartitionsToTxnResponse()
	if req.Version >= 4 {
		who, err := c.Principal.WithClusterRight(auth.ClusterAction)
		if err != nil {
			return &kmsg.AddPartitionsToTxnResponse{ErrorCode: codes.Of(c, err)}
		}
		for _, asked := range req.Transactions {
			response.Transactions = append(response.Transactions, kmsg.AddPartitionsToTxnResponseTransaction{
				TransactionalID: asked.TransactionalID, Topics: h.addPartitions(ctx, c, who, asked, req.Version),
			})
		}
		return response
	}
	only := kmsg.AddPartitionsToTxnRequestTransaction{
		TransactionalID: req.TransactionalID, ProducerID: req.ProducerID, ProducerEpoch: req.ProducerEpoch,
	}
	for _, t := range req.Topics {
		only.Topics = append(only.Topics, kmsg.AddPartitionsToTxnRequestTransactionTopic(t))
	}
	for _, t := range h.addPartitions(ctx, c, c.Principal, only, req.Version) {
		older := kmsg.AddPartitionsToTxnResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			older.Partitions = append(older.Partitions, kmsg.AddPartitionsToTxnResponseTopicPartition(p))
		}
		response.Topics = append(response.Topics, older)
	}
	return response
}

func (h Handler) addPartitions(
	ctx context.Context, c *wire.Call, who auth.Principal, asked kmsg.AddPartitionsToTxnRequestTransaction, version int16,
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
		t := lookup.Named(ctx, h.Broker, who, auth.Write, askedTopic.Topic)
		results := make([]kmsg.AddPartitionsToTxnResponseTransactionTopicPartition, len(askedTopic.Partitions))
		for i, index := range askedTopic.Partitions {
			a := addition{code: &results[i].ErrorCode}
			switch p, missing := t.Partition(index); {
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
		producer := txn.Producer{ID: asked.ProducerID, Epoch: asked.ProducerEpoch}
		open, err = produce.Include(ctx, h.Transactions, who, asked.TransactionalID, producer, parts, !asked.VerifyOnly)
	}
	for _, a := range additions {
		a.err = cmp.Or(denied, a.err, err)
		if a.err == nil && !open.Has(a.stream) && (a.stream != 0 || !open.Offsets) {
			a.err = txn.ErrNotIncluded
		}
		*a.code = txnCode(c, a.err, version >= 2)
	}
	return topics
}

// AddOffsetsToTxn lets the transaction commit offsets, of any group.
func (h Handler) AddOffsetsToTxn(ctx context.Context, c *wire.Call, req *kmsg.AddOffsetsToTxnRequest) kmsg.Response {
	err := cmp.Or(c.Principal.Check(auth.Write, auth.TransactionalID(req.TransactionalID)), c.Principal.Check(auth.Read, auth.Group(req.Group)))
	if err == nil {
		producer := txn.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}
		_, err = h.Transactions.Add(ctx, c.Principal, req.TransactionalID, producer, txn.Parts{Offsets: true})
	}
	return &kmsg.AddOffsetsToTxnResponse{ErrorCode: txnCode(c, err, req.Version >= 2)}
}
