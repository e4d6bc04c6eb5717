package kafka

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker/auth"
)

// metadataLog is the topic by which DescribeQuorum names Kafka's log of metadata.
const metadataLog = "__cluster_metadata"

var (
	errNotMetadataLog = &refusal{kerr.UnknownTopicOrPartition, "the only quorum is that of " + metadataLog + ", partition 0"}
	errFixedVoters    = &refusal{kerr.UnsupportedVersion, "Pico keeps its metadata in a database, and has no controllers to add or remove"}
	errUnregister     = &refusal{kerr.InvalidRequest, "a node of Pico leaves its cluster by itself, when it stops"}
	errNoBroker       = &refusal{kerr.BrokerIDNotRegistered, "no node has this id"}
)

// describeQuorum shows the live nodes as the voters, and the one with the lowest id as the leader.
// They all read one database, so none lags, and there is no log whose offsets could be given. A node
// that cannot reach the database answers with an error. v1 adds times, and v2 the nodes' addresses.
func (c *conn) describeQuorum(ctx context.Context, req *kmsg.DescribeQuorumRequest) kmsg.Response {
	ctx, cancel := context.WithTimeout(ctx, storePatience)
	defer cancel()
	response := kmsg.NewPtrDescribeQuorumResponse()
	err := c.principal.Check(auth.Describe, auth.Cluster())
	if err == nil {
		err = c.broker.CheckLive(ctx)
	}
	if err != nil {
		response.ErrorCode, response.ErrorMessage = c.errorCode(kmsg.DescribeQuorum, err), errorMessage(err)
		return response
	}
	quorum, now := kmsg.DescribeQuorumResponseTopicPartition{LeaderID: c.broker.Cluster().ID()}, time.Now().UnixMilli()
	for _, e := range c.endpoints() {
		quorum.LeaderID = min(quorum.LeaderID, e.node)
		quorum.CurrentVoters = append(quorum.CurrentVoters, kmsg.DescribeQuorumResponseTopicPartitionReplicaState{
			ReplicaID: e.node, LastFetchTimestamp: now, LastCaughtUpTimestamp: now,
		})
		response.Nodes = append(response.Nodes, kmsg.DescribeQuorumResponseNode{
			NodeID: e.node, Listeners: []kmsg.DescribeQuorumResponseNodeListener{{Name: "BROKER", Host: e.host, Port: uint16(e.port)}},
		})
	}
	// As on Kafka, a request that names anything more gets no description at all.
	known := len(req.Topics) == 1 && req.Topics[0].Topic == metadataLog && len(req.Topics[0].Partitions) == 1 && req.Topics[0].Partitions[0].Partition == 0
	for _, asked := range req.Topics {
		result := kmsg.DescribeQuorumResponseTopic{Topic: asked.Topic}
		for _, p := range asked.Partitions {
			if !known {
				response.Nodes, quorum = nil, kmsg.DescribeQuorumResponseTopicPartition{
					Partition: p.Partition, ErrorCode: c.errorCode(kmsg.DescribeQuorum, errNotMetadataLog), ErrorMessage: errorMessage(errNotMetadataLog),
				}
			}
			result.Partitions = append(result.Partitions, quorum)
		}
		response.Topics = append(response.Topics, result)
	}
	return response
}

// addRaftVoter answers as a Kafka whose voters are fixed does.
func (c *conn) addRaftVoter(context.Context, *kmsg.AddRaftVoterRequest) kmsg.Response {
	err := cmp.Or(c.principal.Check(auth.Alter, auth.Cluster()), error(errFixedVoters))
	return &kmsg.AddRaftVoterResponse{ErrorCode: c.errorCode(kmsg.AddRaftVoter, err), ErrorMessage: errorMessage(err)}
}

// removeRaftVoter answers as a Kafka whose voters are fixed does.
func (c *conn) removeRaftVoter(context.Context, *kmsg.RemoveRaftVoterRequest) kmsg.Response {
	err := cmp.Or(c.principal.Check(auth.Alter, auth.Cluster()), error(errFixedVoters))
	return &kmsg.RemoveRaftVoterResponse{ErrorCode: c.errorCode(kmsg.RemoveRaftVoter, err), ErrorMessage: errorMessage(err)}
}

// unregisterBroker has nothing to do: a node that has stopped is no longer listed.
func (c *conn) unregisterBroker(_ context.Context, req *kmsg.UnregisterBrokerRequest) kmsg.Response {
	var err error = errNoBroker
	if slices.ContainsFunc(c.endpoints(), func(e endpoint) bool { return e.node == req.BrokerID }) {
		err = errUnregister
	}
	err = cmp.Or(c.principal.Check(auth.Alter, auth.Cluster()), err)
	return &kmsg.UnregisterBrokerResponse{ErrorCode: c.errorCode(kmsg.UnregisterBroker, err), ErrorMessage: errorMessage(err)}
}
