// Package server wires a node together. It builds the parts in order, runs them, and stops them in reverse order. It is
// the only package that opens listeners, stores and the database for a node, and it may import every layer. Its errors
// name the flags of pico serve. It is Pico's own, and not a promised API.
package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/dustin/go-humanize"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/cluster"
	"github.com/pico/pico/broker/group"
	"github.com/pico/pico/broker/topic"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/engine/storage"
	"github.com/pico/pico/http"
	"github.com/pico/pico/kafka"
	"github.com/pico/pico/meta/sqldb"
	"github.com/pico/pico/metrics"
)

// The greatest values that the flags accept.
const (
	MaxPartitions   = topic.MaxPartitions
	MaxRequestBytes = core.MaxBatchBytes
	MaxSlots        = cluster.MaxSlots
)

// redirectTime is how long a node that has handed its shards over keeps telling clients where the shards went.
const redirectTime = 500 * time.Millisecond

// Config is a node's settings. It has no defaults: those belong to the flags.
type Config struct {
	Data     Data
	Security Security

	HTTPListen, KafkaListen string
	AdminListen             string // empty: no admin listener
	KafkaAdvertise          string
	MaxConnections          int
	// InternalKafkaListen, unless empty, is for clients on another network.
	InternalKafkaListen, InternalKafkaAdvertise string

	// ClusterID may be empty. So may HTTPAddress, or just its scheme.
	ClusterID                      string
	HTTPAddress                    url.URL
	Slots                          int
	Redirect                       bool
	HeartbeatInterval, NodeTimeout time.Duration

	// DurableListen speaks Durable Streams, and so does HTTPListen if DurableOnly.
	DurableListen string
	DurableOnly   bool

	CORSOrigins                     []string
	LongPollTimeout, SSEMaxDuration time.Duration

	NodeID                int32
	AutoCreateTopics      bool
	DefaultPartitions     int
	InitialRebalanceDelay time.Duration

	TransactionMaxTimeout, TransactionalIDRetention time.Duration

	UpkeepInterval, DeleteGrace, PurgeAfter time.Duration
	DefaultRetention, OffsetsRetention      time.Duration
	AbandonLog                              int64

	MaxRequestBytes int64
	// Memory comes from [PlanMemory].
	Memory Memory
	// InlineBudget is for a node on Postgres: see [core.Node].
	InlineBudget int64
	// ShutdownTimeout covers the handover of shards, the draining of requests, and the final checkpoint. The first two
	// may each take half of it.
	ShutdownTimeout time.Duration

	Logger *slog.Logger
	// OnReady is called once, when the node has begun to serve.
	OnReady func(Locations)
}

type server struct {
	config    Config
	listeners listeners

	readiness atomic.Pointer[func() error]
	broker    atomic.Pointer[broker.Broker]
}

// Run runs a node until it fails or ctx ends. When ctx ends, Run drains requests, writes a checkpoint and returns nil.
func Run(ctx context.Context, config Config) error {
	certificates, err := loadCertificates(config.Security, config.Logger)
	if err != nil {
		return err
	}
	s := &server{config: config, listeners: listeners{config: config, certificates: certificates}}
	// Ports are bound before any data is opened, so that a port that is in use leaves the data untouched.
	defer s.listeners.close()
	if err := s.listeners.bind(ctx); err != nil {
		return err
	}
	if config.DurableOnly {
		s.listeners.http, s.listeners.durable = nil, s.listeners.http
	}
	return s.run(ctx, &node{now: time.Now})
}

func (s *server) run(ctx context.Context, n *node) error {
	s.notReady("starting")
	n.metrics = metrics.New()
	defer s.startAdmin(ctx, n)()

	if err := n.open(ctx, s.config, s.listeners.addresses(), s.notReady); err != nil {
		if ctx.Err() != nil {
			return nil // asked to stop, with nothing to drain
		}
		return err
	}
	deadline, serveErr := s.serve(ctx, n)
	closing, cancel := context.WithDeadline(context.WithoutCancel(ctx), deadline)
	defer cancel()
	if errors.Is(serveErr, core.ErrForeignCatalog) {
		cancel() // the node must write nothing more to a store that is not its own
	}
	return cmp.Or(serveErr, n.close(closing))
}

