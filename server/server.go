// Package server wires a node together. It builds the parts in order, runs them,
// and stops them in reverse. Its errors name the flags of pico serve.
package server

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/cluster"
	"github.com/pico/pico/broker/group"
	"github.com/pico/pico/broker/topic"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/http"
	"github.com/pico/pico/kafka"
	"github.com/pico/pico/metrics"
)

// The most that the settings of these names can be.
const (
	MaxPartitions   = topic.MaxPartitions
	MaxRequestBytes = core.MaxBatchBytes
	MaxSlots        = cluster.MaxSlots
)

// referralTime is how long a node that has handed over goes on telling clients where to turn.
const referralTime = 500 * time.Millisecond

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

	// ClusterID and HTTPAddress may be empty, and so may that one's scheme.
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

	MaxRequestBytes, LogCacheBytes, BlockCacheBytes, KeyMapBytes int64
	// ShutdownTimeout covers handing over and finishing requests, each of which may take half
	// of it, and then the checkpoint.
	ShutdownTimeout time.Duration

	Logger *slog.Logger
	// OnReady is called once, when the node has begun to serve.
	OnReady func(Locations)
}

type server struct {
	config       Config
	listeners    listeners
	certificates *certificates
	readiness    atomic.Pointer[func() error]
	broker       atomic.Pointer[broker.Broker]
}

// Run runs a node until ctx ends, when it drains, checkpoints and returns nil, or
// until the node cannot go on.
func Run(ctx context.Context, config Config) error {
	certificates, err := loadCertificates(config.Security, config.Logger)
	if err != nil {
		return err
	}
	s := &server{config: config, certificates: certificates}
	// Ports come before data, so that a taken one changes nothing.
	defer s.listeners.close()
	if err := s.listeners.bind(ctx, config); err != nil {
		return err
	}
	s.warnOfPlainListeners()
	if config.DurableOnly {
		s.listeners.http, s.listeners.durable = nil, s.listeners.http
	}
	return s.run(ctx, &node{now: time.Now})
}

func (s *server) run(ctx context.Context, n *node) error {
	s.notReady("starting")
	n.metrics = metrics.New()
	defer s.startAdmin(ctx, n)()

	if err := n.open(ctx, s.config, s.addresses(), s.notReady); err != nil {
		if ctx.Err() != nil {
			return nil // asked to stop, with nothing to drain
		}
		return err
	}
	deadline, serveErr := s.serve(ctx, n)
	closing, cancel := context.WithDeadline(context.WithoutCancel(ctx), deadline)
	defer cancel()
	if errors.Is(serveErr, core.ErrForeignCatalog) {
		cancel() // it must write nothing more
	}
	if closeErr := n.close(closing); serveErr == nil {
		return closeErr
	}
	return serveErr
}

func (s *server) ready() error { return (*s.readiness.Load())() }

func (s *server) notReady(reason string) {
	check := func() error { return errors.New(reason) }
	s.readiness.Store(&check)
}

// startAdmin serves the probes from before the recovery until after the checkpoint.
func (s *server) startAdmin(ctx context.Context, n *node) (stop func()) {
	if s.listeners.admin == nil {
		return func() {}
	}
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	done := make(chan struct{})
	go func() {
		defer close(done)
		err := http.ServeAdmin(ctx, s.listeners.admin, http.AdminConfig{
			Ready: s.ready, Groups: func() *group.Coordinator { return n.groups }, Metrics: n.metrics, PeerTLS: s.tlsOf(httpListener),
			Broker: s.broker.Load, TLS: s.tlsOf(adminListener), AllowedHosts: s.config.allowedHosts(), Logger: s.config.Logger,
			NodeCertificates: n.nodeCertificates,
		})
		if err != nil {
			s.config.Logger.Error("the admin listener has stopped", "error", err)
		}
	}()
	return func() {
		cancel()
		<-done
	}
}

