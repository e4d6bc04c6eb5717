package admin

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"time"

	"github.com/pico/pico/broker/cluster"
	"github.com/pico/pico/client/adminapi"
	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/http/internal/web"
	"github.com/pico/pico/metrics"
)

// viewTimeout is how long to wait for a fresh view of the cluster before using the last one.
const viewTimeout = time.Second

// clusterView is the cluster as this node sees it.
type clusterView struct {
	*cluster.View
	membership *cluster.Membership
	// outdated is set if the node is not ready and could not read a fresh view.
	outdated bool
}

func viewOf(c call) clusterView {
	ctx, cancel := context.WithTimeout(c.Context(), viewTimeout)
	defer cancel()
	view := c.membership.View(ctx)
	return clusterView{view, c.membership, ctx.Err() != nil && c.config.Ready() != nil}
}

func describeCluster(c call) (adminapi.Cluster, error) {
	view := viewOf(c)
	body := adminapi.Cluster{ClusterID: c.broker.ClusterID(), NodeID: c.membership.ID(), Shards: catalog.Shards}
	for _, n := range view.Nodes {
		if view.stateOf(n) == adminapi.Up {
			body.NodesUp++
		}
	}
	for shard, placed := range view.Shards {
		if owner, served := view.Owner(shard); !served {
			body.UnownedShards++
		} else if owner.ID != placed.Target {
			body.MovingShards++
		}
	}
	return body, nil
}

func (view clusterView) stateOf(n cluster.Node) string {
	switch {
	case n.State == cluster.Left:
		return adminapi.Left
	case !view.Serves(n):
		return adminapi.Down
	case view.outdated && n.ID != view.membership.ID():
		return adminapi.Unknown
	case !view.membership.Alone() && n.Silence >= view.membership.Timeout():
		return adminapi.Silent
	case n.State == cluster.Leaving:
		return adminapi.Leaving
	}
	return adminapi.Up
}

func (view clusterView) describe(n cluster.Node) adminapi.Node {
	described := adminapi.Node{
		NodeID: n.ID, State: view.stateOf(n), Slots: n.Slots, Kafka: n.Kafka, HTTP: n.HTTP, Durable: n.Durable,
		Log: n.Log, SilentMs: n.Silence.Milliseconds(),
	}
	for shard := range view.Shards {
		if owner, served := view.Owner(shard); served && owner.ID == n.ID {
			described.Shards++
		}
	}
	return described
}

func listNodes(c call) (body adminapi.Nodes, _ error) {
	view := viewOf(c)
	for _, n := range view.Nodes {
		body.Nodes = append(body.Nodes, view.describe(n))
	}
	return body, nil
}

func listActivity(c call) (adminapi.Activities, error) {
	ctx, cancel := context.WithTimeout(c.Context(), viewTimeout)
	defer cancel()
	body := adminapi.Activities{LatencyBounds: metrics.LatencyBounds(), Nodes: map[int32]adminapi.Activity{}}
	for id, text := range c.membership.Activities(ctx) {
		var activity adminapi.Activity
		if json.Unmarshal([]byte(text), &activity) == nil { // a node that has just joined has no activity yet
			body.Nodes[id] = activity
		}
	}
	return body, nil
}

func setSlots(c call) (adminapi.Node, error) {
	id, err := strconv.ParseInt(c.PathValue("id"), 10, 32)
	if err != nil {
		return adminapi.Node{}, fmt.Errorf("%w: a node's id is a number, not %.100q", web.ErrBadRequest, c.PathValue("id"))
	}
	asked, err := decode[adminapi.Slots](c)
	if err == nil && (asked.Slots == nil || *asked.Slots < 0 || *asked.Slots > cluster.MaxSlots) {
		err = fmt.Errorf("%w: slots must be from 0 to %d", web.ErrBadRequest, cluster.MaxSlots)
	}
	if err == nil {
		err = c.membership.SetSlots(c.Context(), int32(id), *asked.Slots)
	}
	if err != nil {
		return adminapi.Node{}, err
	}
	view := viewOf(c)
	n, _ := view.Node(int32(id))
	return view.describe(n), nil
}

func describePlacement(c call) (adminapi.Stream, error) {
	t, err := c.topic(c.PathValue("name"))
	if err != nil {
		return adminapi.Stream{}, err
	}
	view, body := viewOf(c), adminapi.Stream{Name: t.Path}
	for index, id := range t.Streams {
		shard := t.Shard(index)
		placed := view.Shards[shard]
		p := adminapi.Partition{Partition: index, StreamID: int64(id), Shard: shard, Epoch: placed.Epoch}
		owner, served := view.Owner(shard)
		if served {
			p.NodeID = &owner.ID
		}
		if placed.Target != cluster.NoNode && (!served || owner.ID != placed.Target) {
			p.ToNode = &placed.Target
		}
		body.Partitions = append(body.Partitions, p)
	}
	return body, nil
}

func transfer(c call) (body adminapi.Transferred, _ error) {
	asked, err := decode[adminapi.Transfer](c)
	if err != nil {
		return body, err
	}
	if asked.Stream == "" || asked.ToNode == nil {
		return body, fmt.Errorf("%w: give the topic as stream, and the node as toNode", web.ErrBadRequest)
	}
	t, err := c.topic(asked.Stream)
	switch {
	case err != nil:
		return body, err
	case asked.Partition == nil && t.Partitions == 1: // partition 0
	case asked.Partition == nil || *asked.Partition < 0 || *asked.Partition >= t.Partitions:
		return body, fmt.Errorf("%w: name a partition, from 0 to %d", web.ErrBadRequest, t.Partitions-1)
	default:
		body.Partition = *asked.Partition
	}
	body.Stream, body.Shard, body.ToNode = t.Path, t.Shard(body.Partition), *asked.ToNode
	body.Message = fmt.Sprintf("shard %d goes to node %d, with every partition and group in it", body.Shard, body.ToNode)
	return body, c.membership.Transfer(c.Context(), body.Shard, body.ToNode)
}
