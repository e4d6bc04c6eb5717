package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/cluster"
)

// keyKinds has what each type of key in FindCoordinator names.
var keyKinds = map[int8]auth.Kind{0: auth.KindGroup, 1: auth.KindTransactionalID}

var errUnknownKeyType = &refusal{kerr.InvalidRequest, "only consumer groups and transactions have a coordinator"}

// findCoordinator names the node that coordinates a group. v1 adds transactional
// ids and an error message, v4 asks for many keys at once, and v6 adds the keys
// of share groups.
func (c *conn) findCoordinator(ctx context.Context, req *kmsg.FindCoordinatorRequest) kmsg.Response {
	c.broker.Cluster().AwaitHandovers(ctx)
	response := kmsg.NewPtrFindCoordinatorResponse()
	if req.Version < 4 {
		found := c.coordinatorOf(req.CoordinatorType, req.CoordinatorKey)
		response.ErrorCode, response.ErrorMessage = found.ErrorCode, found.ErrorMessage
		response.NodeID, response.Host, response.Port = found.NodeID, found.Host, found.Port
	}
	for _, key := range req.CoordinatorKeys {
		response.Coordinators = append(response.Coordinators, c.coordinatorOf(req.CoordinatorType, key))
	}
	return response
}

func (c *conn) coordinatorOf(keyType int8, key string) kmsg.FindCoordinatorResponseCoordinator {
	found := kmsg.FindCoordinatorResponseCoordinator{Key: key, NodeID: -1, Port: -1}
	denied := c.principal.Check(auth.Describe, auth.Resource{Kind: keyKinds[keyType], Name: key})
	switch owner, served := c.broker.Cluster().Owner(cluster.ShardOf(key)); {
	case keyKinds[keyType] == 0:
		found.ErrorCode, found.ErrorMessage = c.errorCode(kmsg.FindCoordinator, errUnknownKeyType), errorMessage(errUnknownKeyType)
	case denied != nil:
		found.ErrorCode = c.errorCode(kmsg.FindCoordinator, denied)
	case !served:
		found.ErrorCode = c.counted(kmsg.FindCoordinator, kerr.CoordinatorNotAvailable)
	default:
		at := c.endpointOf(owner.Node)
		found.NodeID, found.Host, found.Port = at.node, at.host, at.port
	}
	return found
}
