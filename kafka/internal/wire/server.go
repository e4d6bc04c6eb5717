// Package wire carries Kafka requests and responses over sockets: accepting, TLS, framing, ordering, memory
// budgets and slow clients. It knows no particular API. A [Route] gives a request's memory cost and its
// handler, which sees only a [Call]. From the broker it imports only [auth.Principal].
//
// # Order
//
// Kafka serves a connection's requests one at a time, and a client must not be able to tell that Pico does not.
//
// Each connection has two goroutines. The reader decodes a request and runs its first phase, which returns a
// [Reply]. The writer runs the replies in request order, and sends their responses. An ordinary request does all its
// work in the reply. An overlapping request ([Route.Overlaps]; only Produce) starts its work in the first phase, so
// that one write to the log can carry many requests. The reader does not read an overlapping request until the
// earlier ordinary requests have done their work. It does not wait for long polls ([Route.Parks]), such as Fetch.
//
// # Memory
//
// Memory is bounded however many clients there are, and every wait for memory ends.
//
// A request stays in the socket until it may be read, and costs nothing. Its frame is then read within one budget,
// and kept until a second budget has room for the decoded request. A response that can be far larger than its
// request waits for a third. Nothing waits for an earlier budget while it holds a later one. When a client is
// slow to send a frame or to read a response, the bytes move to a spool, outside the budgets. A connection
// that still holds memory that others are waiting for is closed.
//
// # Closing
//
// A connection ends in two steps. When it stops listening, nothing more is read and long polls return,
// but every request already read is answered. When it is aborted, the remaining requests are dropped.
package wire

import (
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

	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/internal/budget"
	"github.com/pico/pico/internal/retry"
	"github.com/pico/pico/internal/spool"
)

// The sizes of the budgets in [Memory], on a node of [budget.ReferenceBytes].
const (
	OverlappingFrameBytes = 48 << 20
	OtherFrameBytes       = 8 << 20
	OverlappingCallBytes  = 64 << 20
	OtherCallBytes        = 128 << 20
	ResponseBytes         = 64 << 20
)

const (
	acceptRetryDelay = 100 * time.Millisecond
	// These limit how fast clients can cause lines in the log.
	logLinesPerSecond, logLineBurst = 1, 10
)

// Server is what all connections share. Set its fields before it serves.
type Server struct {
	Routes []Route
	// NewLogin is called for each new connection, before the TLS handshake.
	NewLogin func(*Client) Login
	Memory   Memory
	// Connections has one unit for each connection that may be open.
	Connections *semaphore.Weighted

	maxConnections int
	metrics        Metrics
	logger         *slog.Logger
	// Denials have their own share of the log, because a client that lacks a right asks again and again.
	logLimit, denialLogLimit *rate.Limiter
}

// Memory has the budgets that the connections share. Overlapping requests wait when the engine's memory is
// full, so the other requests have budgets of their own, which lets consumers continue meanwhile.
type Memory struct {
	// A request counts against Frames while it is read, and against Calls from decoding until it is answered.
	OverlappingFrames, OtherFrames *budget.Budget
	OverlappingCalls, OtherCalls   *budget.Budget
	// Responses is for responses whose size depends on what is stored, such as lists of topics or offsets.
	Responses *budget.Budget
	Spools    *spool.Space
}

// Metrics counts answered requests and their error codes.
type Metrics interface {
	Observe(began time.Time, api ...string)
	CountError(labels ...string)
}

// Listener is a listening socket and the settings of its connections.
type Listener struct {
	net.Listener
	// TLS, if set, is required of every client.
	TLS *tls.Config
	// Advertise is where clients are told to find this node. If it is zero, each is told the address that it reached.
	Advertise Address
	// Internal says that its clients are told the internal addresses of other nodes.
	Internal bool
}

// Login finds out who a client is. Only the connection's reader uses it.
type Login interface {
	// Connected is called after the TLS handshake, with the client's verified certificate or nil.
	Connected(*x509.Certificate)
	// Check is called before a request of size bytes is read. An error closes the connection.
	Check(r *Route, size int) error
	// Principal returns the client's identity, if it has logged in.
	Principal() (who auth.Principal, loggedIn bool)
	// ExpectsToken reports whether the next frame is a SASL message with no header, as after SaslHandshake v0.
	// Step answers that message.
	ExpectsToken() bool
	Step(token []byte) ([]byte, error)
}

