package kafka

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/engine/core"
)

// The timestamps of ListOffsets that are not times.
const (
	latestOffset        = -1
	earliestOffset      = -2
	maxTimestampOffset  = -3 // from v7
	earliestLocalOffset = -4 // from v8
	latestTieredOffset  = -5 // from v9
	earliestPendingTier = -6 // from v11
)

const queriesPerLoad = 2048

var (
	errDuplicatePartition = &refusal{kerr.InvalidRequest, "the request names this partition more than once"}
	errUnknownTimestamp   = &refusal{kerr.UnsupportedVersion, "this version has no such special timestamp"}
)

// offsetQuery is one partition of a ListOffsets request.
type offsetQuery struct {
	partition broker.Partition
	epoch     int32
	timestamp int64
	committed bool
	result    *kmsg.ListOffsetsResponseTopicPartition
}

// listOffsets finds an offset in each partition. From v4 it checks and gives
// leader epochs. From v2 it can keep to what is below the last stable offset.
func (c *conn) listOffsets(ctx context.Context, req *kmsg.ListOffsetsRequest) kmsg.Response {
	ctx, cancel := context.WithTimeout(ctx, patience(ctx))
	defer cancel()
	ctx = preloadTopics(ctx, c, req.Topics, func(t kmsg.ListOffsetsRequestTopic) string { return t.Topic })
	mentions := map[topicPartition]int{}
	for _, asked := range req.Topics {
		for _, p := range asked.Partitions {
			mentions[topicPartition{asked.Topic, p.Partition}]++
		}
	}

	response := kmsg.NewPtrListOffsetsResponse()
	var queries []offsetQuery
	for _, asked := range req.Topics {
		t := c.findTopic(ctx, auth.Describe, topicRef{name: asked.Topic})
		results := make([]kmsg.ListOffsetsResponseTopicPartition, 0, len(asked.Partitions))
		for _, p := range asked.Partitions {
			key, i := topicPartition{asked.Topic, p.Partition}, len(results)
			if mentions[key] == 0 {
				continue
			}
			results = append(results, kmsg.ListOffsetsResponseTopicPartition{Partition: p.Partition, Offset: -1, Timestamp: -1, LeaderEpoch: noEpoch})
			partition, epoch, err := c.ledPartition(t, p.Partition, p.CurrentLeaderEpoch)
			switch {
			case errors.Is(err, auth.ErrDenied):
			case mentions[key] > 1:
				delete(mentions, key)
				err = errDuplicatePartition
			case p.Timestamp < lowestTimestamp(req.Version):
				err = errUnknownTimestamp
			case err == nil:
				queries = append(queries, offsetQuery{partition, epoch, p.Timestamp, req.IsolationLevel == readCommitted, &results[i]})
			}
			results[i].ErrorCode = c.errorCode(kmsg.ListOffsets, err)
		}
		response.Topics = append(response.Topics, kmsg.ListOffsetsResponseTopic{Topic: asked.Topic, Partitions: results})
	}

	for chunk := range slices.Chunk(queries, queriesPerLoad) {
		c.findOffsets(ctx, chunk)
	}
	response.Topics = joinRepeats(response.Topics, func(t *kmsg.ListOffsetsResponseTopic) (string, *[]kmsg.ListOffsetsResponseTopicPartition) {
		return t.Topic, &t.Partitions
	})
	return response
}

// findOffsets loads the queries' streams together, which saves a trip to the catalog for each.
func (c *conn) findOffsets(ctx context.Context, queries []offsetQuery) {
	streams := make([]core.StreamID, len(queries))
	for i, q := range queries {
		streams[i] = q.partition.Stream()
	}
	c.broker.Preload(ctx, streams)
	inParallel(c, queries, func(q offsetQuery) {
		found, err := q.find(ctx)
		if q.result.ErrorCode = c.errorCode(kmsg.ListOffsets, err); err == nil {
			q.result.Offset, q.result.Timestamp, q.result.LeaderEpoch = found.Offset, found.Timestamp, found.LeaderEpoch
		}
	})
}

func lowestTimestamp(version int16) int64 {
	switch {
	case version >= 11:
		return earliestPendingTier
	case version >= 9:
		return latestTieredOffset
	case version >= 8:
		return earliestLocalOffset
	case version >= 7:
		return maxTimestampOffset
	default:
		return earliestOffset
	}
}

// find answers as Kafka does for a topic with no tiered storage: every record is
// read in the same way, wherever it is.
func (q offsetQuery) find(ctx context.Context) (core.Found, error) {
	none := core.Found{Offset: -1, Timestamp: -1, LeaderEpoch: noEpoch}
	if err := q.partition.Refresh(ctx); err != nil {
		return none, err
	}
	info, err := q.partition.Stat(ctx)
	if q.committed {
		info.End = info.Stable
	}
	var found core.Found
	switch {
	case err != nil || q.timestamp == latestTieredOffset || q.timestamp == earliestPendingTier:
		return none, err
	case q.timestamp == latestOffset:
		return core.Found{Offset: info.End, Timestamp: -1, LeaderEpoch: q.epoch}, nil
	case q.timestamp == earliestOffset || q.timestamp == earliestLocalOffset:
		return core.Found{Offset: info.Start, Timestamp: -1, LeaderEpoch: q.epoch}, nil
	case q.timestamp == maxTimestampOffset:
		found, err = q.partition.FindMaxTime(ctx)
	default:
		found, err = q.partition.FindTime(ctx, q.timestamp)
	}
	if q.committed && found.Offset >= info.Stable {
		return none, err
	}
	return found, err
}

// offsetForLeaderEpoch tells a consumer whether records that it has read were
// truncated when the leader changed. None ever are, so every epoch up to the
// current one is said to end where the stream does.
func (c *conn) offsetForLeaderEpoch(ctx context.Context, req *kmsg.OffsetForLeaderEpochRequest) kmsg.Response {
	ctx, cancel := context.WithTimeout(ctx, patience(ctx))
	defer cancel()
	// A replaced owner knows neither the last epoch nor the end, and its answer would pass for a truncation.
	replaced := c.broker.CheckLive(ctx)
	who, _ := c.principal.WithClusterRight(auth.ClusterAction)
	response := kmsg.NewPtrOffsetForLeaderEpochResponse()
	for _, asked := range req.Topics {
		t := c.findTopicAs(ctx, who, auth.Describe, topicRef{name: asked.Topic})
		results := make([]kmsg.OffsetForLeaderEpochResponseTopicPartition, len(asked.Partitions))
		for i, p := range asked.Partitions {
			results[i] = kmsg.OffsetForLeaderEpochResponseTopicPartition{Partition: p.Partition, LeaderEpoch: noEpoch, EndOffset: -1}
			partition, epoch, err := c.ledPartition(t, p.Partition, p.CurrentLeaderEpoch)
			if err = cmp.Or(err, replaced); err == nil && 0 <= p.LeaderEpoch && p.LeaderEpoch <= epoch {
				var info core.StreamInfo
				if info, err = partition.Stat(ctx); err == nil {
					results[i].LeaderEpoch, results[i].EndOffset = p.LeaderEpoch, info.End
				}
			}
			results[i].ErrorCode = c.errorCode(kmsg.OffsetForLeaderEpoch, err)
		}
		response.Topics = append(response.Topics, kmsg.OffsetForLeaderEpochResponseTopic{Topic: asked.Topic, Partitions: results})
	}
	return response
}
