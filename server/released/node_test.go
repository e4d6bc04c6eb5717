package released

import (
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/pico/pico/engine/repair"
	"github.com/pico/pico/internal/checktest"
	"github.com/pico/pico/server"
)

const rootToken = "cm9vdA.YSB0b2tlbiB0aGF0IGlzIG9ubHkgZm9yIHRlc3RzLi4"

// inlineBudget is small, so that a record which must be staged can be small too.
const inlineBudget = 8 << 10

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// pipes is a listener with no socket.
type pipes struct {
	accepted chan net.Conn
	closed   <-chan struct{}
	close    func()
}

type pipe struct{ net.Conn }

var loopback = &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 1}

func (pipe) LocalAddr() net.Addr  { return loopback }
func (pipe) RemoteAddr() net.Addr { return loopback }
func (pipes) Addr() net.Addr      { return loopback }

func listen() pipes {
	ctx, cancel := context.WithCancel(context.Background())
	return pipes{make(chan net.Conn), ctx.Done(), cancel}
}

func (p pipes) Close() error {
	p.close()
	return nil
}

func (p pipes) Accept() (net.Conn, error) {
	select {
	case conn := <-p.accepted:
		return conn, nil
	case <-p.closed:
		return nil, net.ErrClosed
	}
}

func (p pipes) dial(context.Context, string, string) (net.Conn, error) {
	near, far := net.Pipe()
	select {
	case p.accepted <- pipe{far}:
		return near, nil
	case <-p.closed:
		return nil, net.ErrClosed
	}
}

type node struct {
	*testing.T
	server.Overrides
	where                      layout
	kafka, web, durable, admin pipes
	root                       *kgo.Client
	rootAdmin                  *kadm.Client
	stop                       func()
}

func start(t *testing.T, where layout) *node {
	n := &node{T: t, Overrides: where.open(t), where: where, kafka: listen(), web: listen(), durable: listen(), admin: listen()}
	n.Kafka, n.HTTP, n.Durable, n.Admin, n.Now = n.kafka, n.web, n.durable, n.admin, time.Now
	ready, ended := make(chan struct{}), make(chan struct{})
	const week = 7 * 24 * time.Hour
	running, cancel := context.WithCancel(t.Context())
	n.stop = func() { cancel(); <-ended }
	go func() {
		defer close(ended)
		check(server.RunOn(running, server.Config{
			Security: server.Security{Required: true, Bootstrap: rootToken}, NodeID: 1, Slots: 1, DefaultPartitions: 1,
			HeartbeatInterval: time.Second, NodeTimeout: 5 * time.Second, ShutdownTimeout: 10 * time.Second, MaxRequestBytes: 1 << 20,
			UpkeepInterval: time.Minute, PurgeAfter: week, DeleteGrace: time.Minute, OffsetsRetention: week, TransactionalIDRetention: week,
			InlineBudget: inlineBudget,
			Logger:       slog.New(slog.NewTextHandler(t.Output(), nil)), OnReady: func(server.Locations) { close(ready) },
		}, n.Overrides))
	}()
	t.Cleanup(n.stop)
	<-ready
	n.root = n.connect()
	n.rootAdmin = kadm.NewClient(n.root)
	return n
}

// rebuild stops the node, and starts a node alone on a new database that a restore has filled from the store.
func (n *node) rebuild() *node {
	n.stop()
	where := rebuilt{inFolder(n.TempDir()), n.Store}
	db := where.open(n.T).DB
	if summary := checktest.Must(repair.Restore(n.Context(), repair.RestoreConfig{Store: n.Store, Catalog: db.Catalog()})); !summary.Exact {
		n.Fatalf("the restore reports %+v", summary)
	}
	check(db.Close())
	return start(n.T, where)
}

func (n *node) connect(options ...kgo.Opt) *kgo.Client {
	return n.logIn(plain.Auth{User: "root", Pass: rootToken}.AsMechanism(), options...)
}

func (n *node) logIn(as sasl.Mechanism, options ...kgo.Opt) *kgo.Client {
	client := checktest.Must(kgo.NewClient(append(options,
		kgo.SeedBrokers(loopback.String()), kgo.Dialer(n.kafka.dial), kgo.SASL(as), kgo.RecordPartitioner(kgo.ManualPartitioner()))...))
	n.Cleanup(client.Close)
	return client
}

func ask[R kmsg.Response](n *node, request kmsg.Request) R {
	return checktest.Must(n.root.Request(n.Context(), request)).(R)
}

// call takes a request such as "GET /orders", and headers such as "Pico-TTL: 60".
func (n *node) call(to pipes, line, body string, headers ...string) (status int, _ http.Header, answer string) {
	method, path, _ := strings.Cut(line, " ")
	request := checktest.Must(http.NewRequestWithContext(n.Context(), method, "http://"+loopback.String()+path, strings.NewReader(body)))
	for _, header := range append([]string{"Authorization: Bearer " + rootToken}, headers...) {
		name, value, _ := strings.Cut(header, ": ")
		request.Header.Set(name, value)
	}
	response, err := (&http.Transport{DialContext: to.dial, DisableKeepAlives: true}).RoundTrip(request)
	check(err)
	defer response.Body.Close()
	return response.StatusCode, response.Header, string(checktest.Must(io.ReadAll(response.Body)))
}

func (n *node) fsck() {
	checktest.Must(repair.Check(n.Context(), repair.CheckConfig{
		Store: n.Store, Catalog: n.DB.Catalog(), Found: func(f repair.Fault) { n.Errorf("fsck: %+v", f) },
	}))
}
