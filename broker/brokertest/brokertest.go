// Package brokertest runs a real broker, engine and catalog in memory, for the
// tests of whatever is built on them.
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

const closeTimeout = 30 * time.Second

// Options change a node. By default it creates topics when asked for them, with
// one partition.
type Options struct {
	Store  storage.Store // nil: a new one in memory
	Engine func(*core.Config)
	Broker func(*broker.Config)
	// Bootstrap, unless it is empty, is the token of a node that requires credentials.
	Bootstrap string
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

// Start runs a node on a new catalog.
func Start(t testing.TB, o Options) *Node {
	t.Helper()
	db, err := sqldb.Open(context.Background(), "sqlite::memory:")
	if err != nil {
		t.Fatalf("open the catalog: %v", err)
	}
	t.Cleanup(func() {
		if err := db.Close(); err != nil {
			t.Errorf("close the catalog: %v", err)
		}
	})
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
	e, err := core.Open(context.Background(), engineConfig, core.Node{NodeID: NodeID})
	if err != nil {
		t.Fatalf("open the engine: %v", err)
	}
	n := &Node{Engine: e, DB: db, Store: o.Store, t: t, options: o}
	// The test may have left the store broken, so the end asks nothing of it.
	t.Cleanup(n.Halt)

	alone, err := cluster.Join(context.Background(), e, cluster.Config{Self: cluster.Node{ID: NodeID, Slots: 1}})
	if err != nil {
		t.Fatalf("join the cluster: %v", err)
	}
	guard, err := auth.New(context.Background(), auth.Config{Store: db.Access(), Required: o.Bootstrap != "", Bootstrap: o.Bootstrap, Propagate: alone.Propagate})
	if err != nil {
		t.Fatalf("read the ACLs: %v", err)
	}
	brokerConfig := broker.Config{
		Engine: e, Catalog: db.Topics(), Cluster: alone, Guard: guard, AutoCreateTopics: true, DefaultPartitions: 1,
	}
	if o.Broker != nil {
		o.Broker(&brokerConfig)
	}
	if n.Broker, err = broker.New(context.Background(), brokerConfig); err != nil {
		t.Fatalf("start the broker: %v", err)
	}
	return n
}

// Restart stops n with a checkpoint, and runs the next node on its catalog and store.
func (n *Node) Restart() *Node {
	n.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	n.stopped = true
	if err := n.Engine.Close(ctx); err != nil {
		n.t.Fatalf("close the engine: %v", err)
	}
	return start(n.t, n.DB, n.options)
}

// Crash is [Node.Restart] with no checkpoint: the next node recovers from the log.
func (n *Node) Crash() *Node {
	n.t.Helper()
	n.Halt()
	return start(n.t, n.DB, n.options)
}

// Replace runs the next node while n runs on, and does not know of it.
func (n *Node) Replace() *Node {
	n.t.Helper()
	return start(n.t, n.DB, n.options)
}

// Halt stops n dead.
func (n *Node) Halt() {
	if n.stopped {
		return
	}
	n.stopped = true
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	_ = n.Engine.Close(ended) // it reports the checkpoint that it was not allowed
}
