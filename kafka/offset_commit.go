package kafka

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/group"
	"github.com/pico/pico/broker/group/classic"
)

// offsetCommit stores a group's offsets. v2 to v4 carry a retention time, which is
// ignored. v6 adds leader epochs and v7 static members. From v9 a group that does
// not exist has an error of its own, and the generation can be a member epoch. v10
// names topics by id.
func (c *conn) offsetCommit(ctx context.Context, req *kmsg.OffsetCommitRequest) kmsg.Response {
	response, offsets, codes := c.resolveCommit(ctx, req, c.principal.Check(auth.Read, auth.Group(req.Group)))
	if len(offsets) == 0 {
		return response
	}
	commit := group.Commit{
		Identity: identity(req.MemberID, req.InstanceID), Generation: req.Generation, KnowsEpochs: req.Version >= 9, Offsets: offsets,
	}
	errs, err := c.groups.CommitOffsets(c.principal, req.Group, commit).Wait(ctx)
	if errors.Is(err, group.ErrNoGroup) && req.Version < 9 {
		err = classic.ErrIllegalGeneration
	}
	for i, err := range eachOr(errs, err, len(codes)) {
		*codes[i] = c.errorCode(kmsg.OffsetCommit, err)
	}
	return response
}

// resolveCommit answers for the partitions that cannot be found, or for all if the request is
// denied. It returns the others' offsets, and where in the response their error codes go.
func (c *conn) resolveCommit(ctx context.Context, req *kmsg.OffsetCommitRequest, denied error) (
	response *kmsg.OffsetCommitResponse, offsets []group.PartitionOffset, codes []*int16,
) {
	ctx, cancel := context.WithTimeout(ctx, patience(ctx))
	defer cancel()
	ctx = preloadTopics(ctx, c, req.Topics, func(t kmsg.OffsetCommitRequestTopic) string { return t.Topic })
	response = kmsg.NewPtrOffsetCommitResponse()
	for _, asked := range req.Topics {
		t := foundTopic{err: denied}
		if denied == nil {
			t = c.findTopic(ctx, auth.Read, topicRef{name: asked.Topic, id: asked.TopicID, byID: req.Version >= 10})
		}
		results := make([]kmsg.OffsetCommitResponseTopicPartition, len(asked.Partitions))
		for i, p := range asked.Partitions {
			partition, err := c.partition(t, p.Partition)
			results[i].Partition, results[i].ErrorCode = p.Partition, c.errorCode(kmsg.OffsetCommit, err)
			if err != nil {
				continue
			}
			codes = append(codes, &results[i].ErrorCode)
			offsets = append(offsets, group.PartitionOffset{
				Offset: group.Offset{Stream: partition.Stream(), Offset: p.Offset, LeaderEpoch: p.LeaderEpoch, Metadata: emptyIfNull(p.Metadata)},
				Topic:  t.Name, TopicID: t.ID, Partition: p.Partition,
			})
		}
		if len(results) > 0 {
			response.Topics = append(response.Topics, kmsg.OffsetCommitResponseTopic{Topic: asked.Topic, TopicID: asked.TopicID, Partitions: results})
		}
	}
	return response, offsets, codes
}
