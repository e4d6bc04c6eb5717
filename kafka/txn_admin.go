package kafka

import (
	"cmp"
	"context"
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
)

// listedTransactionBytes is about what one takes in a response, besides its id and partitions.
const listedTransactionBytes = 48

// transactionStates has Kafka's, of which Pico never shows the last two.
var transactionStates = []txn.State{
	txn.Empty, txn.Ongoing, txn.PrepareCommit, txn.PrepareAbort, txn.CompleteCommit, txn.CompleteAbort, "PrepareEpochFence", "Dead",
}

var errForcedCommit = &refusal{kerr.InvalidRequest, "only a transaction's coordinator can commit it"}

// describeTransactions lists the partitions that are in each, or still await its marker.
func (c *conn) describeTransactions(ctx context.Context, req *kmsg.DescribeTransactionsRequest) kmsg.Response {
	ctx, cancel := context.WithTimeout(ctx, patience(ctx))
	defer cancel()
	response := kmsg.NewPtrDescribeTransactionsResponse()
	for _, id := range req.TransactionalIDs {
		t, err := c.transactions.Describe(ctx, c.principal, id)
		result := kmsg.DescribeTransactionsResponseTransactionState{TransactionalID: id}
		if err == nil {
			result.Topics, err = c.partitionsIn(ctx, t.Parts)
		}
		if result.ErrorCode = c.errorCode(kmsg.DescribeTransactions, err); err == nil {
			result.State, result.TimeoutMillis, result.StartTimestamp = string(t.State), int32(t.Timeout.Milliseconds()), t.Began
			result.ProducerID, result.ProducerEpoch = t.Producer.ID, t.Epoch
		}
		if !c.reserve(listedTransactionBytes*(1+len(result.Topics)) + 4*len(t.Streams)) {
			return nil
		}
		response.TransactionStates = append(response.TransactionStates, result)
	}
	return response
}

// partitionsIn leaves out those that have been deleted, or that the client may not describe.
func (c *conn) partitionsIn(ctx context.Context, parts txn.Parts) (topics []kmsg.DescribeTransactionsResponseTransactionStateTopic, _ error) {
	if parts.Offsets && c.principal.May(auth.Describe, auth.Topic(topic.ConsumerOffsets)) {
		topics = append(topics, kmsg.DescribeTransactionsResponseTransactionStateTopic{Topic: topic.ConsumerOffsets, Partitions: []int32{0}})
	}
	listed := map[core.StreamID]bool{}
	for _, stream := range parts.Streams {
		if listed[stream] {
			continue
		}
		t, err := c.broker.Topics().FindByStream(ctx, c.principal, stream)
		if errors.Is(err, broker.ErrNoTopic) || errors.Is(err, auth.ErrDenied) {
			continue
		} else if err != nil {
			return nil, err
		}
		described := kmsg.DescribeTransactionsResponseTransactionStateTopic{Topic: t.Name}
		for index, each := range t.Streams {
			if _, listed[each] = slices.BinarySearch(parts.Streams, each); listed[each] {
				described.Partitions = append(described.Partitions, int32(index))
			}
		}
		topics = append(topics, described)
	}
	return topics, nil
}

// listTransactions filters by state and producer id, from v1 by age, and from v2 by a pattern.
func (c *conn) listTransactions(ctx context.Context, req *kmsg.ListTransactionsRequest) kmsg.Response {
	ctx, cancel := context.WithTimeout(ctx, defaultRequestTimeout)
	defer cancel()
	response := kmsg.NewPtrListTransactionsResponse()
	matches := func(string) bool { return true }
	if pattern := emptyIfNull(req.TransactionalIDPattern); pattern != "" {
		var err error
		if matches, err = consumer.Matcher(pattern); err != nil {
			return &kmsg.ListTransactionsResponse{ErrorCode: c.errorCode(kmsg.ListTransactions, err)}
		}
	}
	states := slices.Compact(slices.Sorted(slices.Values(req.StateFilters)))
	for _, state := range states {
		if !slices.Contains(transactionStates, txn.State(state)) {
			response.UnknownStateFilters = append(response.UnknownStateFilters, state)
		}
	}
	slices.Sort(req.ProducerIDFilters)
	for t, err := range c.transactions.List(ctx, c.principal) {
		if err != nil {
			return &kmsg.ListTransactionsResponse{ErrorCode: c.errorCode(kmsg.ListTransactions, err)}
		}
		_, inState := slices.BinarySearch(states, string(t.State))
		_, ofProducer := slices.BinarySearch(req.ProducerIDFilters, t.Producer.ID)
		young := req.DurationFilterMillis >= 0 && time.Now().UnixMilli()-t.Began <= req.DurationFilterMillis
		if len(states) > 0 && !inState || len(req.ProducerIDFilters) > 0 && !ofProducer || young || !matches(t.ID) {
			continue
		}
		if !c.reserve(listedTransactionBytes + len(t.ID)) {
			return nil
		}
		response.TransactionStates = append(response.TransactionStates, kmsg.ListTransactionsResponseTransactionState{
			TransactionalID: t.ID, ProducerID: t.Producer.ID, TransactionState: string(t.State),
		})
	}
	return response
}

