package kafka

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/internal/batch"
)

const (
	defaultRequestTimeout = 30 * time.Second
	maxRequestTimeout     = 2 * time.Minute

	// A request's records may decompress to decodeBytes, and decodeRatio more for
	// each byte that was sent.
	decodeBytes = 128 << 20
	decodeRatio = 16

	firstZstdProduce, firstProduceByID = 7, 13
)

var (
	errAcks       = &refusal{kerr.InvalidRequiredAcks, "acks must be 0, 1 or -1"}
	errZstdTooNew = &refusal{kerr.UnsupportedCompressionType, "zstd needs Produce v7"}

	errUnknownProducer = &refusal{kerr.NotEnoughReplicas, "the partition does not know this producer; send its oldest unacknowledged batch again"}
)

// submission is one partition's batch: refused, or in the engine's hands.
type submission struct {
	pending broker.Produced
	err     error
	// start is the partition's, if Kafka would give it with err, and else -1.
	start     int64
	partition broker.Partition
	place     place
}

// produce admits every batch before it waits for any, so that one write can
// carry them all. The connection reads on, and runs replies in request order.
// From v7 a batch may be zstd, from v8 an error has a message, and from v13
// topics go by id.
//
// The request points into its frame, so the reply must not use it.
func (c *conn) produce(ctx context.Context, req *kmsg.ProduceRequest) reply {
	timeout := defaultRequestTimeout
	if req.Acks == -1 { // Kafka ignores the others' timeout
		timeout = requestTimeout(req.TimeoutMillis)
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	response, submissions := c.submitAll(ctx, req)
	response.ThrottleMillis = c.throttle(auth.ProducerByteRate, c.admitting.clientID, c.admitting.size)
	silent := req.Acks == 0
	return func(context.Context) kmsg.Response {
		defer cancel()
		// Even with acks=0 this waits, so that the next request sees the records.
		err := c.awaitAll(ctx, response, submissions)
		if !silent {
			response.Topics = joinRepeats(response.Topics, func(t *kmsg.ProduceResponseTopic) (topicRef, *[]kmsg.ProduceResponseTopicPartition) {
				return topicRef{name: t.Topic, id: t.TopicID}, &t.Partitions
			})
			return response
		}
		if err != nil {
			c.drop(fmt.Errorf("a Produce with acks=0 failed: %w", err))
		}
		return nil
	}
}

// requestTimeout has a default because Kafka ignores the timeout wherever it
// waits for no replica, and so some clients send none.
func requestTimeout(millis int32) time.Duration {
	if millis <= 0 {
		return defaultRequestTimeout
	}
	return min(milliseconds(millis), maxRequestTimeout)
}

// submitAll returns a submission for each partition of the response, in order.
func (c *conn) submitAll(ctx context.Context, req *kmsg.ProduceRequest) (*kmsg.ProduceResponse, []submission) {
	var count int
	budget := broker.DecodeBudget(decodeBytes)
	for _, asked := range req.Topics {
		count += len(asked.Partitions)
		for _, p := range asked.Partitions {
			budget += broker.DecodeBudget(decodeRatio * len(p.Records))
		}
	}
	response := kmsg.NewPtrProduceResponse()
	response.Topics = make([]kmsg.ProduceResponseTopic, len(req.Topics))
	results := make([]kmsg.ProduceResponseTopicPartition, count)
	submissions := make([]submission, 0, count)
	topics, streams := make([]foundTopic, len(req.Topics)), make([]core.StreamID, 0, count)
	refused := c.checkTransactional(req)
	if refused == nil && (req.Acks < -1 || req.Acks > 1) {
		refused = errAcks
	}
	for i, asked := range req.Topics {
		if topics[i].err = refused; refused == nil {
			topics[i] = c.findTopic(ctx, auth.Write, producedTo(req, asked))
		}
		for _, p := range asked.Partitions {
			found, _ := c.partition(topics[i], p.Partition) // submit meets the error
			streams = append(streams, found.Stream())
		}
	}
	c.broker.Preload(ctx, streams)
	enlisted := c.enlist(ctx, req, topics)
	anotherFollows := c.frames.nextIs(kmsg.Produce)

	for i, asked := range req.Topics {
		ref, t := producedTo(req, asked), topics[i]
		own := results[len(submissions):][:len(asked.Partitions)]
		response.Topics[i] = kmsg.ProduceResponseTopic{Topic: asked.Topic, TopicID: asked.TopicID, Partitions: own}
		for j, p := range asked.Partitions {
			own[j].Default()
			own[j].Partition = p.Partition
			more := anotherFollows || len(submissions) < count-1

			// Whether it is a batch at all is for the broker to say.
			first, _, _ := batch.First(p.Records)
			s := submission{start: -1}
			if end := mirrorTagOf(p); end != nil {
				s.pending, s.err = c.mirror(ctx, t, p, end)
			} else {
				s = c.submitInOrder(ctx, t, placeOf(ref, t, p.Partition, first), func(order core.Append) submission {
					order.Batch, order.More = p.Records, more
					return c.submit(ctx, t, p.Partition, order, req.Version, enlisted, &budget)
				})
			}
			s.partition, _ = c.partition(t, p.Partition)
			submissions = append(submissions, s)
		}
	}
	if err := c.gate.spent(); err != nil {
		c.complain(slog.LevelInfo, "closing a Kafka connection", err)
		c.stopListening()
	}
	return response, submissions
}

func producedTo(req *kmsg.ProduceRequest, asked kmsg.ProduceRequestTopic) topicRef {
	return topicRef{name: asked.Topic, id: asked.TopicID, byID: req.Version >= firstProduceByID}
}

// submitInOrder calls submit unless the batch would overtake one that was refused.
func (c *conn) submitInOrder(ctx context.Context, t foundTopic, at place, submit func(core.Append) submission) submission {
	s, named := submission{start: -1, err: c.passGate(ctx, t, at)}, at.named(t)
	if s.err == nil {
		mayStart := func() bool { return c.refused.mayStart(named) }
		if s = submit(core.Append{Log: c.gate.requiredLog(at), MayStart: mayStart}); errors.Is(s.err, core.ErrUnknownProducer) {
			s.err = errUnknownProducer
		}
		c.gate.record(at, s.err)
		c.gate.follow(at, s)
	}
	s.place = named
	c.refused.record(named, s.err)
	return s
}

// passGate allows for a partition that has been on another node, where the awaited batch may have gone.
func (c *conn) passGate(ctx context.Context, t foundTopic, at place) error {
	if !c.gate.blocks(at) || c.broker.Cluster().Alone() {
		return c.gate.check(at)
	}
	p, err := c.partition(t, at.partition)
	if err == nil {
		var producers []core.Producer
		producers, err = p.Producers(ctx)
		c.gate.learn(at, producers)
	}
	if errors.Is(err, core.ErrNotOwner) {
		return err
	}
	return c.gate.check(at)
}

func (c *conn) submit(
	ctx context.Context, t foundTopic, index int32, a core.Append, version int16, enlisted *enlistment, budget *broker.DecodeBudget,
) submission {
	p, err := c.partition(t, index)
	if err != nil {
		return submission{err: err, start: -1}
	}
	first, _, _ := batch.First(a.Batch)
	if version < firstZstdProduce && first != nil && first.Codec() == batch.Zstd {
		return submission{err: errZstdTooNew, start: -1}
	}
	if a.Transaction, err = enlisted.numberFor(p.Stream(), first, version); err != nil {
		return submission{err: err, start: -1}
	}
	pending, err := p.Produce(ctx, a, budget)
	if err != nil {
		c.complain(slog.LevelInfo, "refused a record batch", fmt.Errorf("partition %d of %s: %w", index, t.Name, err))
		return submission{err: err, start: startBeside(ctx, p, err)}
	}
	return submission{pending: pending, err: pending.Refused(), start: -1}
}

// startBeside is the start that Kafka reports with a refusal: only once it has read the records.
func startBeside(ctx context.Context, p broker.Partition, refusal error) int64 {
	if errors.Is(refusal, batch.ErrInvalid) && !errors.Is(refusal, batch.ErrNotOneBatch) {
		if info, err := p.Stat(ctx); err == nil {
			return info.Start
		}
	}
	return -1
}

// awaitAll fills in the response, and returns one of the errors in it.
func (c *conn) awaitAll(ctx context.Context, response *kmsg.ProduceResponse, submissions []submission) (failure error) {
	moved := referral{conn: c}
	for _, t := range response.Topics {
		for i := range t.Partitions {
			if err, leader := c.await(ctx, submissions[i], &t.Partitions[i]), &t.Partitions[i].CurrentLeader; err != nil {
				leader.LeaderID, leader.LeaderEpoch = moved.leaderAfter(ctx, err, submissions[i].partition)
				failure = err
			}
		}
		submissions = submissions[len(t.Partitions):]
	}
	for _, e := range moved.endpoints {
		response.Brokers = append(response.Brokers, kmsg.ProduceResponseBroker{NodeID: e.node, Host: e.host, Port: e.port})
	}
	return failure
}

func (c *conn) await(ctx context.Context, s submission, result *kmsg.ProduceResponseTopicPartition) error {
	receipt, err := core.Receipt{}, s.err
	if err == nil {
		if receipt, err = s.pending.Wait(ctx); errors.Is(err, core.ErrUnknownOutcome) {
			c.refused.record(s.place, err) // a log that fails may lose the batch
		}
	}
	if err == nil {
		result.BaseOffset, result.LogStartOffset, result.LogAppendTime = receipt.Offset, receipt.Start, s.pending.AppendTime
		if receipt.Duplicate {
			result.LogAppendTime = receipt.Timestamp // as on Kafka, whichever kind the topic has
		}
		return nil
	}
	// With any other offset, the Java client can take an error for success.
	result.BaseOffset, result.LogStartOffset = -1, s.start
	result.ErrorCode, result.ErrorMessage = c.errorCode(kmsg.Produce, err), errorMessage(err)
	if errors.Is(err, core.ErrSequence) || errors.Is(err, core.ErrStaleProducer) || errors.Is(err, core.ErrTransaction) {
		result.LogStartOffset = receipt.Start
	}
	if faults, ok := errors.AsType[*batch.RecordFaults](err); ok {
		for i, index := range faults.Indexes {
			result.ErrorRecords = append(result.ErrorRecords, kmsg.ProduceResponseTopicPartitionErrorRecord{
				RelativeOffset: index, ErrorMessage: errorMessage(faults.Errs[i]),
			})
		}
	}
	return err
}
