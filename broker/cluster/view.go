package cluster

import (
	"slices"
	"time"

	"github.com/pico/pico/engine/catalog"
)

const (
	// NoNode is the id that stands for no node.
	NoNode = -1
	// MaxSlots is the greatest weight that a node can have.
	MaxSlots = 1024
)

// State is what a node reports about itself.
type State string

// The states of a node, in order.
const (
	Up      State = "up"
	Leaving State = "leaving"
	Left    State = "left"
)

// Addresses is where clients and other nodes reach a node. An address is empty if the node has no such listener.
type Addresses struct {
	Kafka, InternalKafka string // host:port
	HTTP, Durable        string // URLs
}

// Node describes the latest process that has started with a node's id.
type Node struct {
	ID int32
	// Incarnation tells the process from any other with the same node id.
	Incarnation string
	Addresses
	// Unshareable, unless it is empty, says why the node cannot share a cluster with another node.
	Unshareable string
	State       State
	// LostStore is set while all the node's requests to the store, or all of one kind, are failing.
	LostStore bool
	// Slots is the node's weight, and PlacedSlots is the weight that the current placement was made for.
	Slots, PlacedSlots int
	// Log is the number of the node's write-ahead log. AppliedChange is the last change that the node has applied.
	Log, AppliedChange int64
	// InlineRate is the bytes a second that the node's log has lately put in the database.
	InlineRate int64
	// Silence is the time since its last heartbeat, by the database's clock.
	Silence time.Duration
	// Dead is set if this node has seen the process's connections to the database end. Only a monitor sees that.
	Dead bool
}

// Shard says which log owns a shard, and which node should.
type Shard struct {
	Log    int64 // 0 if it is free
	Epoch  int32
	Target int32 // a node, or NoNode
}

// Layout is the logs, and the shards that they own.
type Layout struct {
	// Logs lists, in order of number, the logs that have not been recovered.
	Logs   []catalog.Log
	Shards []Shard
}

// View is the cluster as it was last read. It is shared, and never changes.
type View struct {
	Nodes []Node // in order of id
	Layout
}

// Node returns the node with an id.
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

// Owner returns the node that served a shard when the view was read. To route a request, use [Membership.Owner].
func (v *View) Owner(shard int) (Node, bool) {
	l, live := v.liveLog(v.Shards[shard].Log)
	n, found := v.Node(l.Node)
	return n, live && found && n.Log == l.Number && n.State != Left
}

func (v *View) isUp(n Node) bool { return n.State == Up && v.Serves(n) }

func (v *View) canTakeShards(n Node, timeout time.Duration) bool {
	return v.isUp(n) && n.Silence < timeout && !n.Dead
}

// rescuers returns the ids of the nodes that are fit to take another node over, in order.
func (v *View) rescuers(timeout time.Duration) (ids []int32) {
	for _, n := range v.Nodes {
		if v.canTakeShards(n, timeout) && !n.LostStore {
			ids = append(ids, n.ID)
		}
	}
	return ids
}

// weights returns each node's weight for the placement. If no node has any slots, all weigh the same.
func (v *View) weights() []int {
	weights := make([]int, len(v.Nodes))
	anySlots := slices.ContainsFunc(v.Nodes, func(n Node) bool { return v.isUp(n) && n.Slots > 0 })
	for i, n := range v.Nodes {
		if v.isUp(n) && anySlots {
			weights[i] = n.Slots
		} else if v.isUp(n) {
			weights[i] = 1
		}
	}
	return weights
}

// isPlaced reports whether the placement was made for the nodes as they are.
func (v *View) isPlaced() bool {
	// A transfer may have given a shard to a node with no slots. If that node goes, no weight changes.
	stranded := slices.ContainsFunc(v.Nodes, v.isUp) && slices.ContainsFunc(v.Shards, func(s Shard) bool {
		target, _ := v.Node(s.Target)
		return !v.isUp(target)
	})
	return !stranded && slices.EqualFunc(v.Nodes, v.weights(), func(n Node, weight int) bool { return n.PlacedSlots == weight })
}

// place renews the placement. It changes v, so v must not be shared.
func (v *View) place() error {
	if v.isPlaced() {
		return nil
	}
	weights, owners := v.weights(), make([]int, len(v.Shards))
	for shard, s := range v.Shards {
		owners[shard] = slices.IndexFunc(v.Nodes, func(n Node) bool { return n.ID == s.Target })
	}
	for shard, owner := range distribute(owners, weights) {
		v.Shards[shard].Target = NoNode
		if owner >= 0 {
			v.Shards[shard].Target = v.Nodes[owner].ID
		}
	}
	for i, weight := range weights {
		v.Nodes[i].PlacedSlots = weight
	}
	return nil
}
