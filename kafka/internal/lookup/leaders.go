package lookup

import (
	"context"
	"errors"
	"slices"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/cluster"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/kafka/internal/wire"
)

// Endpoint is a node, and the address at which one client can reach it.
type Endpoint struct {
	Node int32
	wire.Address
}

// EndpointOf returns where a client can reach node n.
func EndpointOf(c *wire.Client, nodes *cluster.Membership, n cluster.Node) Endpoint {
	if n.ID == nodes.ID() {
		return Endpoint{n.ID, c.Advertised}
	}
	text := n.Kafka
	if c.Internal && n.InternalKafka != "" {
		text = n.InternalKafka
	}
	at, _ := wire.ParseAddress(text) // node n checked it when it started
	return Endpoint{n.ID, at}
}

// Endpoints returns where a client can reach each live node.
func Endpoints(c *wire.Client, nodes *cluster.Membership) []Endpoint {
	return wire.Convert(nodes.Nodes(), func(n cluster.Node) Endpoint { return EndpointOf(c, nodes, n) })
}

// LeaderHints tells a client, in one response, where its partitions have moved (KIP-951). That saves the
// client a back-off and a Metadata request.
type LeaderHints struct {
	Cluster *cluster.Membership
	Client  *wire.Client
	// Endpoints has the leaders that have been named so far.
	Endpoints []Endpoint
	waited    bool
}

// After returns the leader to name beside a partition's error, or -1 for both its id and its epoch.
func (h *LeaderHints) After(ctx context.Context, err error, p broker.Partition) (id, epoch int32) {
	if h.Cluster.Alone() || !errors.Is(err, core.ErrNotOwner) && !errors.Is(err, errFencedLeaderEpoch) {
		return cluster.NoNode, NoEpoch
	}
	if !h.waited {
		h.waited = true
		h.Cluster.AwaitHandovers(ctx)
	}
	owner, found := p.Owner()
	if !found {
		return cluster.NoNode, NoEpoch
	}
	if at := EndpointOf(h.Client, h.Cluster, owner.Node); !slices.Contains(h.Endpoints, at) {
		h.Endpoints = append(h.Endpoints, at)
	}
	return owner.ID, owner.Epoch
}
