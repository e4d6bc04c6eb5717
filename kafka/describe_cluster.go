package kafka

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/config"
	"github.com/pico/pico/engine/core"
)

// The kinds of endpoint in DescribeCluster.
const (
	brokerEndpoint     = 1
	controllerEndpoint = 2
)

var (
	errControllers  = &refusal{kerr.MismatchedEndpointType, "this is a broker, and Pico has no controllers"}
	errEndpointType = &refusal{kerr.UnsupportedEndpointType, "unknown type of endpoint"}
)

// describeCluster can ask for controllers from v1, and for fenced brokers from v2.
func (c *conn) describeCluster(ctx context.Context, req *kmsg.DescribeClusterRequest) kmsg.Response {
	response := kmsg.NewPtrDescribeClusterResponse()
	if req.EndpointType != brokerEndpoint {
		err := errEndpointType
		if req.EndpointType == controllerEndpoint {
			err = errControllers
		}
		response.ErrorCode, response.ErrorMessage = c.errorCode(kmsg.DescribeCluster, err), errorMessage(err)
		return response
	}
	response.ClusterID, response.ControllerID = c.broker.ClusterID(), c.broker.Cluster().ID()
	for _, e := range c.endpoints() {
		response.Brokers = append(response.Brokers, kmsg.DescribeClusterResponseBroker{NodeID: e.node, Host: e.host, Port: e.port})
	}
	if req.IncludeClusterAuthorizedOperations {
		response.ClusterAuthorizedOperations = c.operationsOn(auth.Cluster())
	}
	return c.withInventory(ctx, req, response)
}

// describeLogDirs gives the bytes of each partition's batches, and passes over what this node
// does not lead. v4 adds the size of the disk, which a store need not have.
func (c *conn) describeLogDirs(ctx context.Context, req *kmsg.DescribeLogDirsRequest) kmsg.Response {
	ctx, cancel := context.WithTimeout(ctx, max(defaultRequestTimeout, patience(ctx)))
	defer cancel()
	who, err := c.principal.WithClusterRight(auth.Describe)
	if err != nil {
		return &kmsg.DescribeLogDirsResponse{ErrorCode: c.errorCode(kmsg.DescribeLogDirs, err)}
	}
	dir := kmsg.NewDescribeLogDirsResponseDir()
	topics, wanted, err := c.loggedTopics(ctx, who, req)
	if !c.reserve(c.describedBytes(topics...)) {
		return nil
	}
	var sizes map[core.StreamID]int64
	wanted = slices.DeleteFunc(wanted, func(id core.StreamID) bool {
		owner, _ := c.broker.Cluster().OwnerOfStream(id)
		return !owner.Local
	})
	if err == nil {
		sizes, err = c.broker.Sizes(ctx, c.principal, wanted)
	}
	for _, t := range topics {
		described := kmsg.DescribeLogDirsResponseDirTopic{Topic: t.Name}
		for index, stream := range t.Streams {
			if size, found := sizes[stream]; found {
				described.Partitions = append(described.Partitions, kmsg.DescribeLogDirsResponseDirTopicPartition{Partition: int32(index), Size: size})
			}
		}
		if described.Partitions != nil {
			dir.Topics = append(dir.Topics, described)
		}
	}
	dir.Dir, dir.ErrorCode = config.LogDir, c.errorCode(kmsg.DescribeLogDirs, err)
	return &kmsg.DescribeLogDirsResponse{Dirs: []kmsg.DescribeLogDirsResponseDir{dir}}
}

// loggedTopics has each topic once, and the streams of the partitions that are asked for.
func (c *conn) loggedTopics(ctx context.Context, who auth.Principal, req *kmsg.DescribeLogDirsRequest) (topics []*broker.Topic, wanted []core.StreamID, err error) {
	if req.Topics == nil {
		topics, err = c.allTopics(who)
		for _, t := range topics {
			wanted = append(wanted, t.Streams...)
		}
		return topics, wanted, err
	}
	listed := map[string]bool{}
	for _, asked := range req.Topics {
		t := c.findTopicAs(ctx, who, auth.Describe, topicRef{name: asked.Topic})
		if t.err != nil && listedError(t.err) == nil {
			return nil, nil, t.err
		}
		if t.err == nil && !listed[t.Name] {
			topics, listed[t.Name] = append(topics, t.Topic), true
		}
		for _, index := range asked.Partitions {
			if p, err := c.partition(t, index); err == nil {
				wanted = append(wanted, p.Stream())
			}
		}
	}
	slices.Sort(wanted)
	return topics, slices.Compact(wanted), nil
}
