// Package txns answers the APIs of producer ids and transactions. It calls the transaction coordinator and the broker.
package txns

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/group/consumer"
	"github.com/pico/pico/broker/produce"
	"github.com/pico/pico/broker/topic"
	"github.com/pico/pico/broker/txn"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/kafka/internal/codes"
	"github.com/pico/pico/kafka/internal/lookup"
	"github.com/pico/pico/kafka/internal/wire"
)

// describedProducerBytes is about what a producer takes in a response.
const describedProducerBytes = 40

// listedTransactionBytes is about what a transaction takes in a response, besides its id and partitions.
const listedTransactionBytes = 48

var errNotAttempted = codes.New(kerr.OperationNotAttempted, "another partition of the request was refused")

// The layouts of the requests.
var (
	AddPartitionsToTxnLayout = wire.Object(
		wire.Between(0, 3, wire.Text), wire.Between(0, 3, wire.Fixed(10)), wire.Between(0, 3, wire.TopicsAndIndexes),
		wire.Since(4, wire.Objects(wire.Text, wire.Fixed(11), wire.TopicsAndIndexes)))
	DescribeTransactionsLayout = wire.Object(wire.Texts)
	DescribeProducersLayout    = wire.Object(wire.TopicsAndIndexes)
)

// Handler answers the transaction APIs.
type Handler struct {
	Broker       *broker.Broker
	Transactions *txn.Coordinator
}

// txnCode is [codes.Of] for a client that may be too old to know PRODUCER_FENCED.
func txnCode(c *wire.Call, err error, knowsFenced bool) int16 {
	if errors.Is(err, txn.ErrFenced) && !knowsFenced {
		return c.Count(kerr.InvalidProducerEpoch)
	}
	return codes.Of(c, err)
}

// InitProducerID gives a producer an id and an epoch. From v3 a producer can state the id and epoch that it had. A
// producer with no transactional id gets a new id all the same, as on Kafka.
func (h Handler) InitProducerID(ctx context.Context, c *wire.Call, req *kmsg.InitProducerIDRequest) kmsg.Response {
	var p txn.Producer
	var err error
	switch had := (txn.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}); {
	case (had.ID == -1) != (had.Epoch == -1):
		err = codes.New(kerr.InvalidRequest, "give both a producer id and its epoch, or neither")
	case req.TransactionalID == nil:
		p.ID, err = h.Broker.NewProducerID(ctx, c.Principal)
	default:
		p, err = h.Transactions.Initialize(ctx, c.Principal, *req.TransactionalID, had, wire.Millis(req.TransactionTimeoutMillis))
	}
	if err != nil {
		p = txn.NoProducer
	}
	return &kmsg.InitProducerIDResponse{ErrorCode: txnCode(c, err, req.Version >= 4), ProducerID: p.ID, ProducerEpoch: p.Epoch}
}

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

// EndTxn answers once the outcome is durable. From v5 each transaction has its own epoch.
func (h Handler) EndTxn(ctx context.Context, c *wire.Call, req *kmsg.EndTxnRequest) kmsg.Response {
	producer := txn.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}
	next, err := h.Transactions.End(ctx, c.Principal, req.TransactionalID, producer, req.Commit, req.Version >= 5)
	return &kmsg.EndTxnResponse{ErrorCode: txnCode(c, err, req.Version >= 2), ProducerID: next.ID, ProducerEpoch: next.Epoch}
}

// transactionStates has Kafka's states. Pico never shows the last two.
var transactionStates = []txn.State{
	txn.Empty, txn.Ongoing, txn.PrepareCommit, txn.PrepareAbort, txn.CompleteCommit, txn.CompleteAbort, "PrepareEpochFence", "Dead",
}

// DescribeTransactions lists the partitions that are in each transaction, or still await its marker.
func (h Handler) DescribeTransactions(ctx context.Context, c *wire.Call, req *kmsg.DescribeTransactionsRequest) kmsg.Response {
	response := kmsg.NewPtrDescribeTransactionsResponse()
	for _, id := range req.TransactionalIDs {
		t, err := h.Transactions.Describe(ctx, c.Principal, id)
		result := kmsg.DescribeTransactionsResponseTransactionState{TransactionalID: id}
		if err == nil {
			result.Topics, err = h.partitionsIn(ctx, c, t.Parts)
		}
		result.ErrorCode = codes.Of(c, err)
		if err == nil {
			result.State, result.TimeoutMillis, result.StartTimestamp = string(t.State), int32(t.Timeout.Milliseconds()), t.Began
			result.ProducerID, result.ProducerEpoch = t.Producer.ID, t.Epoch
		}
		if !c.Reserve(listedTransactionBytes*(1+len(result.Topics)) + 4*len(t.Streams)) {
			return nil
		}
		response.TransactionStates = append(response.TransactionStates, result)
	}
	return response
}

