// Package produce answers Produce. It translates between kmsg and package broker/produce, which has the rules.
package produce

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/produce"
	"github.com/pico/pico/broker/topic"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/internal/batch"
	"github.com/pico/pico/kafka/internal/codes"
	"github.com/pico/pico/kafka/internal/lookup"
	"github.com/pico/pico/kafka/internal/wire"
)

// The versions that add zstd, TRANSACTION_ABORTABLE, adding partitions to a transaction, and topic ids.
const firstZstd, firstAbortable, firstAdding, firstByID = 7, 11, 12, 13

var (
	errAcks       = codes.New(kerr.InvalidRequiredAcks, "acks must be 0, 1 or -1")
	errZstdTooNew = codes.New(kerr.UnsupportedCompressionType, "zstd needs Produce v7")
	errMirrorTag  = codes.New(kerr.InvalidRequest, "the tag of a mirrored write must have an offset of 8 bytes")
)

// Layout is the layout of a Produce request.
var Layout = wire.Object(wire.Text, wire.Fixed(6), wire.Objects(wire.TopicByIDSince(firstByID), wire.Objects(wire.Fixed(4), wire.Records)))

// Handler answers Produce.
type Handler struct {
	Broker  *broker.Broker
	Service *produce.Service
	// Throttle counts bytes against a client's quota, and returns the throttle time in milliseconds.
	Throttle func(c *wire.Call, quota string, bytes int) int32
}

