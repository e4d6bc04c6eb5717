// Package kafka serves a broker over Kafka's wire protocol. It is Pico's own, and not a promised API.
//
// This package only connects the parts under internal, in the route table. Package wire reads requests and
// writes responses. The handler packages translate each request into calls on the broker or a coordinator.
// They share packages lookup and codes, and do not import each other.
package kafka

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log/slog"
	"net"
	"time"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/group"
	producing "github.com/pico/pico/broker/produce"
	"github.com/pico/pico/broker/txn"
	"github.com/pico/pico/internal/budget"
	"github.com/pico/pico/kafka/internal/codes"
	"github.com/pico/pico/kafka/internal/fetch"
	"github.com/pico/pico/kafka/internal/produce"
	"github.com/pico/pico/kafka/internal/security"
	"github.com/pico/pico/kafka/internal/wire"
	"github.com/pico/pico/metrics"
)

const (
	defaultDrainTimeout   = 10 * time.Second
	defaultMaxConnections = 50_000
)

// Config is what [Serve] serves.
type Config struct {
	Broker       *broker.Broker
	Groups       *group.Coordinator
	Transactions *txn.Coordinator
	// Advertise is the host:port that clients are told to connect to. If it is empty, each client is told the
	// address that it reached. InternalAdvertise is the same for the clients of the internal listener.
	Advertise, InternalAdvertise string
	// TLS and InternalTLS, if set, are required of the clients of each listener.
	TLS, InternalTLS *tls.Config
	// CertificateName returns the user of a client that shows a verified certificate, and does not use SASL.
	CertificateName func(*x509.Certificate) string
	// SASLMaxSession, unless it is 0, is how often a client must repeat its SASL login.
	SASLMaxSession time.Duration
	// MaxConnections is how many connections can be open at once. Zero means 50,000.
	MaxConnections int
	// Scale sizes the budgets of memory.
	Scale budget.Scale
	// DrainTimeout is how long admitted requests may take once the server is stopping. Zero means 10 seconds.
	DrainTimeout time.Duration
	// Metrics and Logger may be nil.
	Metrics *metrics.Node
	Logger  *slog.Logger
}

// Listeners has a listener for most clients, and may have another for the clients on an internal network.
type Listeners struct{ Public, Internal net.Listener }

// Serve answers Kafka clients. When ctx ends it closes the listeners, stops reading, ends long polls, answers
// the requests that it has admitted, and returns nil.
func Serve(ctx context.Context, listeners Listeners, config Config) error {
	public := &wire.Listener{Listener: listeners.Public, TLS: config.TLS}
	internal := &wire.Listener{Listener: listeners.Internal, TLS: config.InternalTLS, Internal: true}
	if err := cmp.Or(advertise(public, config.Advertise), advertise(internal, config.InternalAdvertise)); err != nil {
		return err
	}
	return newServer(config).Serve(ctx, cmp.Or(config.DrainTimeout, defaultDrainTimeout), public, internal)
}

func advertise(l *wire.Listener, address string) error {
	parsed, ok := wire.ParseAddress(address)
	if !ok && address != "" {
		return fmt.Errorf("the advertised Kafka address %q is not a host:port, such as pico.example.com:9092", address)
	}
	l.Advertise = parsed
	return nil
}

// server is a wire server, with the handlers that keep state across connections.
type server struct {
	*wire.Server
	logins   *security.Logins
	producer *produce.Handler
	fetcher  *fetch.Handler
}

func newServer(config Config) *server {
	if config.Metrics == nil {
		config.Metrics = metrics.New()
	}
	config.Logger = cmp.Or(config.Logger, slog.Default())
	b, throttle := config.Broker, security.NewThrottle(config.Broker.Guard())
	s := &server{
		Server: wire.NewServer(cmp.Or(config.MaxConnections, defaultMaxConnections), config.Scale, config.Metrics.Kafka, config.Logger),
		logins: &security.Logins{
			Guard: b.Guard(), CertificateName: config.CertificateName, MaxSession: config.SASLMaxSession, FailureDelay: security.FailedLoginDelay,
		},
		producer: &produce.Handler{Broker: b, Service: producing.New(b, config.Transactions, codes.Retriable), Throttle: throttle.Spend},
		fetcher:  fetch.NewHandler(b, config.Scale, throttle, config.Metrics.CountSent),
	}
	s.NewLogin, s.Routes = s.logins.New, s.routes(config)
	config.Metrics.WatchSpools("kafka", s.Memory.Spools.Used)
	return s
}