type describedTopic = kmsg.DescribeTransactionsResponseTransactionStateTopic

// partitionsIn leaves out the partitions that have been deleted, or that the client may not describe.
func (h Handler) partitionsIn(ctx context.Context, c *wire.Call, parts txn.Parts) (topics []describedTopic, _ error) {
	if parts.Offsets && c.Principal.May(auth.Describe, auth.Topic(topic.ConsumerOffsets)) {
		topics = append(topics, describedTopic{Topic: topic.ConsumerOffsets, Partitions: []int32{0}})
	}
	listed := map[core.StreamID]bool{}
	for _, stream := range parts.Streams {
		if listed[stream] {
			continue
		}
		t, err := h.Broker.Topics().FindByStream(ctx, c.Principal, stream)
		if errors.Is(err, broker.ErrNoTopic) || errors.Is(err, auth.ErrDenied) {
			continue
		} else if err != nil {
			return nil, err
		}
		described := describedTopic{Topic: t.Name}
		for index, each := range t.Streams {
			_, listed[each] = slices.BinarySearch(parts.Streams, each)
			if listed[each] {
				described.Partitions = append(described.Partitions, int32(index))
			}
		}
		topics = append(topics, described)
	}
	return topics, nil
}

// ListTransactions filters by state and producer id, from v1 by age, and from v2 by a pattern.
func (h Handler) ListTransactions(ctx context.Context, c *wire.Call, req *kmsg.ListTransactionsRequest) kmsg.Response {
	response := kmsg.NewPtrListTransactionsResponse()
	matches := func(string) bool { return true }
	if pattern := wire.EmptyIfNull(req.TransactionalIDPattern); pattern != "" {
		var err error
		if matches, err = consumer.Matcher(pattern); err != nil {
			return &kmsg.ListTransactionsResponse{ErrorCode: codes.Of(c, err)}
		}
	}
	states := slices.Compact(slices.Sorted(slices.Values(req.StateFilters)))
	for _, state := range states {
		if !slices.Contains(transactionStates, txn.State(state)) {
			response.UnknownStateFilters = append(response.UnknownStateFilters, state)
		}
	}
	slices.Sort(req.ProducerIDFilters)
	for t, err := range h.Transactions.List(ctx, c.Principal) {
		if err != nil {
			return &kmsg.ListTransactionsResponse{ErrorCode: codes.Of(c, err)}
		}
		_, inState := slices.BinarySearch(states, string(t.State))
		_, ofProducer := slices.BinarySearch(req.ProducerIDFilters, t.Producer.ID)
		young := req.DurationFilterMillis >= 0 && time.Now().UnixMilli()-t.Began <= req.DurationFilterMillis
		if len(states) > 0 && !inState || len(req.ProducerIDFilters) > 0 && !ofProducer || young || !matches(t.ID) {
			continue
		}
		if !c.Reserve(listedTransactionBytes + len(t.ID)) {
			return nil
		}
		response.TransactionStates = append(response.TransactionStates, kmsg.ListTransactionsResponseTransactionState{
			TransactionalID: t.ID, ProducerID: t.Producer.ID, TransactionState: string(t.State),
		})
	}
	return response
}

// WriteTxnMarkers serves the tools that abort a hanging transaction. The field that v2 adds is only for Kafka's brokers.
func (h Handler) WriteTxnMarkers(ctx context.Context, c *wire.Call, req *kmsg.WriteTxnMarkersRequest) kmsg.Response {
	who, _ := c.Principal.WithClusterRight(auth.ClusterAction)
	who, denied := who.WithClusterRight(auth.Alter)
	response := kmsg.NewPtrWriteTxnMarkersResponse()
	for _, marker := range req.Markers {
		result := kmsg.WriteTxnMarkersResponseMarker{ProducerID: marker.ProducerID}
		for _, asked := range marker.Topics {
			t, results := lookup.Named(ctx, h.Broker, who, auth.Describe, asked.Topic), kmsg.WriteTxnMarkersResponseMarkerTopic{Topic: asked.Topic}
			for _, index := range asked.Partitions {
				p, err := t.Partition(index)
				err = cmp.Or(denied, err)
				if err == nil {
					err = h.forceAbort(ctx, who, p, marker)
				}
				results.Partitions = append(results.Partitions, kmsg.WriteTxnMarkersResponseMarkerTopicPartition{
					Partition: index, ErrorCode: codes.Of(c, err),
				})
			}
			result.Topics = append(result.Topics, results)
		}
		response.Markers = append(response.Markers, result)
	}
	return response
}

