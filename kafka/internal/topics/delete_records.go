package topics

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/kafka/internal/codes"
	"github.com/pico/pico/kafka/internal/lookup"
	"github.com/pico/pico/kafka/internal/wire"
)

// DeleteRecordsLayout is the layout of the request.
var DeleteRecordsLayout = wire.Object(wire.Objects(wire.Text, wire.Objects(wire.Fixed(12))), wire.Fixed(4))

type deleteResult = kmsg.DeleteRecordsResponseTopicPartition

// deletion is one partition of a DeleteRecords request.
type deletion struct {
	partition broker.Partition
	before    int64
	result    *deleteResult
}

// DeleteRecords raises the start of each partition, to the last offset given for it.
// Its versions differ only in their encoding.
func (h Handler) DeleteRecords(ctx context.Context, c *wire.Call, req *kmsg.DeleteRecordsRequest) kmsg.Response {
	response := kmsg.NewPtrDeleteRecordsResponse()
	lastOffsets := map[lookup.TopicPartition]int64{}
	for _, asked := range req.Topics {
		for _, p := range asked.Partitions {
			lastOffsets[lookup.TopicPartition{Topic: asked.Topic, Partition: p.Partition}] = p.Offset
		}
	}
	var deletions []deletion
	for _, asked := range req.Topics {
		t := lookup.Named(ctx, h.Broker, c.Principal, auth.Delete, asked.Topic)
		results := make([]deleteResult, 0, len(asked.Partitions))
		for _, p := range asked.Partitions {
			key := lookup.TopicPartition{Topic: asked.Topic, Partition: p.Partition}
			before, first := lastOffsets[key]
			if !first {
				continue
			}
			delete(lastOffsets, key)
			partition, err := t.Partition(p.Partition)
			results = append(results, deleteResult{Partition: p.Partition, LowWatermark: -1, ErrorCode: codes.Of(c, err)})
			if err == nil {
				deletions = append(deletions, deletion{partition, before, &results[len(results)-1]})
			}
		}
		response.Topics = append(response.Topics, kmsg.DeleteRecordsResponseTopic{Topic: asked.Topic, Partitions: results})
	}
	wire.InParallel(c, deletions, func(d deletion) { d.result.ErrorCode = codes.Of(c, d.run(ctx)) })
	response.Topics = wire.JoinRepeats(response.Topics, func(t *kmsg.DeleteRecordsResponseTopic) (string, *[]deleteResult) {
		return t.Topic, &t.Partitions
	})
	return response
}

func (d deletion) run(ctx context.Context) error {
	info, err := d.partition.Stat(ctx)
	if d.before == lookup.LatestOffset {
		d.before = info.End
	}
	if err == nil {
		err = d.partition.Trim(ctx, d.before)
	}
	if err == nil {
		d.result.LowWatermark = max(info.Start, d.before)
	}
	return err
}
