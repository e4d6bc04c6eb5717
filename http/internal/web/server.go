package web

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
)

const (
	maxHeaderBytes = 64 << 10
	idleTimeout    = 2 * time.Minute

	// An HTTP/2 connection's window must have room for the windows of all its streams. Otherwise bodies
	// that are waiting for memory could block the body whose completion would free that memory.
	maxStreams        = 128
	streamWindowBytes = 128 << 10
)

// NewServer returns a server of HTTP/1.1 and HTTP/2 whose connections count against limit. The TLS config may be nil.
func NewServer(handler http.Handler, security *tls.Config, limit *ConnLimit, logger *slog.Logger) *http.Server {
	server := &http.Server{
		Handler: sandboxed(handler), TLSConfig: security.Clone(),
		// These cover the headers, and a body that no handler reads.
		ReadHeaderTimeout: SendTimeout,
		ReadTimeout:       SendTimeout,
		IdleTimeout:       idleTimeout,
		MaxHeaderBytes:    maxHeaderBytes,
		ErrorLog:          log.New(serverLog{logger, rate.NewLimiter(logLinesPerSecond, logBurst)}, "", 0),
		Protocols:         new(http.Protocols),
		HTTP2: &http.HTTP2Config{
			MaxConcurrentStreams:          maxStreams,
			MaxReceiveBufferPerStream:     streamWindowBytes,
			MaxReceiveBufferPerConnection: (maxStreams + 1) * streamWindowBytes,
			WriteByteTimeout:              ReceiveTimeout,
		},
	}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetHTTP2(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	closeUnusedOnShutdown(server)
	limit.countConnections(server)
	return server
}

// Serve runs the server until ctx ends, and then gives requests drainTimeout to finish.
func Serve(ctx context.Context, listener net.Listener, server *http.Server, drainTimeout time.Duration) error {
	defer server.Close()
	serve, stopped := server.Serve, make(chan error, 1)
	if server.TLSConfig != nil {
		serve = func(listener net.Listener) error { return server.ServeTLS(listener, "", "") }
	}
	go func() { stopped <- serve(listener) }()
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

// sandboxed keeps a browser from running stored bytes as a page, whatever their type.
func sandboxed(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Content-Security-Policy", "sandbox; default-src 'none'")
		w.Header().Set("Cache-Control", "no-store")
		next.ServeHTTP(w, r)
	})
}

// closeUnusedOnShutdown closes the connections that have not sent a request yet. Clients keep such spare connections,
// and Shutdown would wait five seconds for them.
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

// ConnLimit limits connections to Max. It separately limits reads in progress to Max, because
// many reads can wait on one HTTP/2 connection.
type ConnLimit struct {
	// Up to Surplus more connections are accepted, only to be told that the node is busy.
	Max, Surplus int64

	connections, reads atomic.Int64
}

type surplusKey struct{}

func (c *ConnLimit) countConnections(server *http.Server) {
	server.ConnContext = func(ctx context.Context, conn net.Conn) context.Context {
		switch count := c.connections.Add(1); {
		case count <= c.Max:
			return ctx
		case count > c.Max+c.Surplus:
			_ = conn.Close()
		}
		return context.WithValue(ctx, surplusKey{}, true)
	}
	previous := server.ConnState
	server.ConnState = func(conn net.Conn, state http.ConnState) {
		previous(conn, state)
		if state == http.StateClosed {
			c.connections.Add(-1)
		}
	}
}

// Enforce fails the requests that are over the limit with [ErrBusy].
func (c *ConnLimit) Enforce(fail FailFunc, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		full := r.Context().Value(surplusKey{}) != nil
		if full {
			w.Header().Set("Connection", "close")
		} else if r.Method == http.MethodGet {
			full = c.reads.Add(1) > c.Max
			defer c.reads.Add(-1)
		}
		if full {
			fail(w, r, ErrBusy)
			return
		}
		next.ServeHTTP(w, r)
	})
}

// serverLog receives net/http's own log. It is rate-limited, because any client can cause a line by failing a
// handshake.
type serverLog struct {
	logger  *slog.Logger
	limiter *rate.Limiter
}

const logLinesPerSecond, logBurst = 1, 10

func (c serverLog) Write(line []byte) (int, error) {
	if c.limiter.Allow() {
		c.logger.Warn("An HTTP connection failed", "error", strings.TrimSpace(string(line)))
	}
	return len(line), nil
}
