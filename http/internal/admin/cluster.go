package admin

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/cluster"
	"github.com/pico/pico/broker/topic"
	"github.com/pico/pico/client/adminapi"
	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/metrics"
)

// viewTimeout is how long to wait for a fresh view, before answering with the last.
const viewTimeout = time.Second

// A sighting is a view of the cluster. It is outdated if the node is in trouble, and could not read a fresh one.
type sighting struct {
	*cluster.View
	outdated bool
}

func (c call) view() sighting {
	ctx, cancel := context.WithTimeout(c.Context(), viewTimeout)
	defer cancel()
	view := c.members.View(ctx)
	return sighting{view, ctx.Err() != nil && c.config.Ready() != nil}
}

func (c call) cluster() (adminapi.Cluster, error) {
	view := c.view()
	body := adminapi.Cluster{ClusterID: c.broker.ClusterID(), NodeID: c.members.ID(), Shards: catalog.Shards}
	for _, n := range view.Nodes {
		if c.stateOf(view, n) == adminapi.Up {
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

func (c call) stateOf(view sighting, n cluster.Node) string {
	switch {
	case n.State == cluster.Left:
		return adminapi.Left
	case !view.Serves(n):
		return adminapi.Down
	case view.outdated && n.ID != c.members.ID():
		return adminapi.Unknown
	case !c.members.Alone() && n.Silence >= c.members.Timeout():
		return adminapi.Silent
	case n.State == cluster.Leaving:
		return adminapi.Leaving
	}
	return adminapi.Up
}

func (c call) describe(view sighting, n cluster.Node) adminapi.Node {
	described := adminapi.Node{
		NodeID: n.ID, State: c.stateOf(view, n), Slots: n.Slots, Kafka: n.Kafka, HTTP: n.HTTP, Durable: n.Durable,
		Log: n.Log, SilentMs: n.Silence.Milliseconds(),
	}
	for shard := range view.Shards {
		if owner, served := view.Owner(shard); served && owner.ID == n.ID {
			described.Shards++
		}
	}
	return described
}

func (c call) nodes() (body adminapi.Nodes, _ error) {
	view := c.view()
	for _, n := range view.Nodes {
		body.Nodes = append(body.Nodes, c.describe(view, n))
	}
	return body, nil
}

func (c call) activity() (adminapi.Activities, error) {
	ctx, cancel := context.WithTimeout(c.Context(), viewTimeout)
	defer cancel()
	body := adminapi.Activities{LatencyBounds: metrics.LatencyBounds(), Nodes: map[int32]adminapi.Activity{}}
	for id, text := range c.members.Activities(ctx) {
		var activity adminapi.Activity
		if json.Unmarshal([]byte(text), &activity) == nil { // one that has just joined has none
			body.Nodes[id] = activity
		}
	}
	return body, nil
}

func (c call) setSlots() (adminapi.Node, error) {
	id, err := strconv.ParseInt(c.PathValue("id"), 10, 32)
	if err != nil {
		return adminapi.Node{}, fmt.Errorf("%w: a node's id is a number, not %.100q", errBadRequest, c.PathValue("id"))
	}
	asked, err := decode[adminapi.Slots](c)
	if err == nil && (asked.Slots == nil || *asked.Slots < 0 || *asked.Slots > cluster.MaxSlots) {
		err = fmt.Errorf("%w: slots must be from 0 to %d", errBadRequest, cluster.MaxSlots)
	}
	if err == nil {
		err = c.members.SetSlots(c.Context(), int32(id), *asked.Slots)
	}
	if err != nil {
		return adminapi.Node{}, err
	}
	view := c.view()
	n, _ := view.Node(int32(id))
	return c.describe(view, n), nil
}

func (c call) topic(path string) (*broker.Topic, error) {
	name, err := topic.NameOfPath("/" + strings.TrimPrefix(path, "/"))
	if err != nil {
		return nil, err
	}
	return c.broker.Topics().Find(c.Context(), c.who, auth.Describe, name)
}

func (c call) stream() (adminapi.Stream, error) {
	t, err := c.topic(c.PathValue("name"))
	if err != nil {
		return adminapi.Stream{}, err
	}
	view, body := c.view(), adminapi.Stream{Name: t.Path}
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

func (c call) transfer() (body adminapi.Transferred, _ error) {
	asked, err := decode[adminapi.Transfer](c)
	if err != nil {
		return body, err
	}
	if asked.Stream == "" || asked.ToNode == nil {
		return body, fmt.Errorf("%w: give stream and toNode", errBadRequest)
	}
	t, err := c.topic(asked.Stream)
	switch {
	case err != nil:
		return body, err
	case asked.Partition == nil && t.Partitions == 1:
	case asked.Partition == nil || *asked.Partition < 0 || *asked.Partition >= t.Partitions:
		return body, fmt.Errorf("%w: name a partition, from 0 to %d", errBadRequest, t.Partitions-1)
	default:
		body.Partition = *asked.Partition
	}
	body.Stream, body.Shard, body.ToNode = t.Path, t.Shard(body.Partition), *asked.ToNode
	body.Message = fmt.Sprintf("shard %d goes to node %d, with every stream and group in it", body.Shard, body.ToNode)
	return body, c.members.Transfer(c.Context(), body.Shard, body.ToNode)
}
