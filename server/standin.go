package server

import (
	"context"
	"net"
	"time"

	"github.com/pico/pico/broker/cluster"
	"github.com/pico/pico/engine/storage"
	"github.com/pico/pico/meta/sqldb"
)

// Overrides take the place of all that a node would open. Durable, LogStore and Nodes may be nil.
type Overrides struct {
	Kafka, HTTP, Durable, Admin net.Listener
	Store, LogStore             storage.Store
	DB                          *sqldb.DB
	Nodes                       cluster.Store
	Now                         func() time.Time
}

// RunOn is [Run] for tests of whole nodes.
func RunOn(ctx context.Context, config Config, in Overrides) error {
	s := &server{config: config, listeners: listeners{kafka: in.Kafka, http: in.HTTP, durable: in.Durable, admin: in.Admin}}
	defer s.listeners.close()
	return s.run(ctx, &node{stores: stores{data: in.Store, log: in.LogStore}, db: in.DB, nodes: in.Nodes, now: in.Now})
}
