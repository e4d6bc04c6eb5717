package txns

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/group/consumer"
	"github.com/pico/pico/broker/topic"
	"github.com/pico/pico/broker/txn"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/kafka/internal/codes"
	"github.com/pico/pico/kafka/internal/wire"
)

// listedTransactionBytes is about what a transaction takes in a response, besides its id and partitions.
const listedTransactionBytes = 48

// DescribeTransactionsLayout is the layout of the request.
var DescribeTransactionsLayout = wire.Object(wire.Texts)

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
