// Package kafka serves a broker over Kafka's wire protocol.
//
// It only translates. A connection reads requests and hands each to the handler
// that the route table names; handlers call the broker or a coordinator; and one
// table turns their errors into Kafka's codes.
//
// Only Pico's own server can call it, as what it serves is internal. Its Go API is not promised.
package kafka

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/group"
	"github.com/pico/pico/broker/txn"
	"github.com/pico/pico/internal/spool"
	"github.com/pico/pico/metrics"
)

const (
	defaultDrainTimeout   = 10 * time.Second
	acceptRetryDelay      = 100 * time.Millisecond
	defaultMaxConnections = 50_000

	// Produce frames wait when the engine's memory is spent. The other requests
	// have a share of their own, so that consumers go on meanwhile.
	produceFrameBytes = 48 << 20
	otherFrameBytes   = 8 << 20
	// The same holds for requests from when they are decoded until they are answered.
	produceCallBytes = 64 << 20
	otherCallBytes   = 128 << 20
	// responseBytes bounds the responses whose size comes from what is stored, and
	// not from their requests: lists of topics, offsets, members and assignments.
	responseBytes = 64 << 20

	// coldResponseBytes bounds the records that have been read from the store for
	// Fetch responses and are not yet written.
	coldResponseBytes = 64 << 20

	// Clients can cause only so many lines of log.
	complaintsPerSecond = 1
	complaintBurst      = 10
)

// Config is what [Serve] serves.
type Config struct {
	Broker       *broker.Broker
	Groups       *group.Coordinator
	Transactions *txn.Coordinator
	// Advertise is the host:port that clients are told to connect to. If it is
	// empty, each is told the address that it reached.
	Advertise string
	// Clients of the internal listener are told InternalAdvertise instead, and likewise of the other nodes.
	InternalAdvertise string
	// TLS and InternalTLS, if set, are required of the clients of each listener. One that shows a
	// verified certificate, and no SASL, is the user that CertificateName makes of it.
	TLS, InternalTLS *tls.Config
	CertificateName  func(*x509.Certificate) string
	// SASLMaxSession, unless it is 0, is how often a client must repeat its SASL login.
	SASLMaxSession time.Duration
	// MaxConnections is how many there can be at once. Zero means 50,000.
	MaxConnections int
	// DrainTimeout is how long admitted requests may take once the server is
	// stopping. Zero means 10 seconds.
	DrainTimeout time.Duration
	// Metrics and Logger may be nil.
	Metrics *metrics.Node
	Logger  *slog.Logger
}

// server is what the connections share.
type server struct {
	broker       *broker.Broker
	groups       *group.Coordinator
	transactions *txn.Coordinator
	routes       []route
	// An address that is zero is each connection's own.
	advertise, internalAdvertise address

	guard            *auth.Guard
	tls, internalTLS *tls.Config
	certificateName  func(*x509.Certificate) string
	maxSession       time.Duration
	failedLoginDelay time.Duration
	usage            usage

	refused refusedBatches

	maxConnections int
	drainTimeout   time.Duration
	logger         *slog.Logger
	metrics        *metrics.Node
	// Denials have their own share of the log, as a client that lacks a right asks again and again.
	complaints, denials *rate.Limiter

	connections                *semaphore.Weighted
	produceFrames, otherFrames *budget
	produceCalls, otherCalls   *budget
	responses                  *budget
	coldResponses              *semaphore.Weighted
	sessionPartitions          *semaphore.Weighted
	spools                     *spool.Space
}

// Listeners has one for most clients, and may have another for those on an internal network.
type Listeners struct{ Public, Internal net.Listener }

// Serve answers Kafka clients. When ctx ends it closes the listeners, stops reading,
// ends long polls, answers what it has admitted, and returns nil.
func Serve(ctx context.Context, listeners Listeners, config Config) error {
	s, err := newServer(config)
	if err != nil {
		return err
	}
	return s.serve(ctx, listeners)
}

