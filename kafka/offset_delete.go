package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/group"
)

// offsetDelete removes a group's offsets in topics that none of its members reads.
func (c *conn) offsetDelete(ctx context.Context, req *kmsg.OffsetDeleteRequest) kmsg.Response {
	ctx, cancel := context.WithTimeout(ctx, patience(ctx))
	defer cancel()
	response := kmsg.NewPtrOffsetDeleteResponse()
	var partitions []group.PartitionOffset
	var codes []*int16
	for _, asked := range req.Topics {
		t := c.findTopic(ctx, auth.Read, topicRef{name: asked.Topic})
		results := make([]kmsg.OffsetDeleteResponseTopicPartition, len(asked.Partitions))
		for i, p := range asked.Partitions {
			partition, err := c.partition(t, p.Partition)
			results[i].Partition, results[i].ErrorCode = p.Partition, c.errorCode(kmsg.OffsetDelete, err)
			if err == nil {
				codes = append(codes, &results[i].ErrorCode)
				partitions = append(partitions, group.PartitionOffset{Offset: group.Offset{Stream: partition.Stream()}, Topic: t.Name})
			}
		}
		if len(results) > 0 {
			response.Topics = append(response.Topics, kmsg.OffsetDeleteResponseTopic{Topic: asked.Topic, Partitions: results})
		}
	}
	errs, err := c.groups.DeleteOffsets(c.principal, req.Group, partitions).Wait(ctx)
	if response.ErrorCode = c.errorCode(kmsg.OffsetDelete, err); err != nil {
		response.Topics = nil
		return response
	}
	for i, code := range codes {
		*code = c.errorCode(kmsg.OffsetDelete, errs[i])
	}
	return response
}
