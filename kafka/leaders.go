package kafka

import (
	"context"
	"errors"
	"slices"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/cluster"
	"github.com/pico/pico/engine/core"
)

// endpoint is a node, and where this client is to find it.
type endpoint struct {
	node int32
	address
}

func (c *conn) endpointOf(n cluster.Node) endpoint {
	if n.ID == c.broker.Cluster().ID() {
		return endpoint{n.ID, c.advertised}
	}
	text := n.Kafka
	if c.internal && n.InternalKafka != "" {
		text = n.InternalKafka
	}
	at, _ := parseAddress(text) // its own node has checked it
	return endpoint{n.ID, at}
}

func (c *conn) endpoints() (all []endpoint) {
	for _, n := range c.broker.Cluster().Nodes() {
		all = append(all, c.endpointOf(n))
	}
	return all
}

// A referral tells a client where its partitions have gone (KIP-951), which saves it a
// back-off and a Metadata request.
type referral struct {
	conn *conn
	// endpoints has those of the leaders that it has named.
	endpoints []endpoint
	settled   bool
}

// leaderAfter returns the leader to name beside an error, or -1 for its id and epoch.
func (r *referral) leaderAfter(ctx context.Context, err error, p broker.Partition) (id, epoch int32) {
	members := r.conn.broker.Cluster()
	if members.Alone() || !errors.Is(err, core.ErrNotOwner) && !errors.Is(err, errFencedLeaderEpoch) {
		return cluster.NoNode, noEpoch
	}
	if !r.settled {
		r.settled = true
		members.AwaitHandovers(ctx)
	}
	owner, found := p.Owner()
	if !found {
		return cluster.NoNode, noEpoch
	}
	if at := r.conn.endpointOf(owner.Node); !slices.Contains(r.endpoints, at) {
		r.endpoints = append(r.endpoints, at)
	}
	return owner.ID, owner.Epoch
}
