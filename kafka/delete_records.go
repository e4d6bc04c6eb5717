package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/internal/broker"
)

// deletion is one partition of a DeleteRecords request.
type deletion struct {
	partition broker.Partition
	before    int64
	result    *kmsg.DeleteRecordsResponseTopicPartition
}

// deleteRecords raises the start of each partition. Its versions differ only in their encoding.
func (c *conn) deleteRecords(ctx context.Context, req *kmsg.DeleteRecordsRequest) kmsg.Response {
	ctx, cancel := context.WithTimeout(ctx, storePatience)
	defer cancel()
	response := kmsg.NewPtrDeleteRecordsResponse()
	var deletions []deletion
	for _, asked := range req.Topics {
		t, results := c.findTopic(ctx, topicRef{name: asked.Topic}), make([]kmsg.DeleteRecordsResponseTopicPartition, len(asked.Partitions))
		for i, p := range asked.Partitions {
			partition, err := c.partition(t, p.Partition)
			results[i] = kmsg.DeleteRecordsResponseTopicPartition{Partition: p.Partition, LowWatermark: -1, ErrorCode: c.errorCode(kmsg.DeleteRecords, err)}
			if err == nil {
				deletions = append(deletions, deletion{partition, p.Offset, &results[i]})
			}
		}
		response.Topics = append(response.Topics, kmsg.DeleteRecordsResponseTopic{Topic: asked.Topic, Partitions: results})
	}
	inParallel(c, deletions, func(d deletion) { d.result.ErrorCode = c.errorCode(kmsg.DeleteRecords, d.run(ctx)) })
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