// NewServer returns a server with no routes.
func NewServer(maxConnections int, scale budget.Scale, metrics Metrics, logger *slog.Logger) *Server {
	return &Server{
		Memory: Memory{
			OverlappingFrames: budget.New(scale.Of(OverlappingFrameBytes)), OtherFrames: budget.New(scale.Of(OtherFrameBytes)),
			OverlappingCalls: budget.New(scale.Of(OverlappingCallBytes)), OtherCalls: budget.New(scale.Of(OtherCallBytes)),
			Responses: budget.New(scale.Of(ResponseBytes)), Spools: spool.NewSpace(int64(scale.Of(spool.MemoryBytes)), spool.DiskBytes, logger),
		},
		Connections: semaphore.NewWeighted(int64(maxConnections)), maxConnections: maxConnections, metrics: metrics, logger: logger,
		logLimit: rate.NewLimiter(logLinesPerSecond, logLineBurst), denialLogLimit: rate.NewLimiter(logLinesPerSecond, logLineBurst),
	}
}

// Route returns the route of an API, or nil if the API is not served.
func (s *Server) Route(key kmsg.Key) *Route {
	for i := range s.Routes {
		if s.Routes[i].Key == key {
			return &s.Routes[i]
		}
	}
	return nil
}

// Serve accepts connections until ctx ends. It then closes the listeners, and gives the admitted requests
// drainTimeout to finish. It skips a Listener that has no socket.
func (s *Server) Serve(ctx context.Context, drainTimeout time.Duration, listeners ...*Listener) error {
	open, abort := context.WithCancel(context.WithoutCancel(ctx))
	defer abort()
	acceptors, serving := errgroup.WithContext(ctx)
	var connections sync.WaitGroup
	for _, l := range listeners {
		if l.Listener == nil {
			continue
		}
		context.AfterFunc(serving, func() { _ = l.Close() })
		acceptors.Go(func() error {
			return s.accept(serving, l, func(socket net.Conn) {
				connections.Go(func() {
					defer s.Connections.Release(1)
					s.ServeConn(open, serving, socket, l)
				})
			})
		})
	}
	err := acceptors.Wait()
	defer time.AfterFunc(drainTimeout, abort).Stop()
	connections.Wait()
	return err
}

// accept acquires a unit of s.Connections for each socket that it passes to serve. It retries every failure
// except a closed listener, because the others, such as running out of file descriptors, are temporary.
func (s *Server) accept(ctx context.Context, listener net.Listener, serve func(net.Conn)) error {
	for {
		socket, err := listener.Accept()
		switch {
		case err == nil && s.Connections.TryAcquire(1):
			serve(socket)
		case err == nil:
			s.log(slog.LevelWarn, "too many Kafka connections", "client", socket.RemoteAddr(), "limit", s.maxConnections)
			_ = socket.Close()
		case ctx.Err() != nil:
			return nil
		case errors.Is(err, net.ErrClosed):
			return fmt.Errorf("accept Kafka connections: %w", err)
		default:
			s.log(slog.LevelWarn, "cannot accept a Kafka connection", "error", err)
			_ = retry.Sleep(ctx, acceptRetryDelay) // the next Accept notices that ctx has ended
		}
	}
}

// ServeConn serves one socket, and returns once it is closed. The connection stops listening when serving
// ends, and is aborted when open ends.
func (s *Server) ServeConn(open, serving context.Context, raw net.Conn, l *Listener) {
	c := newClient(open, s, raw, l)
	p := newPipeline(c, &s.Memory)
	defer p.stopTimers()
	defer c.abort()
	defer raw.Close()
	defer context.AfterFunc(serving, c.stopListening)()
	context.AfterFunc(c.open, func() { _ = raw.Close() })
	interrupted := make(chan struct{})
	context.AfterFunc(c.listening, func() {
		_ = c.socket.SetReadDeadline(time.Now())
		close(interrupted)
	})

	r := &reader{client: c, pipeline: p, login: s.NewLogin(c), frames: frameReader{socket: c.socket, spools: s.Memory.Spools}}
	go r.run()
	w := &writer{client: c, pipeline: p}
	w.run()
	c.closeStates()
	<-interrupted
	w.linger()
}

func (s *Server) log(level slog.Level, message string, args ...any) {
	if s.logLimit.Allow() {
		s.logger.Log(context.Background(), level, message, args...)
	}
}

// Address is a node's address, in the form that Kafka's responses use.
type Address struct {
	Host string
	Port int32
}

// ParseAddress parses host:port, and reports whether a client could connect to that address.
func ParseAddress(hostPort string) (Address, bool) {
	host, portText, err := net.SplitHostPort(hostPort)
	if err != nil {
		return Address{}, false
	}
	port, err := strconv.ParseUint(portText, 10, 16)
	return Address{host, int32(port)}, err == nil && host != "" && port != 0
}
