package cluster

import (
	"context"
	"errors"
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
	// From then on, the incarnation is found connected whenever this process has a connection to the database.
	Join(ctx context.Context, self Node, incarnation string, check func([]Node) error) (change int64, err error)
	// Heartbeat records the time, and the node's State, LostStore, Log, AppliedChange and InlineRate.
	// It can return [ErrReplaced].
	Heartbeat(ctx context.Context, self Node, incarnation, activity string) error
	// Activities returns the activity that each node gave with its last heartbeat.
	Activities(ctx context.Context) (map[int32]string, error)
	Survey(ctx context.Context) (Survey, error)
	// CheckPresence finds which of the incarnations are connected to the database.
	CheckPresence(ctx context.Context, incarnations []string) (Presence, error)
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

// Presence is the result of [Store.CheckPresence].
type Presence struct {
	// Connected lists the incarnations that have a connection to the database.
	Connected []string
	// Connection names the connection that made the call. No other connection has that name.
	Connection string
}

// Certificates are TLS certificates of a cluster's nodes, each in DER.
type Certificates [][]byte
