package kafka

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"os"
	"runtime/debug"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/pico/pico/broker/auth"
)

const (
	// parallelReads is how many reads of the store one request has in flight.
	parallelReads = 16

	lingerTime = 100 * time.Millisecond
)

// conn is one client's connection. Its reader decodes and admits requests in
// order, and its writer runs their replies in the same order.
//
// Kafka serves a connection's requests one at a time, and a client cannot tell
// that this does not: every request but Produce does its work on the writer, and
// a Produce is not admitted until those before it have done theirs. So only
// Produce requests overlap, which lets one write of the log carry many.
//
// A connection ends in two steps. Once it stops listening, no more is read and
// parked requests return, but all that was admitted is still done and answered.
// Once it is no longer open, whatever is left is dropped.
type conn struct {
	*server
	// socket is wire, or TLS over it.
	socket, wire net.Conn
	// principal is set once, before the first request that needs it is admitted.
	principal auth.Principal
	// mutedUntil is when a client that is over its quota is next read from, in Unix nanoseconds.
	mutedUntil atomic.Int64
	// advertised is where this client is told to find the node.
	advertised address
	internal   bool

	open, listening      context.Context
	abort, stopListening context.CancelFunc

	pipeline

	// Only the reader, and so a handler's first phase, may use these.
	frames    frameReader
	barrier   chan struct{} // of the last call that a Produce must not overtake
	gate      sequenceGate
	login     login
	admitting header // of the request whose first phase is running

	// Only the writer, and so a reply, may use these. They are of the request whose
	// reply is running, but for the session.
	clientID string
	response charge
	session  *fetchSession
}

func (s *server) newConn(ctx context.Context, socket net.Conn, internal bool) *conn {
	reached, _ := parseAddress(socket.LocalAddr().String())
	c := &conn{server: s, socket: socket, wire: socket, advertised: cmp.Or(s.advertise, reached)}
	security := s.tls
	if internal {
		c.internal, c.advertised, security = true, cmp.Or(s.internalAdvertise, reached), s.internalTLS
	}
	if security != nil {
		c.socket = tls.Server(socket, security)
	}
	c.open, c.abort = context.WithCancel(ctx)
	c.listening, c.stopListening = context.WithCancel(c.open)
	c.frames.socket, c.frames.spools = c.socket, s.spools
	return c
}

// serve returns once the connection is closed. It drains when serving ends.
func (c *conn) serve(serving context.Context) {
	defer c.startPipeline()()
	defer c.abort()
	defer c.wire.Close()
	defer context.AfterFunc(serving, c.stopListening)()
	context.AfterFunc(c.open, func() { _ = c.wire.Close() })
	interrupted := make(chan struct{})
	context.AfterFunc(c.listening, func() {
		_ = c.socket.SetReadDeadline(time.Now())
		close(interrupted)
	})

	go c.read()
	c.write()
	c.login.release()
	<-interrupted
	c.linger()
}

func (c *conn) read() {
	defer close(c.calls)
	defer c.stopListening()
	defer c.contain()
	if err := c.greet(); err != nil {
		if !errors.Is(err, io.EOF) && c.listening.Err() == nil {
			c.complain(slog.LevelInfo, "closing a Kafka connection", err)
		}
		return
	}
	for c.listening.Err() == nil {
		next, err := c.admitNext()
		if err != nil {
			if errors.Is(err, errBadRequest) {
				c.complain(slog.LevelInfo, "closing a Kafka connection", err)
			}
			return
		}
		c.bytes.Add(int64(next.weight.bytes))
		c.calls <- next
	}
}

// write takes calls until the reader has ended. A client that has closed its
// socket may have left requests in it, so a failed write only ends the writing.
func (c *conn) write() {
	defer c.endSession()
	var gone bool
	for next := range c.calls {
		if c.open.Err() == nil {
			gone = c.answer(next, gone)
		}
		c.retire(next)
	}
}

func (c *conn) answer(next *call, gone bool) (nowGone bool) {
	defer c.contain()
	ctx := c.open
	if next.parked {
		ctx = c.listening
		c.parked.Store(true)
		c.parkedTimer.Reset(stallTime)
	}
	c.clientID = next.clientID
	response := next.reply(ctx)
	if !next.began.IsZero() { // a bare SASL token is no request
		c.metrics.Kafka.Observe(next.began, next.key.Name())
	}
	c.parked.Store(false)
	if next.done != nil {
		close(next.done)
	}
	next.fetched, _ = response.(*fetchResponse)
	if response == nil || gone || c.open.Err() != nil { // its socket may not be closed yet
		return gone
	}
	err := c.send(next, response)
	if errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, errUnencodable) {
		c.drop(err)
	}
	return err != nil
}

// linger lets the last responses reach the client. Closing a socket that has
// unread bytes resets it, and discards what has not been sent.
func (c *conn) linger() {
	if socket, ok := c.socket.(interface{ CloseWrite() error }); ok && socket.CloseWrite() == nil {
		_ = c.socket.SetReadDeadline(time.Now().Add(lingerTime))
		_, _ = io.Copy(io.Discard, c.socket)
	}
}

// drop closes the connection at once, where the protocol has no way to say why.
func (c *conn) drop(why error) {
	if c.open.Err() == nil {
		c.complain(slog.LevelInfo, "closing a Kafka connection", why)
	}
	c.abort()
}

// contain, when deferred, makes a panic cost only this connection.
func (c *conn) contain() {
	if value := recover(); value != nil {
		c.logger.Error("a Kafka handler panicked", "client", c.socket.RemoteAddr(), "panic", value, "stack", string(debug.Stack()))
		c.abort()
	}
}

func (c *conn) complain(level slog.Level, message string, err error) {
	if c.complaints.Allow() {
		c.logger.Log(c.open, level, message, "client", c.socket.RemoteAddr(), "error", err)
	}
}

// inParallel runs reads of the store, a few at a time, and waits for them all.
func inParallel[T any](c *conn, items []T, read func(T)) {
	if len(items) == 1 {
		read(items[0])
		return
	}
	var reads errgroup.Group
	reads.SetLimit(parallelReads)
	for _, item := range items {
		reads.Go(func() error {
			defer c.contain()
			read(item)
			return nil
		})
	}
	_ = reads.Wait()
}
