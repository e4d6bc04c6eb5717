// Package http serves Pico's streams and its probes over HTTP/1.1 and HTTP/2,
// with or without TLS. It only translates: topics and records belong to the broker.
//
// Only Pico's own server can call it, as what it serves is internal. Its Go API is not promised.
package http

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/group"
	"github.com/pico/pico/http/internal/admin"
	"github.com/pico/pico/http/internal/durable"
	"github.com/pico/pico/http/internal/native"
	"github.com/pico/pico/http/internal/streams"
	"github.com/pico/pico/metrics"
)

const (
	maxHeaderBytes    = 64 << 10
	idleTimeout       = 2 * time.Minute
	adminDrainTimeout = 100 * time.Millisecond

	// An HTTP/2 connection's window has room for those of all its streams. With
	// less, bodies that wait for memory would block the one that is to free it.
	maxStreams        = 128
	streamWindowBytes = 128 << 10
)

// Config is what [Serve] needs.
type Config struct {
	Broker *broker.Broker
	// TLS, if set, is required of every client.
	TLS *tls.Config
	// NodeCertificates, unless it is nil, lists in DER those that the cluster's nodes have published.
	NodeCertificates func(context.Context) ([][]byte, error)
	// AllowedHosts are names that the node answers to even with auth off. "*" is all.
	AllowedHosts []string
	// MaxConnections is how many there can be at once, and how many reads. Zero means 50,000.
	MaxConnections int
	// CORSOrigins may use the API from a browser. "*" is all.
	CORSOrigins []string
	// MaxRequestBytes bounds the body of an append.
	MaxRequestBytes int64
	// LongPollTimeout and SSEMaxDuration are how long live reads last.
	LongPollTimeout, SSEMaxDuration time.Duration
	// Redirect answers 307 for a partition of another node, instead of passing the request on.
	Redirect bool
	// DrainTimeout is how long requests may go on once the context has ended.
	DrainTimeout time.Duration
	// Metrics may be nil.
	Metrics *metrics.Node
	Logger  *slog.Logger
}

// Listeners has one for each dialect, or nil.
type Listeners struct{ Pico, DurableStreams net.Listener }

// Serve answers the stream API. When ctx ends it closes the listeners, ends the
// live reads, finishes the other requests that have begun, and returns nil.
func Serve(ctx context.Context, listeners Listeners, config Config) error {
	servers, ctx := errgroup.WithContext(ctx)
	service := streams.New(ctx, streams.Config{
		Broker: config.Broker, MaxRequestBytes: config.MaxRequestBytes, Logger: config.Logger,
		LongPollTimeout: config.LongPollTimeout, SSEMaxDuration: config.SSEMaxDuration, Redirect: config.Redirect, TLS: config.TLS,
		NodeCertificates: config.NodeCertificates,
	})
	if config.Metrics != nil {
		config.Metrics.WatchSpools("http", service.Spooled)
	}
	hosts := hostRule{open: !config.Broker.Guard().Required(), allowed: config.AllowedHosts}
	clients := &crowd{limit: int64(cmp.Or(config.MaxConnections, defaultMaxConnections)), surplus: surplusConnections}
	start := func(listener net.Listener, dialect http.Handler) {
		if listener != nil {
			handler := guardOrigins(config.CORSOrigins, hosts, service, clients.bound(service, service.Admit(dialect)))
			if config.Metrics != nil {
				handler = measure(config.Metrics, handler)
			}
			server := newServer(handler, config.TLS, config.Logger)
			clients.count(server)
			servers.Go(func() error { return serve(ctx, listener, server, config.DrainTimeout) })
		}
	}
	start(listeners.Pico, native.New(service))
	start(listeners.DurableStreams, withRelay(service, durable.New(service)))
	return servers.Wait()
}

// AdminConfig is what [ServeAdmin] needs.
type AdminConfig struct {
	// Ready returns nil while the node is serving, and otherwise why not.
	Ready func() error
	// Broker returns nil until the node has one.
	Broker func() *broker.Broker
	// Groups is called only after that.
	Groups  func() *group.Coordinator
	Metrics *metrics.Node
	// TLS, NodeCertificates and AllowedHosts are as in [Config], and PeerTLS is that one's TLS.
	TLS, PeerTLS     *tls.Config
	NodeCertificates func(context.Context) ([][]byte, error)
	AllowedHosts     []string
	Logger           *slog.Logger
}

