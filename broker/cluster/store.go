package cluster

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/pico/pico/engine/catalog"
)

// ErrReplaced ends a node's membership. The other errors reject a change to the placement.
var (
	ErrReplaced = errors.New("another process has started with this node's id")
	ErrNoNode   = errors.New("no such node")
	ErrNotUp    = errors.New("the node is not up")
	ErrAlone    = errors.New("a node on SQLite is alone, and has all the shards; a cluster needs Postgres")
)

// Store is the cluster's tables. Package meta keeps them in Postgres. It is safe for concurrent use.
type Store interface {
	// Join records a start of a node in place of any earlier start, unless check returns an error for the
	// nodes that are already recorded. It returns the number of the latest change to topics or configs.
	Join(ctx context.Context, self Node, incarnation string, check func([]Node) error) (change int64, err error)
	// Heartbeat records the time, and the node's State, LostStore, Log and AppliedChange. It can return [ErrReplaced].
	Heartbeat(ctx context.Context, self Node, incarnation, activity string) error
	// Activities returns the activity that each node gave with its last heartbeat.
	Activities(ctx context.Context) (map[int32]string, error)
	Survey(ctx context.Context) (Survey, error)
	// Layout reads the logs and the shards as of one moment.
	Layout(ctx context.Context) (Layout, error)
	// Place stores what plan makes of the shards' targets and the nodes' slots, or returns plan's
	// error. No two calls run at once, even on different nodes.
	Place(ctx context.Context, plan func(*View) error) error

	// Send passes hints to every node that is listening, including the sender.
	Send(ctx context.Context, hints []Hint) error
	// Listen passes each hint to received, until it fails. The first is a [PollHint], to make up for missed hints.
	Listen(ctx context.Context, received func(Hint)) error
}

// Survey is what every poll reads.
type Survey struct {
	Nodes []Node // in order of id
	// These rise when the layout changes, when topics or configs change, and when a stream is created.
	Layout, Change, LastStream int64
}

// Certificates are TLS certificates of a cluster's nodes, each in DER.
type Certificates [][]byte

// A Hint says that the database has news, which a poll would otherwise find later. A hint may be lost.
type Hint struct {
	To      int32   `json:"to"` // a node, or NoNode for all
	Subject Subject `json:"subject"`
	Key     string  `json:"key,omitempty"` // must be valid UTF-8
}

// Subject is what a hint is about.
type Subject string

// PollHint returns the hint that makes every node poll now.
func PollHint() Hint { return Hint{To: NoNode, Subject: "survey"} }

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
	// Silence is the time since its last heartbeat, by the database's clock.
	Silence time.Duration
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
	return v.isUp(n) && n.Silence < timeout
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
