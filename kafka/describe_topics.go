package kafka

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/engine"
	"github.com/pico/pico/internal/auth"
	"github.com/pico/pico/internal/topic"
)

const (
	// maxDescribedPartitions is Kafka's max.request.partition.size.limit.
	maxDescribedPartitions = 2000
	describedProducerBytes = 40
)

// describeTopicPartitions is Metadata in pages, in order of name and partition. No topics means all.
func (c *conn) describeTopicPartitions(ctx context.Context, req *kmsg.DescribeTopicPartitionsRequest) kmsg.Response {
	ctx, cancel := context.WithTimeout(ctx, storePatience)
	defer cancel()
	response := kmsg.NewPtrDescribeTopicPartitionsResponse()
	var names []string
	for _, asked := range req.Topics {
		names = append(names, asked.Topic)
	}
	var cursor kmsg.DescribeTopicPartitionsRequestCursor
	if req.Cursor != nil {
		if cursor = *req.Cursor; cursor.Partition < 0 || len(names) > 0 && !slices.Contains(names, cursor.Topic) {
			for _, name := range names {
				refused := kmsg.NewDescribeTopicPartitionsResponseTopic()
				refused.Topic, refused.ErrorCode = &name, kerr.InvalidRequest.Code
				response.Topics = append(response.Topics, refused)
			}
			return response
		}
	}
	if len(names) == 0 {
		var err error
		if names, err = c.resourcesOf(ctx, c.principal, kmsg.ConfigResourceTypeTopic); err != nil {
			c.drop(fmt.Errorf("list the topics: %w", err)) // as for Metadata
			return nil
		}
	}
	slices.Sort(names)
	first, _ := slices.BinarySearch(names, cursor.Topic)
	room := max(min(req.ResponsePartitionLimit, maxDescribedPartitions), 1)
	for _, name := range slices.Compact(names[first:]) {
		if name != cursor.Topic {
			cursor.Partition = 0
		}
		if room == 0 {
			response.NextCursor = &kmsg.DescribeTopicPartitionsResponseNextCursor{Topic: name}
			break
		}
		page, more := c.describePage(ctx, name, cursor.Partition, room)
		response.Topics, room = append(response.Topics, page), room-int32(len(page.Partitions))
		if more {
			response.NextCursor = &kmsg.DescribeTopicPartitionsResponseNextCursor{Topic: name, Partition: cursor.Partition + int32(len(page.Partitions))}
			break
		}
	}
	return response
}

func (c *conn) describePage(ctx context.Context, name string, from, count int32) (page kmsg.DescribeTopicPartitionsResponseTopic, more bool) {
	t := c.findValidTopic(ctx, auth.Describe, name)
	if page.Topic, page.AuthorizedOperations = &name, math.MinInt32; !errors.Is(t.err, auth.ErrDenied) {
		page.AuthorizedOperations = c.operationsOn(auth.Topic(name))
	}
	if page.ErrorCode = c.errorCode(kmsg.Metadata, t.err); t.err != nil {
		return page, false
	}
	page.TopicID, page.IsInternal = t.ID, t.Internal()
	for ; int(from) < t.Partitions && count > 0; from, count = from+1, count-1 {
		p := c.describePartition(t.Topic, from)
		page.Partitions = append(page.Partitions, kmsg.DescribeTopicPartitionsResponseTopicPartition{
			ErrorCode: p.ErrorCode, Partition: from, LeaderID: p.Leader, LeaderEpoch: p.LeaderEpoch, Replicas: p.Replicas, ISR: p.ISR,
			EligibleLeaderReplicas: []int32{}, LastKnownELR: []int32{},
		})
	}
	return page, int(from) < t.Partitions
}

// describeProducers lists the idempotent producers that each partition remembers.
func (c *conn) describeProducers(ctx context.Context, req *kmsg.DescribeProducersRequest) kmsg.Response {
	ctx, cancel := context.WithTimeout(ctx, storePatience)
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
			var producers []engine.Producer
			if err == nil {
				producers, err = p.Producers(ctx)
			}
			if !c.reserve(describedProducerBytes * len(producers)) {
				return nil
			}
			result.Partitions = append(result.Partitions, kmsg.DescribeProducersResponseTopicPartition{
				Partition: index, ErrorCode: c.errorCode(kmsg.DescribeProducers, err), ErrorMessage: errorMessage(err),
				ActiveProducers: activeProducers(producers),
			})
		}
		response.Topics = append(response.Topics, result)
	}
	return response
}

func activeProducers(producers []engine.Producer) (active []kmsg.DescribeProducersResponseTopicPartitionActiveProducer) {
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