// Produce submits every batch in the first phase, so that one write can carry them all, and waits for them in the
// reply. The request points into its frame, so the reply must not use the request.
func (h *Handler) Produce(ctx context.Context, c *wire.Call, req *kmsg.ProduceRequest) wire.Reply {
	timeout := wire.DefaultTimeout
	if req.Acks == -1 { // with other acks, Kafka ignores the timeout
		timeout = wire.RequestTimeout(req.TimeoutMillis)
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	submitted := make(chan struct{})
	response, batches := h.submit(ctx, c, req, submitted)
	response.ThrottleMillis = h.Throttle(c, auth.ProducerByteRate, c.Size)
	silent := req.Acks == 0
	c.Ready = func() bool {
		select {
		case <-submitted:
			return !silent && !slices.ContainsFunc(batches, func(b produce.Batch) bool { return !b.Stored() })
		default:
			return false
		}
	}
	return func(context.Context) kmsg.Response {
		defer cancel()
		<-submitted // each step before it ends when its own request's ctx does
		// Even with acks=0 this waits, so that the next request sees the records.
		err := h.awaitAll(ctx, c, response, batches)
		if !silent {
			response.Topics = wire.JoinRepeats(response.Topics, func(t *kmsg.ProduceResponseTopic) (lookup.Ref, *[]partitionResult) {
				return lookup.Ref{Name: t.Topic, ID: t.TopicID}, &t.Partitions
			})
			return response
		}
		if err != nil {
			c.Drop(fmt.Errorf("a Produce with acks=0 failed: %w", err))
		}
		return nil
	}
}

type partitionResult = kmsg.ProduceResponseTopicPartition

// submit returns a batch for each partition of the response, in order. Neither may be used until submitted is closed.
func (h *Handler) submit(
	ctx context.Context, c *wire.Call, req *kmsg.ProduceRequest, submitted chan<- struct{},
) (*kmsg.ProduceResponse, []produce.Batch) {
	request := produce.Request{
		Principal: c.Principal, TransactionalID: req.TransactionID, AddPartitions: req.Version >= firstAdding,
		More: c.MoreFollow, Batches: batchesOf(req), Contain: c.Contain,
	}
	refused := request.Authorize()
	if refused == nil && (req.Acks < -1 || req.Acks > 1) {
		refused = errAcks
	}
	response := kmsg.NewPtrProduceResponse()
	response.Topics = make([]kmsg.ProduceResponseTopic, len(req.Topics))
	results, next := make([]partitionResult, len(request.Batches)), 0
	for i, asked := range req.Topics {
		ref := lookup.Ref{Name: asked.Topic, ID: asked.TopicID, ByID: req.Version >= firstByID}
		t := lookup.FindUnless(ctx, refused, h.Broker, c.Principal, auth.Write, ref)
		response.Topics[i] = kmsg.ProduceResponseTopic{Topic: ref.Name, TopicID: ref.ID, Partitions: results[next:][:len(asked.Partitions)]}
		for range asked.Partitions {
			b := &request.Batches[next]
			b.Topic = t.Topic
			b.Partition, b.Err = t.Partition(b.Index)
			next++
		}
	}

	batches, abortable := request.Batches, req.Version >= firstAbortable
	request.Submitted = func(closeConnection error) {
		defer close(submitted)
		for i := range batches {
			startResult(ctx, c, &batches[i], &results[i], abortable)
		}
		if closeConnection != nil {
			c.Drain(closeConnection)
		}
	}
	h.Service.Submit(ctx, wire.State[produce.Connection](c.Client), request)
	return response, batches
}

// startResult fills in what is known once the batch has been submitted or refused.
func startResult(ctx context.Context, c *wire.Call, b *produce.Batch, result *partitionResult, abortable bool) {
	result.Default()
	result.Partition, result.LogStartOffset = b.Index, -1
	if b.Rejected {
		c.Log(slog.LevelInfo, "refused a record batch", fmt.Errorf("partition %d of %s: %w", b.Index, b.Topic.Name, b.Err))
		result.LogStartOffset = logStartAfterRejection(ctx, b)
	}
	b.Err = codes.ForTransactionalWrite(b.Err, abortable)
}

func batchesOf(req *kmsg.ProduceRequest) []produce.Batch {
	var count int
	for _, asked := range req.Topics {
		count += len(asked.Partitions)
	}
	batches := make([]produce.Batch, 0, count)
	for _, asked := range req.Topics {
		for _, p := range asked.Partitions {
			b := produce.Batch{TopicName: asked.Topic, TopicID: asked.TopicID, Index: p.Partition, Records: p.Records}
			b.Header, _, _ = batch.First(p.Records) // the broker reports what is wrong with bytes that are no batch
			switch end, _ := wire.Tag(&p.UnknownTags, topic.MirrorTag); {
			case len(end) == 8:
				b.Mirrored, b.MirrorEnd = true, int64(binary.BigEndian.Uint64(end))
			case end != nil:
				b.Mirrored, b.Malformed = true, errMirrorTag
			case req.Version < firstZstd && b.Header != nil && b.Header.Codec() == batch.Zstd:
				b.Malformed = errZstdTooNew
			}
			batches = append(batches, b)
		}
	}
	return batches
}

// logStartAfterRejection returns the log start offset only where Kafka does: once it has read the records.
func logStartAfterRejection(ctx context.Context, b *produce.Batch) int64 {
	if errors.Is(b.Err, batch.ErrInvalid) && !errors.Is(b.Err, batch.ErrNotOneBatch) {
		if info, err := b.Partition.Stat(ctx); err == nil {
			return info.Start
		}
	}
	return -1
}

// awaitAll fills in the response, and returns one of the errors in it.
func (h *Handler) awaitAll(ctx context.Context, c *wire.Call, response *kmsg.ProduceResponse, batches []produce.Batch) (failure error) {
	hints := lookup.LeaderHints{Cluster: h.Broker.Cluster(), Client: c.Client}
	for _, t := range response.Topics {
		for i := range t.Partitions {
			result := &t.Partitions[i]
			if err := h.await(ctx, c, &batches[i], result); err != nil {
				result.CurrentLeader.LeaderID, result.CurrentLeader.LeaderEpoch = hints.After(ctx, err, batches[i].Partition)
				failure = err
			}
		}
		batches = batches[len(t.Partitions):]
	}
	for _, e := range hints.Endpoints {
		response.Brokers = append(response.Brokers, kmsg.ProduceResponseBroker{NodeID: e.Node, Host: e.Host, Port: e.Port})
	}
	return failure
}

func (h *Handler) await(ctx context.Context, c *wire.Call, b *produce.Batch, result *partitionResult) error {
	receipt, err := h.Service.Wait(ctx, b)
	if err == nil {
		result.BaseOffset, result.LogStartOffset, result.LogAppendTime = receipt.Offset, receipt.Start, b.AppendTime
		if receipt.Duplicate {
			result.LogAppendTime = receipt.Timestamp // as on Kafka, whichever timestamp type the topic has
		}
		return nil
	}
	result.BaseOffset = -1 // with any other offset, the Java client can take an error for success
	result.ErrorCode, result.ErrorMessage = codes.WithMessage(c, err)
	if errors.Is(err, core.ErrSequence) || errors.Is(err, core.ErrStaleProducer) || errors.Is(err, core.ErrTransaction) {
		result.LogStartOffset = receipt.Start
	}
	if faults, ok := errors.AsType[*batch.RecordFaults](err); ok {
		for i, index := range faults.Indexes {
			result.ErrorRecords = append(result.ErrorRecords, kmsg.ProduceResponseTopicPartitionErrorRecord{
				RelativeOffset: index, ErrorMessage: codes.Message(faults.Errs[i]),
			})
		}
	}
	return err
}
