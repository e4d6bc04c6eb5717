package fetch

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
	"github.com/pico/pico/kafka/internal/codes"
	"github.com/pico/pico/kafka/internal/lookup"
	"github.com/pico/pico/kafka/internal/wire"
)

// The timestamps of ListOffsets that are not times, besides [lookup.LatestOffset].
const (
	earliestOffset      = -2
	maxTimestampOffset  = -3
	earliestLocalOffset = -4
	latestTieredOffset  = -5
	earliestPendingTier = -6
)

// firstVersionWith has the version that added each of the newer special timestamps.
var firstVersionWith = map[int64]int16{maxTimestampOffset: 7, earliestLocalOffset: 8, latestTieredOffset: 9, earliestPendingTier: 11}

const queriesPerLoad = 2048

// The layouts of the requests.
var (
	ListOffsetsLayout = wire.Object(
		wire.Fixed(4), wire.Since(2, wire.Fixed(1)),
		wire.Objects(wire.Text, wire.Objects(wire.Fixed(12), wire.Since(4, wire.Fixed(4)))), wire.Since(10, wire.Fixed(4)))
	LeaderEpochLayout = wire.Object(wire.Since(3, wire.Fixed(4)), wire.Objects(wire.Text, wire.Objects(wire.Fixed(12))))
)

// Offsets answers the APIs that find offsets.
type Offsets struct{ Broker *broker.Broker }

type offsetResult = kmsg.ListOffsetsResponseTopicPartition

// offsetQuery is one partition of a ListOffsets request.
type offsetQuery struct {
	partition broker.Partition
	epoch     int32
	timestamp int64
	committed bool
	result    *offsetResult
}

// ListOffsets finds an offset in each partition. From v2 it can stay below the last stable offset, and from v4 it
// checks and returns leader epochs.
func (h Offsets) ListOffsets(ctx context.Context, c *wire.Call, req *kmsg.ListOffsetsRequest) kmsg.Response {
	ctx = lookup.Preload(ctx, h.Broker, req.Topics, func(t kmsg.ListOffsetsRequestTopic) string { return t.Topic })
	mentions, count := mentionsIn(req), 0
	for _, asked := range req.Topics {
		count += len(asked.Partitions)
	}

	response := kmsg.NewPtrListOffsetsResponse()
	queries := make([]offsetQuery, 0, count)
	for _, asked := range req.Topics {
		t := lookup.Named(ctx, h.Broker, c.Principal, auth.Describe, asked.Topic)
		results := make([]offsetResult, 0, len(asked.Partitions))
		for _, p := range asked.Partitions {
			key, i := lookup.TopicPartition{Topic: asked.Topic, Partition: p.Partition}, len(results)
			if mentions != nil && mentions[key] == 0 {
				continue
			}
			results = append(results, offsetResult{Partition: p.Partition, Offset: -1, Timestamp: -1, LeaderEpoch: lookup.NoEpoch})
			partition, epoch, err := t.LedPartition(p.Partition, p.CurrentLeaderEpoch)
			switch {
			case errors.Is(err, auth.ErrDenied):
			case mentions[key] > 1:
				delete(mentions, key)
				err = codes.New(kerr.InvalidRequest, "the request names this partition more than once")
			case p.Timestamp < earliestPendingTier || p.Timestamp <= maxTimestampOffset && req.Version < firstVersionWith[p.Timestamp]:
				err = codes.New(kerr.UnsupportedVersion, "this version has no such special timestamp")
			case err == nil:
				queries = append(queries, offsetQuery{partition, epoch, p.Timestamp, req.IsolationLevel == readCommitted, &results[i]})
			}
			results[i].ErrorCode = codes.Of(c, err)
		}
		response.Topics = append(response.Topics, kmsg.ListOffsetsResponseTopic{Topic: asked.Topic, Partitions: results})
	}

	for chunk := range slices.Chunk(queries, queriesPerLoad) {
		h.findOffsets(ctx, c, chunk)
	}
	response.Topics = wire.JoinRepeats(response.Topics, func(t *kmsg.ListOffsetsResponseTopic) (string, *[]offsetResult) {
		return t.Topic, &t.Partitions
	})
	return response
}

