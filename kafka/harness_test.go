package kafka

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"log/slog"
	"net"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/brokertest"
	"github.com/pico/pico/broker/group"
	"github.com/pico/pico/broker/txn"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/engine/objstore"
	"github.com/pico/pico/engine/storage"
	"github.com/pico/pico/engine/storetest"
	"github.com/pico/pico/internal/logtest"
	"github.com/pico/pico/kafka/internal/wire"
	"github.com/pico/pico/metrics"
)

// hangTime turns a hang into a failure. No test waits for it to pass.
const hangTime = 5 * time.Minute

// setup changes a test's server. The zero value listens on loopback.
type setup struct {
	// pipes connects clients in memory, as a test under synctest must. A write to
	// a pipe blocks until the other end has read it.
	pipes  bool
	store  storage.Store // nil: one in memory
	engine func(*core.Config)
	broker func(*broker.Config)
	groups func(*group.Config)
	server func(*server)
	// secured makes it ask for credentials, with [rootToken] as the first.
	secured bool
	// inlineBudget, unless it is 0, gives the log two lanes.
	inlineBudget int64
}

// testServer is a server on a real broker. It stops when its test ends.
type testServer struct {
	*server
	config   Config
	port     *wire.Listener
	t        testing.TB
	setup    setup
	node     *brokertest.Node
	store    *storetest.Faulty
	hooks    *hookedTransactions
	listener net.Listener
	// listening guards that against the clients that dial across a restart.
	listening sync.Mutex
	log       logtest.Buffer
	// stop drains the server, and waits for it.
	stop func()
}

func startServer(t testing.TB, o setup) *testServer {
	t.Helper()
	s := &testServer{t: t, setup: o, store: storetest.NewFaulty(cmp.Or(o.store, objstore.NewMemory()))}
	options := brokertest.Options{Store: s.store, Engine: o.engine, Broker: o.broker, InlineBudget: o.inlineBudget}
	if o.secured {
		options.Bootstrap = rootToken
	}
	s.run(brokertest.Start(t, options), "127.0.0.1:0")
	return s
}

func (s *testServer) run(node *brokertest.Node, address string) {
	s.t.Helper()
	logger := slog.New(slog.NewTextHandler(io.MultiWriter(s.t.Output(), &s.log), nil))
	groupConfig := group.Config{Store: node.DB.Groups(), Broker: group.BrokerOf(node.Broker), Logger: logger}
	if s.setup.groups != nil {
		s.setup.groups(&groupConfig)
	}
	config := Config{Broker: node.Broker, Groups: group.New(groupConfig), Metrics: metrics.New(), Logger: logger}
	s.hooks = &hookedTransactions{node.DB.Transactions(), make(chan func(), 1), make(chan struct{}, 1)}
	config.Transactions = txn.New(txn.Config{Store: s.hooks, Broker: node.Broker, Logger: logger, Now: time.Now})

	s.listening.Lock()
	defer s.listening.Unlock()
	var err error
	var advertised wire.Address
	if s.setup.pipes {
		s.listener, advertised = newPipeListener(), wire.Address{Host: "127.0.0.1", Port: 9092}
	} else if s.listener, err = net.Listen("tcp", address); err != nil {
		s.t.Fatal(err)
	}
	s.node, s.config, s.server, s.port = node, config, newServer(config), &wire.Listener{Listener: s.listener, Advertise: advertised}
	if s.setup.server != nil {
		s.setup.server(s.server)
	}

	ctx, cancel := context.WithCancel(context.Background())
	served := make(chan error)
	go func(s *server, port *wire.Listener) { served <- s.Serve(ctx, defaultDrainTimeout, port) }(s.server, s.port)
	s.stop = sync.OnceFunc(func() {
		cancel()
		if err := <-served; err != nil {
			s.t.Errorf("serve: %v", err)
		}
		config.Transactions.Close()
		config.Groups.Close()
	})
	s.t.Cleanup(s.stop)
}

// restart runs the next node at the same address, after a checkpoint.
func (s *testServer) restart() {
	s.t.Helper()
	s.stop()
	s.run(s.node.Restart(), s.listener.Addr().String())
}

// crash is restart with no checkpoint.
func (s *testServer) crash() {
	s.t.Helper()
	s.stop()
	s.run(s.node.Crash(), s.listener.Addr().String())
}

func (s *testServer) dialSocket(ctx context.Context, _, _ string) (net.Conn, error) {
	s.listening.Lock()
	listener := s.listener
	s.listening.Unlock()
	if pipes, ok := listener.(*pipeListener); ok {
		return pipes.dial()
	}
	return new(net.Dialer).DialContext(ctx, "tcp", listener.Addr().String())
}

