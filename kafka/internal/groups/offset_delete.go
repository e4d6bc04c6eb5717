package groups

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/group"
	"github.com/pico/pico/kafka/internal/codes"
	"github.com/pico/pico/kafka/internal/lookup"
	"github.com/pico/pico/kafka/internal/wire"
)

// OffsetDeleteLayout is the layout of the request.
var OffsetDeleteLayout = wire.Object(wire.Text, wire.Objects(wire.Text, wire.Objects(wire.Fixed(4))))

// OffsetDelete removes a group's offsets in topics that none of its members reads.
func (h Offsets) OffsetDelete(ctx context.Context, c *wire.Call, req *kmsg.OffsetDeleteRequest) kmsg.Response {
	response := kmsg.NewPtrOffsetDeleteResponse()
	var partitions []group.PartitionOffset
	var targets []*int16
	for _, asked := range req.Topics {
		t := lookup.Named(ctx, h.Broker, c.Principal, auth.Read, asked.Topic)
		results := make([]kmsg.OffsetDeleteResponseTopicPartition, len(asked.Partitions))
		for i, p := range asked.Partitions {
			partition, err := t.Partition(p.Partition)
			results[i].Partition, results[i].ErrorCode = p.Partition, codes.Of(c, err)
			if err == nil {
				targets = append(targets, &results[i].ErrorCode)
				partitions = append(partitions, group.PartitionOffset{Offset: group.Offset{Stream: partition.Stream()}, Topic: t.Name})
			}
		}
		if len(results) > 0 {
			response.Topics = append(response.Topics, kmsg.OffsetDeleteResponseTopic{Topic: asked.Topic, Partitions: results})
		}
	}
	errs, err := h.Groups.DeleteOffsets(c.Principal, req.Group, partitions).Wait(ctx)
	if err != nil {
		return &kmsg.OffsetDeleteResponse{ErrorCode: codes.Of(c, err)}
	}
	for i, code := range targets {
		*code = codes.Of(c, errs[i])
	}
	return response
}