func (s *server) ready() error { return (*s.readiness.Load())() }

func (s *server) notReady(reason string) {
	check := func() error { return errors.New(reason) }
	s.readiness.Store(&check)
}

// startAdmin serves the health probes from before the log's recovery until after the final checkpoint.
func (s *server) startAdmin(ctx context.Context, n *node) (stop func()) {
	if s.listeners.admin == nil {
		return func() {}
	}
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var running sync.WaitGroup
	running.Go(func() {
		err := http.ServeAdmin(ctx, s.listeners.admin, http.AdminConfig{
			Ready: s.ready, Broker: s.broker.Load, Groups: func() *group.Coordinator { return n.groups }, Metrics: n.metrics,
			TLS: s.listeners.tlsOf(adminListener), PeerTLS: s.listeners.tlsOf(httpListener), NodeCertificates: n.nodeCertificates,
			AllowedHosts: s.config.allowedHosts(), Logger: s.config.Logger,
		})
		if err != nil {
			s.config.Logger.Error("the admin listener has stopped", "error", err)
		}
	})
	return func() {
		cancel()
		running.Wait()
	}
}

// serve runs the protocol servers until there is a reason to stop. It then hands the shards over, and drains the
// requests. It returns the time by which the whole shutdown must be over.
func (s *server) serve(ctx context.Context, n *node) (deadline time.Time, _ error) {
	open, drain := context.WithCancel(context.WithoutCancel(ctx))
	defer drain()
	tasks, serving := errgroup.WithContext(open)
	if c := s.listeners.certificates; c != nil {
		c.hosts, c.advertised = s.listeners.tlsHosts(n.nodes == nil)
		if n.nodes != nil {
			c.publish = func(ctx context.Context, shown [][]byte) error {
				return n.db.SetNodeCertificates(ctx, s.config.NodeID, shown)
			}
		}
		c.renew(serving)
		n.metrics.WatchCertificate(c.expiry)
		tasks.Go(func() error { return c.follow(serving) })
	}
	s.startProtocols(serving, tasks, n)
	tasks.Go(func() error { return n.awaitFailure(serving) })
	tasks.Go(func() error { return n.expire(serving, s.config) })
	n.metrics.Watch(metrics.Sources{
		Engine: n.engine, Catalog: n.gauges, Ready: s.ready, OwnedShards: n.cluster.OwnedShards, MemoryBytes: s.config.Memory.Total,
	})
	s.broker.Store(n.broker)
	joining, cancel := context.WithTimeout(ctx, s.config.NodeTimeout)
	n.cluster.AwaitShards(joining)
	cancel()
	ready := withoutDetail(n.broker.Ready, s.config.Logger)
	s.readiness.Store(&ready)
	s.config.OnReady(s.locations(n))

	select {
	case <-ctx.Done():
	case <-serving.Done():
	}
	deadline = time.Now().Add(s.config.ShutdownTimeout)
	s.notReady("shutting down")
	leaving, cancel := context.WithTimeout(serving, s.config.ShutdownTimeout/2)
	defer cancel()
	othersServe := n.cluster.Leave(leaving)
	if othersServe && leaving.Err() == nil {
		time.Sleep(redirectTime)
	}
	drain()
	return deadline, tasks.Wait()
}

