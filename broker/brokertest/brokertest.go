// Package brokertest runs a real broker, engine and database in memory, for the tests of the layers above. Only tests
// may import it. It is Pico's own, and not a promised API.
package brokertest

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/cluster"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/engine/objstore"
	"github.com/pico/pico/engine/storage"
	"github.com/pico/pico/meta/sqldb"
)

// NodeID is the id of every node.
const NodeID = 1

// Options change a node. By default, a node creates a topic with one partition when a client asks for a missing topic.
type Options struct {
	Store  storage.Store // nil: a new one in memory
	Engine func(*core.Config)
	Broker func(*broker.Config)
	// Bootstrap, unless it is empty, is the token of a node that requires credentials.
	Bootstrap string
	// InlineBudget, unless it is 0, gives the log two lanes.
	InlineBudget int64
}

// Node is one run of a broker. It stops when its test ends.
type Node struct {
	Broker *broker.Broker
	Engine *core.Engine
	DB     *sqldb.DB
	Store  storage.Store

	t       testing.TB
	options Options
	stopped bool
}

// Start runs a node on a new database.
func Start(t testing.TB, o Options) *Node {
	t.Helper()
	db, err := sqldb.Open(context.Background(), "sqlite::memory:")
	check(t, "open the database", err)
	t.Cleanup(func() { check(t, "close the database", db.Close()) })
	if o.Store == nil {
		o.Store = objstore.NewMemory()
	}
	return start(t, db, o)
}

func start(t testing.TB, db *sqldb.DB, o Options) *Node {
	t.Helper()
	engineConfig := core.Config{
		Store: o.Store, Catalog: db.Catalog(), OpenStore: objstore.Open,
		Logger: slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn})),
	}
	if o.Engine != nil {
		o.Engine(&engineConfig)
	}
	e, err := core.Open(context.Background(), engineConfig, core.Node{NodeID: NodeID, InlineBudget: o.InlineBudget})
	check(t, "open the engine", err)
	n := &Node{Engine: e, DB: db, Store: o.Store, t: t, options: o}
	// The test may have left the store broken, so the cleanup writes no checkpoint.
	t.Cleanup(n.Halt)

	alone, err := cluster.Join(context.Background(), e, cluster.Config{Self: cluster.Node{ID: NodeID, Slots: 1}})
	check(t, "join the cluster", err)
	guard, err := auth.New(context.Background(), auth.Config{
		Store: db.Access(), Required: o.Bootstrap != "", Bootstrap: o.Bootstrap, Propagate: alone.Propagate,
	})
	check(t, "read the ACLs", err)
	brokerConfig := broker.Config{
		Engine: e, Catalog: db.Topics(), Cluster: alone, Guard: guard, AutoCreateTopics: true, DefaultPartitions: 1,
	}
	if o.Broker != nil {
		o.Broker(&brokerConfig)
	}
	n.Broker, err = broker.New(context.Background(), brokerConfig)
	check(t, "start the broker", err)
	return n
}

func check(t testing.TB, step string, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%s: %v", step, err)
	}
}

// Restart stops n with a checkpoint, and runs a new node on the same database and store.
func (n *Node) Restart() *Node {
	n.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	n.stopped = true
	check(n.t, "close the engine", n.Engine.Close(ctx))
	return start(n.t, n.DB, n.options)
}

// Crash is [Node.Restart] with no checkpoint: the next node recovers from the log.
func (n *Node) Crash() *Node {
	n.t.Helper()
	n.Halt()
	return start(n.t, n.DB, n.options)
}

// Replace runs a new node while n keeps running, unaware that it has been taken over.
func (n *Node) Replace() *Node {
	n.t.Helper()
	return start(n.t, n.DB, n.options)
}

// Halt stops n at once, without a checkpoint.
func (n *Node) Halt() {
	if n.stopped {
		return
	}
	n.stopped = true
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	_ = n.Engine.Close(ended) // the error only says that there was no checkpoint
}
