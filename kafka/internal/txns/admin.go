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
	"github.com/pico/pico/broker/topic"
	"github.com/pico/pico/broker/txn"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/kafka/internal/codes"
	"github.com/pico/pico/kafka/internal/lookup"
	"github.com/pico/pico/kafka/internal/wire"
)

const describedProducerBytes = 40

// listedTransactionBytes is about what a transaction takes in a response, besides its id and partitions.
const listedTransactionBytes = 48

// transactionStates has Kafka's states. Pico never shows the last two.
var transactionStates = []txn.State{
	txn.Empty, txn.Ongoing, txn.PrepareCommit, txn.PrepareAbort, txn.CompleteCommit, txn.CompleteAbort, "PrepareEpochFence", "Dead",
}

var errForcedCommit = codes.New(kerr.InvalidRequest, "only a transaction's coordinator can commit it")

// The layouts of the requests.
var (
	DescribeTransactionsLayout = wire.Object(wire.Texts)
	DescribeProducersLayout    = wire.Object(wire.TopicsAndIndexes)
)

// Admin answers the APIs that list, describe and abort transactions.
type Admin struct {
	Broker       *broker.Broker
	Transactions *txn.Coordinator
}

// DescribeTransactions lists the partitions that are in each transaction, or still await its marker.
func (h Admin) DescribeTransactions(ctx context.Context, c *wire.Call, req *kmsg.DescribeTransactionsRequest) kmsg.Response {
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

// partitionsIn leaves out the partitions that have been deleted, or that the client may not describe.
func (h Admin) partitionsIn(ctx context.Context, c *wire.Call, parts txn.Parts) (topics []kmsg.DescribeTransactionsResponseTransactionStateTopic, _ error) {
	if parts.Offsets && c.Principal.May(auth.Describe, auth.Topic(topic.ConsumerOffsets)) {
		topics = append(topics, kmsg.DescribeTransactionsResponseTransactionStateTopic{Topic: topic.ConsumerOffsets, Partitions: []int32{0}})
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
		described := kmsg.DescribeTransactionsResponseTransactionStateTopic{Topic: t.Name}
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
func (h Admin) ListTransactions(ctx context.Context, c *wire.Call, req *kmsg.ListTransactionsRequest) kmsg.Response {
	ctx, cancel := context.WithTimeout(ctx, wire.DefaultTimeout)
	defer cancel()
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

// WriteTxnMarkers serves the tools that abort a transaction. What v2 adds is only for Kafka's brokers.
func (h Admin) WriteTxnMarkers(ctx context.Context, c *wire.Call, req *kmsg.WriteTxnMarkersRequest) kmsg.Response {
	ctx, cancel := context.WithTimeout(ctx, wire.DefaultTimeout)
	defer cancel()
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

func (h Admin) forceAbort(ctx context.Context, who auth.Principal, p broker.Partition, marker kmsg.WriteTxnMarkersRequestMarker) error {
	if marker.Committed {
		return errForcedCommit
	}
	if err := p.CheckNotMirroring(); err != nil {
		return err
	}
	producers, err := p.Producers(ctx)
	switch i := slices.IndexFunc(producers, func(p core.Producer) bool { return p.ID == marker.ProducerID }); {
	case i >= 0 && marker.ProducerEpoch < producers[i].Epoch:
		return core.ErrStaleProducer
	case i >= 0 && producers[i].OpenFrom >= 0:
		return h.Transactions.ForceAbort(ctx, who, txn.Producer{ID: marker.ProducerID, Epoch: marker.ProducerEpoch}, p.Stream(), producers[i].OpenFrom)
	case i >= 0: // its marker may still be in flight
		return h.Broker.EndTransaction(ctx, []core.StreamID{p.Stream()}, core.Ending{ProducerID: marker.ProducerID, First: -1})[0]
	}
	return err
}

// DescribeProducers lists the idempotent producers that each partition remembers.
func (h Admin) DescribeProducers(ctx context.Context, c *wire.Call, req *kmsg.DescribeProducersRequest) kmsg.Response {
	response := kmsg.NewPtrDescribeProducersResponse()
	for _, asked := range req.Topics {
		t := lookup.Topic{Err: topic.CheckKafkaName(asked.Topic)}
		if t.Err == nil {
			t = lookup.Named(ctx, h.Broker, c.Principal, auth.Read, asked.Topic)
		}
		result := kmsg.DescribeProducersResponseTopic{Topic: asked.Topic}
		for _, index := range asked.Partitions {
			p, err := t.Partition(index)
			var producers []core.Producer
			if err == nil {
				producers, err = p.Producers(ctx)
			}
			var tags kmsg.Tags
			if err == nil {
				tags, err = httpStateTags(ctx, req, p)
			}
			if !c.Reserve(describedProducerBytes * len(producers)) {
				return nil
			}
			result.Partitions = append(result.Partitions, kmsg.DescribeProducersResponseTopicPartition{
				Partition: index, ErrorCode: codes.Of(c, err), ErrorMessage: codes.Message(err),
				ActiveProducers: activeProducers(producers), UnknownTags: tags,
			})
		}
		response.Topics = append(response.Topics, result)
	}
	return response
}

func activeProducers(producers []core.Producer) (active []kmsg.DescribeProducersResponseTopicPartitionActiveProducer) {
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
	return active
}

// httpStateTags returns the partition's HTTP state, if a migration asks for it.
func httpStateTags(ctx context.Context, req *kmsg.DescribeProducersRequest, p broker.Partition) (tags kmsg.Tags, _ error) {
	if _, asked := wire.Tag(&req.UnknownTags, topic.MirrorTag); !asked {
		return tags, nil
	}
	state, err := p.HTTPState(ctx)
	if err == nil {
		encoded, _ := json.Marshal(state) // it has only booleans
		tags.Set(topic.MirrorTag, encoded)
	}
	return tags, err
}