func (s *server) startProtocols(ctx context.Context, tasks *errgroup.Group, n *node) {
	config, l, drainTimeout := s.config, &s.listeners, s.config.ShutdownTimeout/2
	tasks.Go(func() error {
		return kafka.Serve(ctx, kafka.Listeners{Public: l.kafka, Internal: l.internalKafka}, kafka.Config{
			Broker: n.broker, Groups: n.groups, Transactions: n.transactions, Advertise: config.KafkaAdvertise,
			InternalAdvertise: config.InternalKafkaAdvertise,
			TLS:               l.tlsOf(kafkaListener), InternalTLS: l.tlsOf(internalKafkaListener), CertificateName: config.Security.nameOf,
			SASLMaxSession: config.Security.MaxSession, MaxConnections: config.MaxConnections,
			DrainTimeout: drainTimeout, Scale: config.Memory.Budgets, Metrics: n.metrics, Logger: config.Logger,
		})
	})
	tasks.Go(func() error {
		return http.Serve(ctx, http.Listeners{Pico: l.http, DurableStreams: l.durable}, http.Config{
			Broker: n.broker, TLS: l.tlsOf(httpListener), AllowedHosts: config.allowedHosts(), MaxConnections: config.MaxConnections,
			CORSOrigins: config.CORSOrigins, MaxRequestBytes: config.MaxRequestBytes, NodeCertificates: n.nodeCertificates,
			LongPollTimeout: config.LongPollTimeout, SSEMaxDuration: config.SSEMaxDuration, Redirect: config.Redirect,
			DrainTimeout: drainTimeout, Scale: config.Memory.Budgets, Metrics: n.metrics, Logger: config.Logger,
		})
	})
}

// Locations says where a node listens and keeps its data. A field is empty if the node has no such thing.
type Locations struct {
	Kafka, InternalKafka   string // host:port
	HTTP, Durable, Admin   string // URLs
	Storage, Log, Metadata string
}

func (s *server) locations(n *node) Locations {
	l := &s.listeners
	at := Locations{
		Kafka: l.kafka.Addr().String(), HTTP: l.urlOf(l.http, httpListener), Durable: l.urlOf(l.durable, httpListener),
		Admin: l.urlOf(l.admin, adminListener), Storage: n.stores.data.Info().URL, Metadata: n.db.Location(),
	}
	if l.internalKafka != nil {
		at.InternalKafka = l.internalKafka.Addr().String()
	}
	if n.stores.log != nil {
		at.Log = n.stores.log.Info().URL
	} else if n.engine.Stats().InlineBudget > 0 {
		at.Log = fmt.Sprintf("two lanes: up to %s/s through Postgres, and the rest by the bucket", humanize.IBytes(uint64(s.config.InlineBudget)))
	}
	return at
}

// Overrides replace everything that a node would open itself. Durable, LogStore and Nodes may be nil.
type Overrides struct {
	Kafka, HTTP, Durable, Admin net.Listener
	Store, LogStore             storage.Store
	DB                          *sqldb.DB
	Nodes                       cluster.Store
	Now                         func() time.Time
}

// RunOn is [Run] for tests of whole nodes.
func RunOn(ctx context.Context, config Config, in Overrides) error {
	s := &server{config: config, listeners: listeners{config: config, kafka: in.Kafka, http: in.HTTP, durable: in.Durable, admin: in.Admin}}
	defer s.listeners.close()
	return s.run(ctx, &node{stores: stores{data: in.Store, log: in.LogStore}, db: in.DB, nodes: in.Nodes, now: in.Now})
}

// These are all that /ready reveals about a failure, because it needs no credential.
var (
	errNotServing = fmt.Errorf("%w: the database or the storage is failing; the node's log says why", core.ErrUnavailable)
	errDiskFull   = fmt.Errorf("%w: a disk is full; delete topics or other files", core.ErrUnavailable)
)

// withoutDetail logs check's error and returns a general error instead, as the real error may name a database user, a
// bucket or an address.
func withoutDetail(check func() error, logger *slog.Logger) func() error {
	warnings := &rate.Sometimes{Interval: 10 * time.Second}
	return func() error {
		err := check()
		if err == nil {
			return nil
		}
		warnings.Do(func() { logger.Warn("The node is not ready", "error", err) })
		if errors.Is(err, syscall.ENOSPC) {
			return errDiskFull
		}
		return errNotServing
	}
}
