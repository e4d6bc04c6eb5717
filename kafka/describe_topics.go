package kafka

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker/auth"
)

const (
	// maxDescribedPartitions is Kafka's max.request.partition.size.limit.
	maxDescribedPartitions = 2000
	describedProducerBytes = 40
)

// describeTopicPartitions is Metadata in pages, in order of name and partition. No topics means all.
func (c *conn) describeTopicPartitions(ctx context.Context, req *kmsg.DescribeTopicPartitionsRequest) kmsg.Response {
	ctx, cancel := context.WithTimeout(ctx, patience(ctx))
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
				refused.Topic, refused.ErrorCode = &name, c.counted(kmsg.DescribeTopicPartitions, kerr.InvalidRequest)
				response.Topics = append(response.Topics, refused)
			}
			return response
		}
	}
	if len(names) == 0 {
		var err error
		if names, err = c.topicNames(c.principal); err != nil {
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
	if page.ErrorCode = c.errorCode(kmsg.DescribeTopicPartitions, t.err); t.err != nil {
		return page, false
	}
	page.TopicID, page.IsInternal = t.ID, t.Internal()
	shown := c.replicationOf(t.Spec)
	for ; int(from) < t.Partitions && count > 0; from, count = from+1, count-1 {
		p := c.describePartition(kmsg.DescribeTopicPartitions, t.Topic, from, shown)
		page.Partitions = append(page.Partitions, kmsg.DescribeTopicPartitionsResponseTopicPartition{
			ErrorCode: p.ErrorCode, Partition: from, LeaderID: p.Leader, LeaderEpoch: p.LeaderEpoch, Replicas: p.Replicas, ISR: p.ISR,
			EligibleLeaderReplicas: []int32{}, LastKnownELR: []int32{},
		})
	}
	return page, int(from) < t.Partitions
}