func (h Handler) forceAbort(ctx context.Context, who auth.Principal, p broker.Partition, marker kmsg.WriteTxnMarkersRequestMarker) error {
	if marker.Committed {
		return codes.New(kerr.InvalidRequest, "only a transaction's coordinator can commit it")
	}
	if err := p.CheckNotMirroring(); err != nil {
		return err
	}
	producers, err := p.Producers(ctx)
	switch i := slices.IndexFunc(producers, func(p core.Producer) bool { return p.ID == marker.ProducerID }); {
	case i >= 0 && marker.ProducerEpoch < producers[i].Epoch:
		return core.ErrStaleProducer
	case i >= 0 && producers[i].OpenFrom >= 0:
		producer := txn.Producer{ID: marker.ProducerID, Epoch: marker.ProducerEpoch}
		return h.Transactions.ForceAbort(ctx, who, producer, p.Stream(), producers[i].OpenFrom)
	case i >= 0: // its marker may still be in flight
		return h.Broker.EndTransaction(ctx, []core.StreamID{p.Stream()}, core.Ending{ProducerID: marker.ProducerID, First: -1})[0]
	}
	return err
}

// DescribeProducers lists the idempotent producers that each partition remembers.
func (h Handler) DescribeProducers(ctx context.Context, c *wire.Call, req *kmsg.DescribeProducersRequest) kmsg.Response {
	response := kmsg.NewPtrDescribeProducersResponse()
	for _, asked := range req.Topics {
		t := lookup.FindUnless(ctx, topic.CheckKafkaName(asked.Topic), h.Broker, c.Principal, auth.Read, lookup.Ref{Name: asked.Topic})
		result := kmsg.DescribeProducersResponseTopic{Topic: asked.Topic}
		for _, index := range asked.Partitions {
			described := kmsg.DescribeProducersResponseTopicPartition{Partition: index}
			p, err := t.Partition(index)
			if err == nil {
				described.ActiveProducers, err = activeProducers(ctx, p)
			}
			if _, byMigration := wire.Tag(&req.UnknownTags, topic.MirrorTag); byMigration && err == nil {
				err = addHTTPState(ctx, p, &described.UnknownTags)
			}
			if !c.Reserve(describedProducerBytes * len(described.ActiveProducers)) {
				return nil
			}
			described.ErrorCode, described.ErrorMessage = codes.WithMessage(c, err)
			result.Partitions = append(result.Partitions, described)
		}
		response.Topics = append(response.Topics, result)
	}
	return response
}

func activeProducers(ctx context.Context, of broker.Partition) ([]kmsg.DescribeProducersResponseTopicPartitionActiveProducer, error) {
	var active []kmsg.DescribeProducersResponseTopicPartitionActiveProducer
	producers, err := of.Producers(ctx)
	for _, p := range producers {
		coordinatorEpoch := int32(-1)
		if p.Ended {
			coordinatorEpoch = 0 // as in every marker
		}
		active = append(active, kmsg.DescribeProducersResponseTopicPartitionActiveProducer{
			ProducerID: p.ID, ProducerEpoch: int32(p.Epoch), LastSequence: p.LastSequence, LastTimestamp: p.LastTimestamp,
			CoordinatorEpoch: coordinatorEpoch, CurrentTxnStartOffset: p.OpenFrom,
		})
	}
	return active, err
}

// addHTTPState tells a migration what Kafka's protocol cannot: the state that the HTTP API gave the partition.
func addHTTPState(ctx context.Context, p broker.Partition, tags *kmsg.Tags) error {
	state, err := p.HTTPState(ctx)
	if err == nil {
		encoded, _ := json.Marshal(state) // it has only booleans
		tags.Set(topic.MirrorTag, encoded)
	}
	return err
}
