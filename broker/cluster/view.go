package cluster

import (
	"slices"
	"time"

	"github.com/pico/pico/engine/catalog"
)

// NoNode is the id of none.
const NoNode = -1

// State is what a node says of itself.
type State string

// The states of a node, in order.
const (
	Up      State = "up"
	Leaving State = "leaving"
	Left    State = "left"
)

// Addresses is where clients, and so other nodes, find a node. One that it lacks is empty.
type Addresses struct {
	Kafka, InternalKafka string // host:port
	HTTP, Durable        string // URLs
}

// Node is the latest start of one.
type Node struct {
	ID int32
	Addresses
	// Unshareable is why it cannot share the cluster with another, or empty.
	Unshareable string
	State       State
	// LostStore is set while its requests to the store, or one kind of them, get no success.
	LostStore bool
	// Slots is its weight, and PlacedSlots the weight that the placement was made for.
	Slots, PlacedSlots int
	// Log is its engine's, and Seen the last change that it has taken in.
	Log, AppliedChange int64
	// Silence is the time since its last heartbeat, by the database's clock.
	Silence time.Duration
}

// Shard is who has one, and who should.
type Shard struct {
	Log    int64 // 0 if it is free
	Epoch  int32
	Target int32 // a node, or NoNode
}

// Layout is who owns what.
type Layout struct {
	// Logs is those that are not yet recovered.
	Logs   []catalog.Log
	Shards []Shard
}

// View is the cluster as it was last read. It is shared, and never changes.
type View struct {
	Nodes []Node // by id
	Layout
}

// Node finds one.
func (v *View) Node(id int32) (Node, bool) {
	i, found := slices.BinarySearchFunc(v.Nodes, id, func(n Node, id int32) int { return int(n.ID) - int(id) })
	if !found {
		return Node{}, false
	}
	return v.Nodes[i], true
}

func (v *View) liveLog(number int64) (catalog.Log, bool) {
	i, found := slices.BinarySearchFunc(v.Logs, number, func(l catalog.Log, number int64) int { return int(l.Number - number) })
	if !found || v.Logs[i].State != catalog.LogLive {
		return catalog.Log{}, false
	}
	return v.Logs[i], true
}

// Serves reports whether a node has neither stopped nor been taken over.
func (v *View) Serves(n Node) bool {
	_, live := v.liveLog(n.Log)
	return live && n.State != Left
}

// Owner is the node that serves a shard, if any does.
func (v *View) Owner(shard int) (Node, bool) {
	l, live := v.liveLog(v.Shards[shard].Log)
	n, found := v.Node(l.Node)
	return n, live && found && n.Log == l.Number && n.State != Left
}

// isStaying reports whether a node can be given shards.
func (v *View) isStaying(n Node) bool { return n.State == Up && v.Serves(n) }

// weights has each node's share of the shards. If no node has a slot, all count alike.
func (v *View) weights() []int {
	weights := make([]int, len(v.Nodes))
	anySlots := slices.ContainsFunc(v.Nodes, func(n Node) bool { return v.isStaying(n) && n.Slots > 0 })
	for i, n := range v.Nodes {
		if v.isStaying(n) {
			if weights[i] = n.Slots; !anySlots {
				weights[i] = 1
			}
		}
	}
	return weights
}

// isPlaced reports whether the placement was made for the nodes as they are.
func (v *View) isPlaced() bool {
	// A transfer can have given a shard to a node with no weight, which has gone since.
	stranded := slices.ContainsFunc(v.Nodes, v.isStaying) && slices.ContainsFunc(v.Shards, func(s Shard) bool {
		target, _ := v.Node(s.Target)
		return !v.isStaying(target)
	})
	return !stranded && slices.EqualFunc(v.Nodes, v.weights(), func(n Node, weight int) bool { return n.PlacedSlots == weight })
}

// place renews the placement of a view that is the caller's own.
func (v *View) place() error {
	if v.isPlaced() {
		return nil
	}
	weights, owners := v.weights(), make([]int, len(v.Shards))
	for shard, s := range v.Shards {
		owners[shard] = slices.IndexFunc(v.Nodes, func(n Node) bool { return n.ID == s.Target })
	}
	for shard, owner := range distribute(owners, weights) {
		if v.Shards[shard].Target = NoNode; owner >= 0 {
			v.Shards[shard].Target = v.Nodes[owner].ID
		}
	}
	for i, weight := range weights {
		v.Nodes[i].PlacedSlots = weight
	}
	return nil
}