// franz makes a real client. Over loopback it outlives a restart.
func (s *testServer) franz(options ...kgo.Opt) *kgo.Client {
	s.t.Helper()
	base := []kgo.Opt{kgo.SeedBrokers(s.listener.Addr().String()), kgo.MetadataMinAge(10 * time.Millisecond)}
	if s.setup.pipes {
		base = []kgo.Opt{kgo.Dialer(s.dialSocket)}
	}
	client, err := kgo.NewClient(append(base, options...)...)
	if err != nil {
		s.t.Fatal(err)
	}
	s.t.Cleanup(client.Close)
	return client
}

// client sends requests exactly as they are given, on one connection.
type client struct {
	t              testing.TB
	socket         net.Conn
	sent, received int32
}

func (s *testServer) dial() *client {
	s.t.Helper()
	socket, err := s.dialSocket(context.Background(), "", "")
	if err != nil {
		s.t.Fatal(err)
	}
	s.t.Cleanup(func() { _ = socket.Close() })
	return &client{t: s.t, socket: socket}
}

// encode frames requests, each at the version that is set in it.
func (c *client) encode(requests ...kmsg.Request) (frames []byte) {
	for _, req := range requests {
		correlationID := int32(-1)
		if produce, ok := req.(*kmsg.ProduceRequest); !ok || produce.Acks != 0 {
			c.sent++
			correlationID = c.sent
		}
		frames = kmsg.NewRequestFormatter(kmsg.FormatterClientID("test")).AppendRequest(frames, req, correlationID)
	}
	return frames
}

// send writes requests all at once.
func (c *client) send(requests ...kmsg.Request) {
	c.t.Helper()
	c.write(c.encode(requests...))
}

func (c *client) write(data []byte) {
	c.t.Helper()
	_ = c.socket.SetWriteDeadline(time.Now().Add(hangTime))
	if _, err := c.socket.Write(data); err != nil {
		c.t.Fatalf("write: %v", err)
	}
}

func (c *client) readFrame() ([]byte, error) {
	_ = c.socket.SetReadDeadline(time.Now().Add(hangTime))
	var size uint32
	if err := binary.Read(c.socket, binary.BigEndian, &size); err != nil {
		return nil, err
	}
	frame := make([]byte, size)
	_, err := io.ReadFull(c.socket, frame)
	return frame, err
}

// wantClosed fails unless the server closes the connection with nothing more said.
func (c *client) wantClosed() {
	c.t.Helper()
	if frame, err := c.readFrame(); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		c.t.Fatalf("the connection is open: read %d bytes, error %v", len(frame), err)
	}
}

// receive reads the next response, which must be exactly one to req.
func receive[R kmsg.Response](c *client, req kmsg.Request) R {
	c.t.Helper()
	frame, err := c.readFrame()
	if err != nil {
		c.t.Fatalf("read the response to %s v%d: %v", kmsg.NameForKey(req.Key()), req.GetVersion(), err)
	}
	c.received++
	if got := int32(binary.BigEndian.Uint32(frame)); got != c.received {
		c.t.Fatalf("correlation id %d, want %d", got, c.received)
	}
	response, body := req.ResponseKind(), frame[4:]
	if response.IsFlexible() && req.Key() != kmsg.ApiVersions.Int16() {
		body = body[1:]
	}
	if err := response.ReadFrom(body); err != nil {
		c.t.Fatalf("decode %T: %v", response, err)
	}
	if size := len(response.AppendTo(nil)); size != len(body) {
		c.t.Fatalf("%T has %d bytes, and its fields %d", response, len(body), size)
	}
	return response.(R)
}

// ask sends a request, and reads its response.
func ask[R kmsg.Response](c *client, req kmsg.Request) R {
	c.t.Helper()
	c.send(req)
	return receive[R](c, req)
}

// wantCode takes nil for no error.
func wantCode(t testing.TB, got int16, want *kerr.Error) {
	t.Helper()
	if want == nil && got != 0 || want != nil && got != want.Code {
		t.Fatalf("error %d (%v), want %v", got, kerr.ErrorForCode(got), want)
	}
}

// routes is the route table, for a test that calls no handler.
func routes() []wire.Route { return new(server).routes(Config{Broker: new(broker.Broker)}) }

// versionsOf lists the versions in which an API is served.
func versionsOf(key kmsg.Key) (versions []int16) {
	r := (&wire.Server{Routes: routes()}).Route(key)
	for version := r.MinVersion; version <= r.MaxVersion; version++ {
		versions = append(versions, version)
	}
	return versions
}

type pipeListener struct {
	sockets chan net.Conn
	closed  chan struct{}
}

func newPipeListener() *pipeListener {
	return &pipeListener{sockets: make(chan net.Conn), closed: make(chan struct{})}
}

func (l *pipeListener) dial() (net.Conn, error) {
	near, far := net.Pipe()
	select {
	case l.sockets <- far:
		return near, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *pipeListener) Accept() (net.Conn, error) {
	select {
	case socket := <-l.sockets:
		return socket, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *pipeListener) Close() error {
	close(l.closed)
	return nil
}

func (l *pipeListener) Addr() net.Addr { return &net.UnixAddr{Net: "pipe"} }
