package topics

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/config"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/kafka/internal/codes"
	"github.com/pico/pico/kafka/internal/lookup"
	"github.com/pico/pico/kafka/internal/wire"
)

// The layouts of the requests.
var (
	DescribeLogDirsLayout     = wire.Object(wire.TopicsAndIndexes)
	AlterReplicaLogDirsLayout = wire.Object(wire.Objects(wire.Text, wire.TopicsAndIndexes))
)

// DescribeLogDirs gives the size of each partition's batches, and skips the partitions that this node does not lead.
// v4 adds the size of the disk, which a store need not have.
func (h Handler) DescribeLogDirs(ctx context.Context, c *wire.Call, req *kmsg.DescribeLogDirsRequest) kmsg.Response {
	ctx, cancel := context.WithTimeout(ctx, max(wire.DefaultTimeout, c.Timeout))
	defer cancel()
	who, err := c.Principal.WithClusterRight(auth.Describe)
	if err != nil {
		return &kmsg.DescribeLogDirsResponse{ErrorCode: codes.Of(c, err)}
	}
	dir := kmsg.NewDescribeLogDirsResponseDir()
	topics, wanted, err := h.topicsInDir(ctx, c, who, req)
	if !c.Reserve(describedBytes(h.Broker, topics...)) {
		return nil
	}
	var sizes map[core.StreamID]int64
	wanted = slices.DeleteFunc(wanted, func(id core.StreamID) bool {
		owner, _ := h.Broker.Cluster().OwnerOfStream(id)
		return !owner.Local
	})
	if err == nil {
		sizes, err = h.Broker.Sizes(ctx, c.Principal, wanted)
	}
	for _, t := range topics {
		described := kmsg.DescribeLogDirsResponseDirTopic{Topic: t.Name}
		for index, stream := range t.Streams {
			if size, found := sizes[stream]; found {
				described.Partitions = append(described.Partitions,
					kmsg.DescribeLogDirsResponseDirTopicPartition{Partition: int32(index), Size: size})
			}
		}
		if described.Partitions != nil {
			dir.Topics = append(dir.Topics, described)
		}
	}
	dir.Dir, dir.ErrorCode = config.LogDir, codes.Of(c, err)
	return &kmsg.DescribeLogDirsResponse{Dirs: []kmsg.DescribeLogDirsResponseDir{dir}}
}

// topicsInDir returns the topics that the request names, each once, and the streams of the partitions that it names.
func (h Handler) topicsInDir(
	ctx context.Context, c *wire.Call, who auth.Principal, req *kmsg.DescribeLogDirsRequest,
) (topics []*broker.Topic, wanted []core.StreamID, err error) {
	if req.Topics == nil {
		topics, err = lookup.All(c, h.Broker, who)
		for _, t := range topics {
			wanted = append(wanted, t.Streams...)
		}
		return topics, wanted, err
	}
	listed := map[string]bool{}
	for _, asked := range req.Topics {
		t := lookup.Named(ctx, h.Broker, who, auth.Describe, asked.Topic)
		if t.Err != nil && codes.Listed(t.Err) == nil {
			return nil, nil, t.Err
		}
		if t.Err == nil && !listed[t.Name] {
			topics, listed[t.Name] = append(topics, t.Topic), true
		}
		for _, index := range asked.Partitions {
			if p, err := t.Partition(index); err == nil {
				wanted = append(wanted, p.Stream())
			}
		}
	}
	slices.Sort(wanted)
	return topics, slices.Compact(wanted), nil
}

// AlterReplicaLogDirs can only leave a partition where it is. Its versions differ only in their encoding.
func (h Handler) AlterReplicaLogDirs(ctx context.Context, c *wire.Call, req *kmsg.AlterReplicaLogDirsRequest) kmsg.Response {
	who, denied := c.Principal.WithClusterRight(auth.Alter)
	response := kmsg.NewPtrAlterReplicaLogDirsResponse()
	for _, dir := range req.Dirs {
		refused := denied
		if refused == nil && dir.Dir != config.LogDir {
			refused = codes.New(kerr.LogDirNotFound, "the only directory is "+config.LogDir)
		}
		for _, asked := range dir.Topics {
			t := lookup.FindUnless(ctx, refused, h.Broker, who, auth.Describe, lookup.Ref{Name: asked.Topic})
			result := kmsg.AlterReplicaLogDirsResponseTopic{Topic: asked.Topic}
			for _, index := range asked.Partitions {
				_, err := t.Partition(index)
				result.Partitions = append(result.Partitions, kmsg.AlterReplicaLogDirsResponseTopicPartition{
					Partition: index, ErrorCode: codes.Of(c, err),
				})
			}
			response.Topics = append(response.Topics, result)
		}
	}
	response.Topics = wire.JoinRepeats(response.Topics,
		func(t *kmsg.AlterReplicaLogDirsResponseTopic) (string, *[]kmsg.AlterReplicaLogDirsResponseTopicPartition) {
			return t.Topic, &t.Partitions
		})
	return response
}