// serve runs the front ends until there is a reason to stop, hands the shards over, and drains them.
// It returns the time by which the whole shutdown must be over.
func (s *server) serve(ctx context.Context, n *node) (deadline time.Time, _ error) {
	open, drain := context.WithCancel(context.WithoutCancel(ctx))
	defer drain()
	frontEnds, serving := errgroup.WithContext(open)
	if s.certificates != nil {
		s.certificates.hosts, s.certificates.advertised = s.tlsHosts(n.nodes == nil)
		publish := n.certificatePublisher(s.config.NodeID)
		s.certificates.renew(serving, publish)
		n.metrics.WatchCertificate(s.certificates.expiry)
		frontEnds.Go(func() error {
			s.certificates.follow(serving, publish)
			return nil
		})
	}
	for _, run := range s.frontEnds(serving, n) {
		frontEnds.Go(run)
	}
	n.metrics.Watch(metrics.Sources{Engine: n.engine, Catalog: n.gauges, Ready: s.ready, OwnedShards: n.member.OwnedShards})
	s.broker.Store(n.broker)
	joining, cancel := context.WithTimeout(ctx, s.config.NodeTimeout)
	n.member.AwaitShards(joining)
	cancel()
	ready := withoutDetail(n.broker.Ready, s.config.Logger)
	s.readiness.Store(&ready)
	s.config.OnReady(s.places(n))

	select {
	case <-ctx.Done():
	case <-serving.Done():
	}
	deadline = time.Now().Add(s.config.ShutdownTimeout)
	s.notReady("shutting down")
	leaving, cancel := context.WithTimeout(serving, s.config.ShutdownTimeout/2)
	defer cancel()
	if n.member.Leave(leaving) && leaving.Err() == nil {
		time.Sleep(referralTime)
	}
	drain()
	return deadline, frontEnds.Wait()
}

// frontEnds each run until ctx ends, or the node cannot go on.
func (s *server) frontEnds(ctx context.Context, n *node) []func() error {
	config, drainTimeout := s.config, s.config.ShutdownTimeout/2
	return []func() error{func() error {
		return kafka.Serve(ctx, kafka.Listeners{Public: s.listeners.kafka, Internal: s.listeners.internalKafka}, kafka.Config{
			Broker: n.broker, Groups: n.groups, Transactions: n.transactions, Advertise: config.KafkaAdvertise,
			InternalAdvertise: config.InternalKafkaAdvertise,
			TLS:               s.tlsOf(kafkaListener), InternalTLS: s.tlsOf(internalKafkaListener), CertificateName: config.Security.nameOf,
			SASLMaxSession: config.Security.MaxSession, MaxConnections: config.MaxConnections,
			DrainTimeout: drainTimeout, Metrics: n.metrics, Logger: config.Logger,
		})
	}, func() error {
		return http.Serve(ctx, http.Listeners{Pico: s.listeners.http, DurableStreams: s.listeners.durable}, http.Config{
			Broker: n.broker, TLS: s.tlsOf(httpListener), AllowedHosts: config.allowedHosts(), MaxConnections: config.MaxConnections,
			CORSOrigins: config.CORSOrigins, MaxRequestBytes: config.MaxRequestBytes, NodeCertificates: n.nodeCertificates,
			LongPollTimeout: config.LongPollTimeout, SSEMaxDuration: config.SSEMaxDuration, Redirect: config.Redirect,
			DrainTimeout: drainTimeout, Metrics: n.metrics, Logger: config.Logger,
		})
	}, func() error {
		select {
		case <-n.engine.Done():
			return fmt.Errorf("the node has stopped: %w", n.blameFlags(n.engine.Err()))
		case <-n.member.Done():
			return fmt.Errorf("the node has stopped: %w", n.blameFlags(n.member.Err()))
		case <-ctx.Done():
			return nil
		}
	}, func() error {
		n.expire(ctx, config)
		return nil
	}}
}
