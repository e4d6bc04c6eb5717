// Package nodes answers the APIs about the cluster itself: its nodes, coordinators, versions and features.
// It reads the broker, and changes nothing there.
package nodes

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/cluster"
	"github.com/pico/pico/broker/topic"
	"github.com/pico/pico/kafka/internal/codes"
	"github.com/pico/pico/kafka/internal/lookup"
	"github.com/pico/pico/kafka/internal/wire"
)

// The kinds of endpoint in DescribeCluster.
const (
	brokerEndpoint     = 1
	controllerEndpoint = 2
)

// metadataLog is the topic by which DescribeQuorum names Kafka's log of metadata.
const metadataLog = "__cluster_metadata"

var (
	errNotMetadataLog = codes.New(kerr.UnknownTopicOrPartition, "the only quorum is that of "+metadataLog+", partition 0")
	errControllers    = codes.New(kerr.MismatchedEndpointType, "this is a broker, and Pico has no controllers")
	errEndpointType   = codes.New(kerr.UnsupportedEndpointType, "unknown type of endpoint")
	errUnknownKeyType = codes.New(kerr.InvalidRequest, "only consumer groups and transactions have a coordinator")
	errUnregister     = codes.New(kerr.InvalidRequest, "a node of Pico leaves its cluster by itself, when it stops")
	errNoBroker       = codes.New(kerr.BrokerIDNotRegistered, "no node has this id")
)

// keyKinds maps each key type of FindCoordinator to the kind of resource that it names.
var keyKinds = map[int8]auth.Kind{0: auth.KindGroup, 1: auth.KindTransactionalID}

// FindCoordinatorLayout is the layout of the FindCoordinator request.
var FindCoordinatorLayout = wire.Object(
	wire.Between(0, 3, wire.Text), wire.Since(1, wire.Fixed(1)), wire.Since(4, wire.Texts))

// Handler answers the APIs that name nodes.
type Handler struct{ Broker *broker.Broker }

// DescribeCluster lists the nodes. A client can ask for controllers from v1, and for fenced brokers from v2.
func (h Handler) DescribeCluster(ctx context.Context, c *wire.Call, req *kmsg.DescribeClusterRequest) kmsg.Response {
	response := kmsg.NewPtrDescribeClusterResponse()
	if req.EndpointType != brokerEndpoint {
		err := errEndpointType
		if req.EndpointType == controllerEndpoint {
			err = errControllers
		}
		response.ErrorCode, response.ErrorMessage = codes.WithMessage(c, err)
		return response
	}
	response.ClusterID, response.ControllerID = h.Broker.ClusterID(), h.Broker.Cluster().ID()
	for _, e := range lookup.Endpoints(c.Client, h.Broker.Cluster()) {
		response.Brokers = append(response.Brokers, kmsg.DescribeClusterResponseBroker{NodeID: e.Node, Host: e.Host, Port: e.Port})
	}
	if req.IncludeClusterAuthorizedOperations {
		response.ClusterAuthorizedOperations = lookup.Operations(c.Principal, auth.Cluster())
	}
	return h.withInventory(ctx, c, req, response)
}

// withInventory adds a page of the topic inventory to the response, if a migration asks for one.
func (h Handler) withInventory(ctx context.Context, c *wire.Call, req *kmsg.DescribeClusterRequest, response *kmsg.DescribeClusterResponse) kmsg.Response {
	after, asked := wire.Tag(&req.UnknownTags, topic.MirrorTag)
	if !asked {
		return response
	}
	ctx, cancel := context.WithTimeout(ctx, wire.StoreTimeout)
	defer cancel()
	var page topic.Inventory
	_, err := topic.NameOfPath("/" + string(after)) // the database takes only text
	if err == nil || len(after) == 0 {
		page, err = h.Broker.Listings().Inventory(ctx, c.Principal, string(after))
	}
	if err != nil {
		response.ErrorCode, response.ErrorMessage = codes.WithMessage(c, err)
		return response
	}
	encoded, _ := json.Marshal(page) // it has only strings and booleans
	if !c.Reserve(len(encoded)) {
		return nil
	}
	response.UnknownTags.Set(topic.MirrorTag, encoded)
	return response
}

// FindCoordinator names the node that coordinates a group. v1 adds transactional ids and an error message, v4 asks
// for many keys at once, and v6 adds the keys of share groups.
func (h Handler) FindCoordinator(ctx context.Context, c *wire.Call, req *kmsg.FindCoordinatorRequest) kmsg.Response {
	h.Broker.Cluster().AwaitHandovers(ctx)
	response := kmsg.NewPtrFindCoordinatorResponse()
	if req.Version < 4 {
		found := h.coordinatorOf(c, req.CoordinatorType, req.CoordinatorKey)
		response.ErrorCode, response.ErrorMessage = found.ErrorCode, found.ErrorMessage
		response.NodeID, response.Host, response.Port = found.NodeID, found.Host, found.Port
	}
	for _, key := range req.CoordinatorKeys {
		response.Coordinators = append(response.Coordinators, h.coordinatorOf(c, req.CoordinatorType, key))
	}
	return response
}

func (h Handler) coordinatorOf(c *wire.Call, keyType int8, key string) kmsg.FindCoordinatorResponseCoordinator {
	found := kmsg.FindCoordinatorResponseCoordinator{Key: key, NodeID: -1, Port: -1}
	denied := c.Principal.Check(auth.Describe, auth.Resource{Kind: keyKinds[keyType], Name: key})
	switch owner, served := h.Broker.Cluster().Owner(cluster.ShardOf(key)); {
	case keyKinds[keyType] == 0:
		found.ErrorCode, found.ErrorMessage = codes.WithMessage(c, errUnknownKeyType)
	case denied != nil:
		found.ErrorCode = codes.Of(c, denied)
	case !served:
		found.ErrorCode = c.Count(kerr.CoordinatorNotAvailable)
	default:
		at := lookup.EndpointOf(c.Client, h.Broker.Cluster(), owner.Node)
		found.NodeID, found.Host, found.Port = at.Node, at.Host, at.Port
	}
	return found
}

// DescribeQuorum shows the live nodes as the voters, and the one with the lowest id as the leader.
// They all read one database, so none lags, and there is no log whose offsets could be given. A node
// that cannot reach the database answers with an error. v1 adds times, and v2 the nodes' addresses.
func (h Handler) DescribeQuorum(ctx context.Context, c *wire.Call, req *kmsg.DescribeQuorumRequest) kmsg.Response {
	ctx, cancel := context.WithTimeout(ctx, wire.StoreTimeout)
	defer cancel()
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
	err := errNoBroker
	if slices.ContainsFunc(lookup.Endpoints(c.Client, h.Broker.Cluster()), func(e lookup.Endpoint) bool { return e.Node == req.BrokerID }) {
		err = errUnregister
	}
	err = cmp.Or(c.Principal.Check(auth.Alter, auth.Cluster()), err)
	return &kmsg.UnregisterBrokerResponse{ErrorCode: codes.Of(c, err), ErrorMessage: codes.Message(err)}
}
