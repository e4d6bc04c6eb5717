package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/auth"
)

// deletion is one partition of a DeleteRecords request.
type deletion struct {
	partition broker.Partition
	before    int64
	result    *kmsg.DeleteRecordsResponseTopicPartition
}

// deleteRecords raises the start of each partition, to the last offset given for it.
// Its versions differ only in their encoding.
func (c *conn) deleteRecords(ctx context.Context, req *kmsg.DeleteRecordsRequest) kmsg.Response {
	ctx, cancel := context.WithTimeout(ctx, patience(ctx))
	defer cancel()
	response := kmsg.NewPtrDeleteRecordsResponse()
	lastOffsets := map[topicPartition]int64{}
	for _, asked := range req.Topics {
		for _, p := range asked.Partitions {
			lastOffsets[topicPartition{asked.Topic, p.Partition}] = p.Offset
		}
	}
	var deletions []deletion
	for _, asked := range req.Topics {
		t, results := c.findTopic(ctx, auth.Delete, topicRef{name: asked.Topic}), make([]kmsg.DeleteRecordsResponseTopicPartition, 0, len(asked.Partitions))
		for _, p := range asked.Partitions {
			key := topicPartition{asked.Topic, p.Partition}
			before, first := lastOffsets[key]
			if delete(lastOffsets, key); !first {
				continue
			}
			partition, err := c.partition(t, p.Partition)
			results = append(results, kmsg.DeleteRecordsResponseTopicPartition{Partition: p.Partition, LowWatermark: -1, ErrorCode: c.errorCode(kmsg.DeleteRecords, err)})
			if err == nil {
				deletions = append(deletions, deletion{partition, before, &results[len(results)-1]})
			}
		}
		response.Topics = append(response.Topics, kmsg.DeleteRecordsResponseTopic{Topic: asked.Topic, Partitions: results})
	}
	inParallel(c, deletions, func(d deletion) { d.result.ErrorCode = c.errorCode(kmsg.DeleteRecords, d.run(ctx)) })
	response.Topics = joinRepeats(response.Topics, func(t *kmsg.DeleteRecordsResponseTopic) (string, *[]kmsg.DeleteRecordsResponseTopicPartition) {
		return t.Topic, &t.Partitions
	})
	return response
}

func (d deletion) run(ctx context.Context) error {
	info, err := d.partition.Stat(ctx)
	if d.before == latestOffset {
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
