// Package nodes answers the APIs about the cluster itself: its nodes, coordinators, versions and features.
// It reads the broker, and changes nothing there.
package nodes

import (
	"context"
	"encoding/json"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/topic"
	"github.com/pico/pico/kafka/internal/codes"
	"github.com/pico/pico/kafka/internal/lookup"
	"github.com/pico/pico/kafka/internal/wire"
)

// The kinds of endpoint in DescribeCluster.
const brokerEndpoint, controllerEndpoint = 1, 2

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
