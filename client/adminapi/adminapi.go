// Package adminapi defines the JSON documents of the admin API, for its server and its client, and how lag is counted.
// It does no I/O. It is Pico's own, and not a promised Go API.
package adminapi

import "time"

// The states of a node.
const (
	Up      = "up"
	Leaving = "leaving"
	// Silent means that the node's heartbeats have stopped. Down means that it has since been taken over.
	Silent = "silent"
	Down   = "down"
	Left   = "left"
	// Unknown means that the responding node cannot reach the database, so it does not know this node's state.
	Unknown = "unknown"
)

// Cluster is the response of /admin/cluster.
type Cluster struct {
	ClusterID string `json:"clusterId"`
	// NodeID is the responding node.
	NodeID  int32 `json:"nodeId"`
	NodesUp int   `json:"nodesUp"`
	Shards  int   `json:"shards"`
	// UnownedShards have no owner. MovingShards have an owner that is about to hand them over.
	UnownedShards int `json:"unownedShards"`
	MovingShards  int `json:"movingShards"`
}

// Nodes is the response of /admin/nodes.
type Nodes struct {
	Nodes []Node `json:"nodes"`
}

// Node describes a node, as of its latest start.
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

// Stream is the response of /admin/streams/{name}.
type Stream struct {
	Name       string      `json:"name"`
	Partitions []Partition `json:"partitions"`
}

// Partition says where a partition is served. NodeID is null while it has no owner. ToNode is null unless it is
// moving.
type Partition struct {
	Partition int    `json:"partition"`
	StreamID  int64  `json:"streamId"`
	Shard     int    `json:"shard"`
	Epoch     int32  `json:"epoch"`
	NodeID    *int32 `json:"nodeId"`
	ToNode    *int32 `json:"toNode"`
}

// Transfer is the request of /admin/transfer. Partition is needed if the topic has several.
type Transfer struct {
	Stream    string `json:"stream"`
	Partition *int   `json:"partition,omitempty"`
	ToNode    *int32 `json:"toNode"`
}

// Transferred is the response of /admin/transfer.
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

// Error is the response to any request that fails.
type Error struct {
	Error   string `json:"error"`
	Message string `json:"message"`
}

// Activities is the response of /admin/activity.
type Activities struct {
	// LatencyBounds has the upper bound, in seconds, of each bucket of LatencyCounts except the last.
	LatencyBounds []float64 `json:"latencyBounds"`
	// Nodes maps a node's id to its activity as of its last heartbeat.
	Nodes map[int32]Activity `json:"nodes"`
}

// Activity is a node's totals since it started.
type Activity struct {
	StartedMs int64 `json:"startedMs"`
	UptimeMs  int64 `json:"uptimeMs"`
	// Trouble says what is failing. The node may still be ready.
	Trouble      string `json:"trouble,omitempty"`
	WrittenBytes int64  `json:"writtenBytes"`
	ReadBytes    int64  `json:"readBytes"`
	// In a log with two lanes, InlineBytes and StagedBytes are the written bytes of each lane. InlineBudget is the bytes a
	// second that the node may put in the database now, and is 0 for any other log.
	InlineBytes  int64 `json:"inlineBytes"`
	StagedBytes  int64 `json:"stagedBytes"`
	InlineBudget int64 `json:"inlineBudget"`
	// BucketLagMs is the age of the oldest acknowledged record that is not yet in the bucket.
	BucketLagMs int64 `json:"bucketLagMs"`
	// LatencyCounts counts the writes to the log, by how long they took to be acknowledged.
	LatencyCounts []int64 `json:"latencyCounts"`
	// Requests counts the requests to all the node's stores. Chargeable counts only the requests to a bucket.
	Requests   Requests `json:"requests"`
	Chargeable Requests `json:"chargeable"`
}

// Requests counts requests to a store, in the classes by which S3 prices them.
type Requests struct {
	Writes  int64 `json:"writes"`
	Reads   int64 `json:"reads"`
	Deletes int64 `json:"deletes"`
}

// Issue is the request of POST /admin/tokens. With no ExpiresAt or TTLSeconds, the token expires with its issuer.
type Issue struct {
	ID         string    `json:"id"`
	Scope      Scope     `json:"scope"`
	ExpiresAt  time.Time `json:"expiresAt,omitzero"`
	TTLSeconds *int64    `json:"ttlSeconds,omitempty"`
}

// Scope is what a token may do. GroupPrefixes cover groups and transactional ids, and default to Prefixes.
type Scope struct {
	Prefixes      []string `json:"prefixes,omitempty"`
	GroupPrefixes []string `json:"groupPrefixes,omitempty"`
	Operations    []string `json:"operations"`
}

// Token describes a token. The secret, Token, is set only on issue. Issuer is empty if the bootstrap token issued it.
type Token struct {
	ID        string    `json:"id"`
	Token     string    `json:"token,omitempty"`
	Issuer    string    `json:"issuer,omitempty"`
	CreatedAt time.Time `json:"createdAt"`
	ExpiresAt time.Time `json:"expiresAt,omitzero"`
	Grants    []Grant   `json:"grants"`
}

// Grant combines ACLs that differ only in their operation.
type Grant struct {
	Resource   string   `json:"resource"`
	Name       string   `json:"name"`
	Prefix     bool     `json:"prefix"`
	Host       string   `json:"host"`
	Deny       bool     `json:"deny"`
	Operations []string `json:"operations"`
}

// Tokens is the response of GET /admin/tokens.
type Tokens struct {
	Tokens []Token `json:"tokens"`
}

// Revoked is the response of DELETE /admin/tokens/{id}: that token and the tokens issued under it.
type Revoked struct {
	Revoked []string `json:"revoked"`
}

// Publish is the request of PUT /admin/public.
type Publish struct {
	Prefixes []string `json:"prefixes"`
}

// Public is the response of /admin/public.
type Public struct {
	Grants []Grant `json:"grants"`
}
