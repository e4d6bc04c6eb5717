package wire

import (
	"cmp"
	"context"
	"crypto/tls"
	"log/slog"
	"net"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker/auth"
)

const (
	// StoreTimeout is how long a request waits for the store or the database before its client is told to retry.
	// It is well below every client's own timeout.
	StoreTimeout = 5 * time.Second
	// A request with very many elements gets more time, or it could fail however often it was sent.
	extraTimePerThousand, maxExtraTime = 500 * time.Millisecond, 2 * time.Minute

	// DefaultTimeout is for slow requests that do not state a timeout.
	DefaultTimeout    = 30 * time.Second
	maxRequestTimeout = 2 * time.Minute

	// ParallelReads is how many reads of the store one request may have in flight.
	ParallelReads = 16
)

// Client is what a handler may know about a connection, and do to it. It is safe for concurrent use.
type Client struct {
	// Advertised is where this client is told to find this node.
	Advertised Address
	// Internal is set if the client came through the internal listener.
	Internal bool

	server               *Server
	socket               net.Conn // the TLS connection, if there is one
	open, listening      context.Context
	abort, stopListening context.CancelFunc
	mutedUntil           atomic.Int64 // in Unix nanoseconds
	states               sync.Map     // see [State]
}

func newClient(ctx context.Context, s *Server, socket net.Conn, l *Listener) *Client {
	reached, _ := ParseAddress(socket.LocalAddr().String())
	c := &Client{Advertised: cmp.Or(l.Advertise, reached), Internal: l.Internal, server: s, socket: socket}
	if l.TLS != nil {
		c.socket = tls.Server(socket, l.TLS)
	}
	c.open, c.abort = context.WithCancel(ctx)
	c.listening, c.stopListening = context.WithCancel(c.open)
	return c
}

// Open returns a context that ends when the connection is aborted.
func (c *Client) Open() context.Context { return c.open }

// Listening returns a context that ends when the connection stops reading requests.
func (c *Client) Listening() context.Context { return c.listening }

// StopListening closes the connection once the requests already read are answered.
func (c *Client) StopListening() { c.stopListening() }

// Addr returns the client's host:port.
func (c *Client) Addr() string { return c.socket.RemoteAddr().String() }

// Drain logs why the connection is closing, and stops listening.
func (c *Client) Drain(why error) {
	c.logClosing(why)
	c.stopListening()
}

// Drop closes the connection at once. It is for failures that the protocol has no way to report.
func (c *Client) Drop(why error) {
	if c.open.Err() == nil {
		c.logClosing(why)
	}
	c.abort()
}

// Mute keeps the connection from reading its next request until the given time.
func (c *Client) Mute(until time.Time) {
	if nanos := until.UnixNano(); nanos > c.mutedUntil.Load() {
		c.mutedUntil.Store(nanos)
	}
}

// Log writes a line about the client, unless clients have caused too many lines lately.
func (c *Client) Log(level slog.Level, message string, err error) {
	c.server.log(level, message, "client", c.socket.RemoteAddr(), "error", err)
}

func (c *Client) logClosing(why error) { c.Log(slog.LevelInfo, "closing a Kafka connection", why) }

// Contain runs work that a handler has left to another goroutine. A panic in it closes only this connection.
func (c *Client) Contain(work func()) {
	defer c.containPanic()
	work()
}

// containPanic, when deferred, makes a panic close only this connection.
func (c *Client) containPanic() {
	if value := recover(); value != nil {
		c.server.logger.Error("a Kafka handler panicked", "client", c.socket.RemoteAddr(), "panic", value, "stack", string(debug.Stack()))
		c.abort()
	}
}

// State returns the connection's value of type T, which starts as the zero value. A package keeps its
// per-connection state in a type of its own, and needs no lock if it uses the value only in first phases or
// only in replies. If *T has a Close method, it is called once the last reply has run.
func State[T any](c *Client) *T {
	state, found := c.states.Load((*T)(nil))
	if !found {
		state, _ = c.states.LoadOrStore((*T)(nil), new(T))
	}
	return state.(*T)
}

func (c *Client) closeStates() {
	for _, state := range c.states.Range {
		if closer, ok := state.(interface{ Close() }); ok {
			closer.Close()
		}
	}
}

// Call is one request, from when it is decoded until it is answered.
type Call struct {
	*Client
	Principal auth.Principal
	ClientID  string
	// Size is the size of the request's frame.
	Size int
	// Timeout is [StoreTimeout], plus more time if the request has very many elements.
	Timeout time.Duration
	Key     kmsg.Key
	// MoreFollow is set if the next request has begun to arrive, and is for the same API.
	MoreFollow bool
	// Ready, if the first phase sets it, reports whether the reply would return a response at once.
	Ready func() bool

	version       int16
	correlationID int32
	route         *Route // nil for a SASL message with no header
	pipeline      *pipeline
	began         time.Time
	reply         Reply
	token         []byte        // the answer to such a SASL message
	replied       chan struct{} // if set, closed once the reply has run
	spliced       Spliced       // the response, if it encodes itself
	unreadable    bool          // a file of that response has failed
	// The memory of the decoded request, and of the response.
	request, response charge
}

// Reserve waits until a reply may add bytes to its response. It fails only if the connection is closed.
func (c *Call) Reserve(bytes int) bool { return c.response.add(c.open, bytes) == nil }

// ReaderBlocked returns a channel that is ready while the reader waits for the writer. A long poll must end
// then, because a reader that is not reading cannot notice that the client has left.
func (c *Call) ReaderBlocked() <-chan struct{} { return c.pipeline.readerBlocked }

// RetryCode returns the code on which every client retries this API.
func (c *Call) RetryCode() *kerr.Error { return c.route.retryCode }

// Count counts an error code in the metrics, and returns its number.
func (c *Call) Count(code *kerr.Error) int16 {
	c.server.metrics.CountError(c.Key.Name(), code.Message)
	return code.Code
}

// LogDenial logs that the client lacks a right, unless there have been too many such lines lately.
func (c *Call) LogDenial(err error) {
	if c.server.denialLogLimit.Allow() {
		c.server.logger.Info("refused a Kafka request", "client", c.socket.RemoteAddr(), "api", c.Key.Name(), "error", err)
	}
}

// InParallel calls read for each item, [ParallelReads] at a time, and waits for all the calls.
func InParallel[T any](c *Call, items []T, read func(T)) {
	var next atomic.Int64
	work := func() {
		for i := next.Add(1); i <= int64(len(items)); i = next.Add(1) {
			read(items[i-1])
		}
	}
	var workers sync.WaitGroup
	defer workers.Wait()
	for range min(len(items), ParallelReads) - 1 {
		workers.Go(func() { c.Contain(work) })
	}
	work()
}