// writeTxnMarkers serves the tools that abort a transaction. What v2 adds is only for Kafka's brokers.
func (c *conn) writeTxnMarkers(ctx context.Context, req *kmsg.WriteTxnMarkersRequest) kmsg.Response {
	ctx, cancel := context.WithTimeout(ctx, defaultRequestTimeout)
	defer cancel()
	who, _ := c.principal.WithClusterRight(auth.ClusterAction)
	who, denied := who.WithClusterRight(auth.Alter)
	response := kmsg.NewPtrWriteTxnMarkersResponse()
	for _, marker := range req.Markers {
		result := kmsg.WriteTxnMarkersResponseMarker{ProducerID: marker.ProducerID}
		for _, asked := range marker.Topics {
			t, results := c.findTopicAs(ctx, who, auth.Describe, topicRef{name: asked.Topic}), kmsg.WriteTxnMarkersResponseMarkerTopic{Topic: asked.Topic}
			for _, index := range asked.Partitions {
				p, err := c.partition(t, index)
				if err = cmp.Or(denied, err); err == nil {
					err = c.forceAbort(ctx, who, p, marker)
				}
				results.Partitions = append(results.Partitions, kmsg.WriteTxnMarkersResponseMarkerTopicPartition{
					Partition: index, ErrorCode: c.errorCode(kmsg.WriteTxnMarkers, err),
				})
			}
			result.Topics = append(result.Topics, results)
		}
		response.Markers = append(response.Markers, result)
	}
	return response
}

func (c *conn) forceAbort(ctx context.Context, who auth.Principal, p broker.Partition, marker kmsg.WriteTxnMarkersRequestMarker) error {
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
		return c.transactions.ForceAbort(ctx, who, txn.Producer{ID: marker.ProducerID, Epoch: marker.ProducerEpoch}, p.Stream(), producers[i].OpenFrom)
	case i >= 0: // its marker may still be in flight
		return c.broker.EndTransaction(ctx, []core.StreamID{p.Stream()}, core.Ending{ProducerID: marker.ProducerID, First: -1})[0]
	}
	return err
}

// describeProducers lists the idempotent producers that each partition remembers.
func (c *conn) describeProducers(ctx context.Context, req *kmsg.DescribeProducersRequest) kmsg.Response {
	ctx, cancel := context.WithTimeout(ctx, patience(ctx))
	defer cancel()
	response := kmsg.NewPtrDescribeProducersResponse()
	for _, asked := range req.Topics {
		t := foundTopic{err: topic.CheckKafkaName(asked.Topic)}
		if t.err == nil {
			t = c.findTopic(ctx, auth.Read, topicRef{name: asked.Topic})
		}
		result := kmsg.DescribeProducersResponseTopic{Topic: asked.Topic}
		for _, index := range asked.Partitions {
			p, err := c.partition(t, index)
			var producers []core.Producer
			if err == nil {
				producers, err = p.Producers(ctx)
			}
			var tags kmsg.Tags
			if err == nil {
				tags, err = httpStateTags(ctx, req, p)
			}
			if !c.reserve(describedProducerBytes * len(producers)) {
				return nil
			}
			result.Partitions = append(result.Partitions, kmsg.DescribeProducersResponseTopicPartition{
				Partition: index, ErrorCode: c.errorCode(kmsg.DescribeProducers, err), ErrorMessage: errorMessage(err),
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