// ServeAdmin answers the probes, the metrics, the admin API and the dashboard on listener, and ends as [Serve] does.
func ServeAdmin(ctx context.Context, listener net.Listener, config AdminConfig) error {
	handler := admin.New(admin.Config{
		Ready: config.Ready, Broker: config.Broker, Groups: config.Groups, Metrics: config.Metrics,
		Streams: sync.OnceValue(func() *streams.Service {
			service := streams.New(ctx, streams.Config{
				Broker: config.Broker(), MaxRequestBytes: admin.MaxBodyBytes, LongPollTimeout: admin.LongestWait, SSEMaxDuration: admin.LongestWait,
				WayToSendMore: "use the node's HTTP address", TLS: config.PeerTLS, NodeCertificates: config.NodeCertificates, Logger: config.Logger,
			})
			config.Metrics.WatchSpools("http", service.Spooled)
			return service
		}),
		RefusesHost: func(guard *auth.Guard, r *http.Request) bool {
			return hostRule{open: !guard.Required(), allowed: config.AllowedHosts}.refuses(r)
		},
	})
	server := newServer(handler, config.TLS, config.Logger)
	(&crowd{limit: maxAdminConnections}).count(server)
	return serve(ctx, listener, server, adminDrainTimeout)
}

func serve(ctx context.Context, listener net.Listener, server *http.Server, drainTimeout time.Duration) error {
	defer server.Close()
	stopped := make(chan error, 1)
	go func() {
		if server.TLSConfig != nil {
			stopped <- server.ServeTLS(listener, "", "")
			return
		}
		stopped <- server.Serve(listener)
	}()
	select {
	case err := <-stopped:
		return fmt.Errorf("serve HTTP on %s: %w", listener.Addr(), err)
	case <-ctx.Done():
	}
	draining, cancel := context.WithTimeout(context.WithoutCancel(ctx), drainTimeout)
	defer cancel()
	_ = server.Shutdown(draining) // Close cuts off whatever is left
	if err := <-stopped; !errors.Is(err, http.ErrServerClosed) {
		return fmt.Errorf("serve HTTP on %s: %w", listener.Addr(), err)
	}
	return nil
}

func newServer(handler http.Handler, security *tls.Config, logger *slog.Logger) *http.Server {
	server := &http.Server{
		Handler: inert(handler), TLSConfig: security.Clone(),
		// These cover the headers, and a body that no handler reads.
		ReadHeaderTimeout: streams.SendTimeout,
		ReadTimeout:       streams.SendTimeout,
		IdleTimeout:       idleTimeout,
		MaxHeaderBytes:    maxHeaderBytes,
		ErrorLog:          newComplaints(logger),
		Protocols:         new(http.Protocols),
		HTTP2: &http.HTTP2Config{
			MaxConcurrentStreams:          maxStreams,
			MaxReceiveBufferPerStream:     streamWindowBytes,
			MaxReceiveBufferPerConnection: (maxStreams + 1) * streamWindowBytes,
			WriteByteTimeout:              streams.ReceiveTimeout,
		},
	}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetHTTP2(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	closeUnusedOnShutdown(server)
	return server
}

// inert keeps a browser from running stored bytes as a page, whatever their type.
func inert(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Content-Security-Policy", "sandbox; default-src 'none'")
		w.Header().Set("Cache-Control", "no-store")
		next.ServeHTTP(w, r)
	})
}

// closeUnusedOnShutdown ends the connections that have yet to bring a request.
// Clients keep such spares, and Shutdown would wait five seconds for each.
func closeUnusedOnShutdown(server *http.Server) {
	var mu sync.Mutex
	unused, stopping := map[net.Conn]struct{}{}, false
	server.ConnState = func(conn net.Conn, state http.ConnState) {
		mu.Lock()
		defer mu.Unlock()
		switch {
		case state != http.StateNew:
			delete(unused, conn)
		case stopping:
			_ = conn.Close()
		default:
			unused[conn] = struct{}{}
		}
	}
	server.RegisterOnShutdown(func() {
		mu.Lock()
		defer mu.Unlock()
		stopping = true
		for conn := range unused {
			_ = conn.Close()
		}
	})
}
