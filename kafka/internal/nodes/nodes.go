// Package nodes answers the APIs about the cluster itself: its nodes, coordinators, versions and features.
// It reads the broker, and changes nothing there.
package nodes

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"regexp"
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
const brokerEndpoint, controllerEndpoint = 1, 2

// metadataLog is the topic by which DescribeQuorum names Kafka's log of metadata.
const metadataLog = "__cluster_metadata"

var (
	errNotMetadataLog = codes.New(kerr.UnknownTopicOrPartition, "the only quorum is that of "+metadataLog+", partition 0")
	errUnknownKeyType = codes.New(kerr.InvalidRequest, "only consumer groups and transactions have a coordinator")
)

// FindCoordinatorLayout is the layout of the FindCoordinator request.
var FindCoordinatorLayout = wire.Object(wire.Between(0, 3, wire.Text), wire.Since(1, wire.Fixed(1)), wire.Since(4, wire.Texts))

// keyKinds maps each key type of FindCoordinator to the kind of resource that it names.
var keyKinds = map[int8]auth.Kind{0: auth.KindGroup, 1: auth.KindTransactionalID}

// Handler answers the APIs that name nodes.
type Handler struct{ Broker *broker.Broker }

// DescribeCluster lists the nodes. A client can ask for controllers from v1, and for fenced brokers from v2.
func (h Handler) DescribeCluster(ctx context.Context, c *wire.Call, req *kmsg.DescribeClusterRequest) kmsg.Response {
	response := kmsg.NewPtrDescribeClusterResponse()
	if req.EndpointType != brokerEndpoint {
		err := codes.New(kerr.UnsupportedEndpointType, "unknown type of endpoint")
		if req.EndpointType == controllerEndpoint {
			err = codes.New(kerr.MismatchedEndpointType, "this is a broker, and Pico has no controllers")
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
	if after, byMigration := wire.Tag(&req.UnknownTags, topic.MirrorTag); byMigration {
		return h.withInventory(ctx, c, string(after), response)
	}
	return response
}

// withInventory adds to the response the page of the topic inventory that follows a name.
func (h Handler) withInventory(ctx context.Context, c *wire.Call, after string, response *kmsg.DescribeClusterResponse) kmsg.Response {
	var page topic.Inventory
	_, err := topic.NameOfPath("/" + after) // the database takes only text
	if err == nil || after == "" {
		page, err = h.Broker.Listings().Inventory(ctx, c.Principal, after)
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

// softwareName is what Kafka accepts as a client's name or version.
var softwareName = regexp.MustCompile(`^[a-zA-Z0-9]([a-zA-Z0-9.-]*[a-zA-Z0-9])?$`)

// Versions answers ApiVersions from the route table.
type Versions struct{ Routes func() []wire.Route }

// feature is one of Kafka's feature flags, at the only level that Pico has.
type feature struct {
	name          string
	lowest, level int16 // the range that is shown as supported
}

// features includes metadata.version because consoles use it to choose which APIs to call. Level 29 is Kafka 4.2.
var features = []feature{{"group.version", 0, 1}, {"metadata.version", 29, 29}, {"transaction.version", 0, 2}}

// APIVersions lists the routes. From v3 it also lists the features, and the client names its software.
func (v Versions) APIVersions(_ context.Context, c *wire.Call, req *kmsg.ApiVersionsRequest) kmsg.Response {
	response := kmsg.NewPtrApiVersionsResponse()
	named := softwareName.MatchString(req.ClientSoftwareName) && softwareName.MatchString(req.ClientSoftwareVersion)
	if req.Version >= 3 && !named {
		response.ErrorCode = c.Count(kerr.InvalidRequest)
		return response
	}
	response.ApiKeys = v.list(func(r wire.Route) bool { return !r.Unlisted })
	response.FinalizedFeaturesEpoch = 0
	for _, f := range features {
		// Before v4 clients fail on a range that starts at 0, so Kafka leaves those out.
		if req.Version >= 4 || f.lowest > 0 {
			response.SupportedFeatures = append(response.SupportedFeatures, kmsg.ApiVersionsResponseSupportedFeature{
				Name: f.name, MinVersion: f.lowest, MaxVersion: f.level,
			})
		}
		response.FinalizedFeatures = append(response.FinalizedFeatures, kmsg.ApiVersionsResponseFinalizedFeature{
			Name: f.name, MinVersionLevel: f.level, MaxVersionLevel: f.level,
		})
	}
	return response
}

// Unsupported tells a newer client which versions of ApiVersions it can use.
func (v Versions) Unsupported() kmsg.Response {
	response := kmsg.NewPtrApiVersionsResponse()
	response.ErrorCode = kerr.UnsupportedVersion.Code
	response.ApiKeys = v.list(func(r wire.Route) bool { return r.Key == kmsg.ApiVersions })
	return response
}

func (v Versions) list(wanted func(wire.Route) bool) (apis []kmsg.ApiVersionsResponseApiKey) {
	for _, r := range v.Routes() {
		if wanted(r) {
			apis = append(apis, kmsg.ApiVersionsResponseApiKey{ApiKey: r.Key.Int16(), MinVersion: r.MinAdvertised, MaxVersion: r.MaxVersion})
		}
	}
	slices.SortFunc(apis, func(a, b kmsg.ApiVersionsResponseApiKey) int { return cmp.Compare(a.ApiKey, b.ApiKey) })
	return apis
}

// UpdateFeatures accepts only updates that change nothing. Like Kafka, it refuses the whole request if one update
// fails. Before v2 a successful response also lists each feature.
func UpdateFeatures(_ context.Context, c *wire.Call, req *kmsg.UpdateFeaturesRequest) kmsg.Response {
	response := kmsg.NewPtrUpdateFeaturesResponse()
	err := c.Principal.Check(auth.Alter, auth.Cluster())
	for _, update := range req.FeatureUpdates {
		err = cmp.Or(err, checkFeature(update.Feature, update.MaxVersionLevel))
		response.Results = append(response.Results, kmsg.UpdateFeaturesResponseResult{Feature: update.Feature})
	}
	if err != nil {
		response.ErrorCode, response.ErrorMessage, response.Results = codes.Of(c, err), codes.Message(err), nil
	}
	return response
}

func checkFeature(name string, wanted int16) error {
	var level int16 // 0 is the level of a feature that is off
	for _, f := range features {
		if f.name == name {
			level = f.level
		}
	}
	if wanted == level {
		return nil
	}
	return codes.New(kerr.InvalidUpdateVersion, fmt.Sprintf("Pico has %.100q at level %d, which cannot be changed", name, level))
}