// mentionsIn counts how often the request names each partition. It returns nil if it is plain that there is no repeat.
func mentionsIn(req *kmsg.ListOffsetsRequest) map[lookup.TopicPartition]int {
	if len(req.Topics) == 1 {
		indexes := wire.Convert(req.Topics[0].Partitions, func(p kmsg.ListOffsetsRequestTopicPartition) int32 { return p.Partition })
		if slices.Sort(indexes); len(slices.Compact(indexes)) == len(indexes) {
			return nil
		}
	}
	mentions := map[lookup.TopicPartition]int{}
	for _, asked := range req.Topics {
		for _, p := range asked.Partitions {
			mentions[lookup.TopicPartition{Topic: asked.Topic, Partition: p.Partition}]++
		}
	}
	return mentions
}

// findOffsets loads the queries' streams together, which saves a database query for each. Only a search by time may then
// wait for the store.
func (h Offsets) findOffsets(ctx context.Context, c *wire.Call, queries []offsetQuery) {
	h.Broker.Preload(ctx, wire.Convert(queries, func(q offsetQuery) core.StreamID { return q.partition.Stream() }))
	answer := func(q *offsetQuery) {
		found, err := q.find(ctx)
		q.result.ErrorCode = codes.Of(c, err)
		if err == nil {
			q.result.Offset, q.result.Timestamp, q.result.LeaderEpoch = found.Offset, found.Timestamp, found.LeaderEpoch
		}
	}
	var searches []*offsetQuery
	for i := range queries {
		if q := &queries[i]; q.timestamp >= 0 || q.timestamp == maxTimestampOffset {
			searches = append(searches, q)
		} else {
			answer(q)
		}
	}
	wire.InParallel(c, searches, answer)
}

// find answers as Kafka does for a topic with no tiered storage: every record is read in the same way, wherever it is.
func (q *offsetQuery) find(ctx context.Context) (core.Found, error) {
	none := core.Found{Offset: -1, Timestamp: -1, LeaderEpoch: lookup.NoEpoch}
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
	case q.timestamp == lookup.LatestOffset:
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

// OffsetForLeaderEpoch tells a consumer whether records that it has read were truncated when the leader changed. Pico
// never truncates records, so it says that every epoch up to the current one ends where the partition ends.
func (h Offsets) OffsetForLeaderEpoch(ctx context.Context, c *wire.Call, req *kmsg.OffsetForLeaderEpochRequest) kmsg.Response {
	// A node that has been replaced knows neither the last epoch nor the end, so its answer would look like a truncation.
	replaced := h.Broker.CheckLive(ctx)
	who, _ := c.Principal.WithClusterRight(auth.ClusterAction)
	response := kmsg.NewPtrOffsetForLeaderEpochResponse()
	for _, asked := range req.Topics {
		t := lookup.Named(ctx, h.Broker, who, auth.Describe, asked.Topic)
		results := make([]kmsg.OffsetForLeaderEpochResponseTopicPartition, len(asked.Partitions))
		for i, p := range asked.Partitions {
			results[i] = kmsg.OffsetForLeaderEpochResponseTopicPartition{Partition: p.Partition, LeaderEpoch: lookup.NoEpoch, EndOffset: -1}
			partition, epoch, err := t.LedPartition(p.Partition, p.CurrentLeaderEpoch)
			err = cmp.Or(err, replaced)
			if err == nil && 0 <= p.LeaderEpoch && p.LeaderEpoch <= epoch {
				var info core.StreamInfo
				if info, err = partition.Stat(ctx); err == nil {
					results[i].LeaderEpoch, results[i].EndOffset = p.LeaderEpoch, info.End
				}
			}
			results[i].ErrorCode = codes.Of(c, err)
		}
		response.Topics = append(response.Topics, kmsg.OffsetForLeaderEpochResponseTopic{Topic: asked.Topic, Partitions: results})
	}
	return response
}