func newServer(config Config) (*server, error) {
	if config.Metrics == nil {
		config.Metrics = metrics.New()
	}
	s := &server{
		metrics:       config.Metrics,
		broker:        config.Broker,
		groups:        config.Groups,
		transactions:  config.Transactions,
		routes:        routes(),
		drainTimeout:  cmp.Or(config.DrainTimeout, defaultDrainTimeout),
		logger:        cmp.Or(config.Logger, slog.Default()),
		complaints:    rate.NewLimiter(complaintsPerSecond, complaintBurst),
		denials:       rate.NewLimiter(complaintsPerSecond, complaintBurst),
		produceFrames: &budget{free: produceFrameBytes},
		otherFrames:   &budget{free: otherFrameBytes},
		produceCalls:  &budget{free: produceCallBytes},
		otherCalls:    &budget{free: otherCallBytes},
		responses:     &budget{free: responseBytes},
		coldResponses: semaphore.NewWeighted(coldResponseBytes),

		sessionPartitions: semaphore.NewWeighted(maxSessionPartitions),

		guard: config.Broker.Guard(), tls: config.TLS, internalTLS: config.InternalTLS, certificateName: config.CertificateName,
		maxSession: config.SASLMaxSession, failedLoginDelay: failedLoginDelay, maxConnections: cmp.Or(config.MaxConnections, defaultMaxConnections),
	}
	s.refused.inCluster = !config.Broker.Cluster().Alone()
	s.spools = spool.NewSpace(spool.MemoryBytes, spool.DiskBytes, s.logger)
	s.metrics.WatchSpools("kafka", s.spools.Used)
	s.connections = semaphore.NewWeighted(int64(s.maxConnections))
	for into, text := range map[*address]string{&s.advertise: config.Advertise, &s.internalAdvertise: config.InternalAdvertise} {
		var ok bool
		if *into, ok = parseAddress(text); !ok && text != "" {
			return nil, fmt.Errorf("the advertised Kafka address %q is not a host:port, such as pico.example.com:9092", text)
		}
	}
	return s, nil
}

func (s *server) serve(ctx context.Context, listeners Listeners) error {
	open, abort := context.WithCancel(context.WithoutCancel(ctx))
	defer abort()
	acceptors, serving := errgroup.WithContext(ctx)

	var connections sync.WaitGroup
	for internal, listener := range map[bool]net.Listener{false: listeners.Public, true: listeners.Internal} {
		if listener == nil {
			continue
		}
		context.AfterFunc(serving, func() { _ = listener.Close() })
		acceptors.Go(func() error {
			return s.accept(serving, listener, func(socket net.Conn) {
				connections.Go(func() {
					defer s.connections.Release(1)
					s.newConn(open, socket, internal).serve(serving)
				})
			})
		})
	}
	err := acceptors.Wait()
	defer time.AfterFunc(s.drainTimeout, abort).Stop()
	connections.Wait()
	return err
}

// accept outlasts every failure but a closed listener: the others, such as
// running out of descriptors, pass. Each socket that it hands on has one of s.connections.
func (s *server) accept(ctx context.Context, listener net.Listener, serve func(net.Conn)) error {
	for {
		socket, err := listener.Accept()
		switch {
		case err == nil && s.connections.TryAcquire(1):
			serve(socket)
		case err == nil:
			s.refuse(socket)
		case ctx.Err() != nil:
			return nil
		case errors.Is(err, net.ErrClosed):
			return fmt.Errorf("accept Kafka connections: %w", err)
		default:
			if s.complaints.Allow() {
				s.logger.Warn("cannot accept a Kafka connection", "error", err)
			}
			time.Sleep(acceptRetryDelay)
		}
	}
}

func (s *server) refuse(socket net.Conn) {
	if s.complaints.Allow() {
		s.logger.Warn("too many Kafka connections", "client", socket.RemoteAddr(), "limit", s.maxConnections)
	}
	_ = socket.Close()
}

// address is a node's address, as Kafka's responses carry it.
type address struct {
	host string
	port int32
}

func parseAddress(hostPort string) (address, bool) {
	host, portText, err := net.SplitHostPort(hostPort)
	if err != nil {
		return address{}, false
	}
	port, err := strconv.ParseUint(portText, 10, 16)
	return address{host, int32(port)}, err == nil && host != "" && port != 0
}
