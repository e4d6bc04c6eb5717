package nodes

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/kafka/internal/codes"
	"github.com/pico/pico/kafka/internal/lookup"
	"github.com/pico/pico/kafka/internal/wire"
)

// metadataLog is the topic by which DescribeQuorum names Kafka's log of metadata.
const metadataLog = "__cluster_metadata"

var errNotMetadataLog = codes.New(kerr.UnknownTopicOrPartition, "the only quorum is that of "+metadataLog+", partition 0")

// DescribeQuorum shows the live nodes as the voters, and the one with the lowest id as the leader.
// They all read one database, so none lags, and there is no log whose offsets could be given. A node
// that cannot reach the database answers with an error. v1 adds times, and v2 the nodes' addresses.
func (h Handler) DescribeQuorum(ctx context.Context, c *wire.Call, req *kmsg.DescribeQuorumRequest) kmsg.Response {
	response := kmsg.NewPtrDescribeQuorumResponse()
	err := c.Principal.Check(auth.Describe, auth.Cluster())
	if err == nil {
		err = h.Broker.CheckLive(ctx)
	}
	if err != nil {
		response.ErrorCode, response.ErrorMessage = codes.WithMessage(c, err)
		return response
	}
	quorum, now := kmsg.DescribeQuorumResponseTopicPartition{LeaderID: h.Broker.Cluster().ID()}, time.Now().UnixMilli()
	for _, e := range lookup.Endpoints(c.Client, h.Broker.Cluster()) {
		quorum.LeaderID = min(quorum.LeaderID, e.Node)
		quorum.CurrentVoters = append(quorum.CurrentVoters, kmsg.DescribeQuorumResponseTopicPartitionReplicaState{
			ReplicaID: e.Node, LastFetchTimestamp: now, LastCaughtUpTimestamp: now,
		})
		response.Nodes = append(response.Nodes, kmsg.DescribeQuorumResponseNode{
			NodeID: e.Node, Listeners: []kmsg.DescribeQuorumResponseNodeListener{{Name: "BROKER", Host: e.Host, Port: uint16(e.Port)}},
		})
	}
	// As on Kafka, a request that names anything more gets no description at all.
	known := len(req.Topics) == 1 && req.Topics[0].Topic == metadataLog &&
		len(req.Topics[0].Partitions) == 1 && req.Topics[0].Partitions[0].Partition == 0
	for _, asked := range req.Topics {
		result := kmsg.DescribeQuorumResponseTopic{Topic: asked.Topic}
		for _, p := range asked.Partitions {
			if !known {
				response.Nodes, quorum = nil, kmsg.DescribeQuorumResponseTopicPartition{
					Partition: p.Partition, ErrorCode: codes.Of(c, errNotMetadataLog), ErrorMessage: codes.Message(errNotMetadataLog),
				}
			}
			result.Partitions = append(result.Partitions, quorum)
		}
		response.Topics = append(response.Topics, result)
	}
	return response
}

// UnregisterBroker has nothing to do: a node that has stopped is no longer listed.
func (h Handler) UnregisterBroker(_ context.Context, c *wire.Call, req *kmsg.UnregisterBrokerRequest) kmsg.Response {
	err := codes.New(kerr.BrokerIDNotRegistered, "no node has this id")
	if slices.ContainsFunc(lookup.Endpoints(c.Client, h.Broker.Cluster()), func(e lookup.Endpoint) bool { return e.Node == req.BrokerID }) {
		err = codes.New(kerr.InvalidRequest, "a node of Pico leaves its cluster by itself, when it stops")
	}
	err = cmp.Or(c.Principal.Check(auth.Alter, auth.Cluster()), err)
	return &kmsg.UnregisterBrokerResponse{ErrorCode: codes.Of(c, err), ErrorMessage: codes.Message(err)}
}
