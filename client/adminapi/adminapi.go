// Package adminapi has the documents of the admin API, for its server and its client.
package adminapi

// The states of a node.
const (
	Up      = "up"
	Leaving = "leaving"
	// Silent means that its heartbeats have stopped, and Down that it has since been taken over.
	Silent = "silent"
	Down   = "down"
	Left   = "left"
	// Unknown means that the node which answers cannot reach the database, and so has no news of this one.
	Unknown = "unknown"
)

// Cluster is the answer of /admin/cluster.
type Cluster struct {
	ClusterID string `json:"clusterId"`
	// NodeID is the one that answers.
	NodeID  int32 `json:"nodeId"`
	NodesUp int   `json:"nodesUp"`
	Shards  int   `json:"shards"`
	// UnownedShards are served by no node, and MovingShards by one that is to hand them over.
	UnownedShards int `json:"unownedShards"`
	MovingShards  int `json:"movingShards"`
}

// Nodes is the answer of /admin/nodes.
type Nodes struct {
	Nodes []Node `json:"nodes"`
}

// Node is the latest start of one.
type Node struct {
	NodeID int32  `json:"nodeId"`
	State  string `json:"state"`
	Slots  int    `json:"slots"`
	Shards int    `json:"shards"`
	Kafka  string `json:"kafka"`
	HTTP   string `json:"http"`
	// Durable is the URL of its Durable Streams listener, if it has one.
	Durable string `json:"ds,omitempty"`
	Log     int64  `json:"log"`
	// SilentMs is the time since its last heartbeat.
	SilentMs int64 `json:"silentMs"`
}

// Stream is the answer of /admin/streams/{name}.
type Stream struct {
	Name       string      `json:"name"`
	Partitions []Partition `json:"partitions"`
}

// Partition is where one is served. NodeID is null while no node does, and ToNode unless it is moving.
type Partition struct {
	Partition int    `json:"partition"`
	StreamID  int64  `json:"streamId"`
	Shard     int    `json:"shard"`
	Epoch     int32  `json:"epoch"`
	NodeID    *int32 `json:"nodeId"`
	ToNode    *int32 `json:"toNode"`
}

// Transfer is the request of /admin/transfer. Partition is needed if the stream has several.
type Transfer struct {
	Stream    string `json:"stream"`
	Partition *int   `json:"partition,omitempty"`
	ToNode    *int32 `json:"toNode"`
}

// Transferred is its answer.
type Transferred struct {
	Stream    string `json:"stream"`
	Partition int    `json:"partition"`
	Shard     int    `json:"shard"`
	ToNode    int32  `json:"toNode"`
	Message   string `json:"message"`
}

// Slots is the request of /admin/nodes/{id}.
type Slots struct {
	Slots *int `json:"slots"`
}

// Error is the answer to any request that fails.
type Error struct {
	Error   string `json:"error"`
	Message string `json:"message"`
}
