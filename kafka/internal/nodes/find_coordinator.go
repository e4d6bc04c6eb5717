package nodes

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/cluster"
	"github.com/pico/pico/kafka/internal/codes"
	"github.com/pico/pico/kafka/internal/lookup"
	"github.com/pico/pico/kafka/internal/wire"
)

// FindCoordinatorLayout is the layout of the FindCoordinator request.
var FindCoordinatorLayout = wire.Object(wire.Between(0, 3, wire.Text), wire.Since(1, wire.Fixed(1)), wire.Since(4, wire.Texts))

// keyKinds maps each key type of FindCoordinator to the kind of resource that it names.
var keyKinds = map[int8]auth.Kind{0: auth.KindGroup, 1: auth.KindTransactionalID}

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
		err := codes.New(kerr.InvalidRequest, "only consumer groups and transactions have a coordinator")
		found.ErrorCode, found.ErrorMessage = codes.WithMessage(c, err)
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
