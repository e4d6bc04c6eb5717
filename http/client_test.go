package http_test

import (
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/brokertest"
	"github.com/pico/pico/engine/core"
	picohttp "github.com/pico/pico/http"
)

// api is a served node and a client of it.
type api struct {
	t      *testing.T
	node   *brokertest.Node
	url    string
	client *http.Client
	// durable is the same node's other dialect.
	durable *api
	// stop ends the server's context and returns what Serve did.
	stop func() error
}

func start(t *testing.T, options ...func(*picohttp.Config)) *api {
	return serve(t, brokertest.Start(t, brokertest.Options{}), 32<<20, options...)
}

// afterCrash is the next node on the same data, which recovers it from the log.
func (a *api) afterCrash() *api { return serve(a.t, a.node.Crash(), 32<<20) }

func listen(t *testing.T) net.Listener {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	return listener
}

func serve(t *testing.T, node *brokertest.Node, maxRequestBytes int64, options ...func(*picohttp.Config)) *api {
	t.Helper()
	listeners, config := picohttp.Listeners{Pico: listen(t), DurableStreams: listen(t)}, picohttp.Config{
		Broker: node.Broker, MaxRequestBytes: maxRequestBytes, DrainTimeout: time.Hour, LongPollTimeout: time.Hour, SSEMaxDuration: time.Hour,
		Logger: slog.New(slog.NewTextHandler(t.Output(), nil)),
	}
	for _, option := range options {
		option(&config)
	}
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() { done <- picohttp.Serve(ctx, listeners, config) }()
	a := &api{t: t, node: node, url: "http://" + listeners.Pico.Addr().String(), client: newClient(&http.Transport{})}
	a.durable = &api{t: t, node: node, url: "http://" + listeners.DurableStreams.Addr().String(), client: a.client}
	a.stop = sync.OnceValue(func() error {
		cancel()
		return <-done
	})
	t.Cleanup(func() {
		a.client.CloseIdleConnections()
		if err := a.stop(); err != nil {
			t.Errorf("Serve: %v", err)
		}
	})
	return a
}

func newClient(transport *http.Transport) *http.Client {
	return &http.Client{
		Transport:     transport,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

// useHTTP2 makes the client speak HTTP/2, on one connection.
func (a *api) useHTTP2() {
	transport := &http.Transport{Protocols: new(http.Protocols), MaxConnsPerHost: 1}
	transport.Protocols.SetUnencryptedHTTP2(true)
	a.client = newClient(transport)
}

type answer struct {
	t           *testing.T
	request     string
	status      int
	httpVersion int
	header      http.Header
	body        string
}

// do sends a request such as "POST /orders", with headers such as "Pico-Key: a".
func (a *api) do(request, body string, headers ...string) answer {
	a.t.Helper()
	return a.send(request, strings.NewReader(body), headers...)
}

// begin leaves the answer's body unread.
func (a *api) begin(request string, body io.Reader, headers ...string) (*http.Response, error) {
	method, target, _ := strings.Cut(request, " ")
	r, err := http.NewRequestWithContext(a.t.Context(), method, a.url+target, body)
	if err != nil {
		return nil, err
	}
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		if r.Header[name] = append(r.Header[name], value); name == "Host" {
			r.Host = value
		}
	}
	return a.client.Do(r)
}

// send does not stop the test, so any goroutine may call it.
func (a *api) send(request string, body io.Reader, headers ...string) answer {
	a.t.Helper()
	got := answer{t: a.t, request: request}
	response, err := a.begin(request, body, headers...)
	if err != nil {
		a.t.Error(err)
		return got
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	if err != nil {
		a.t.Errorf("%s: %v", request, err)
	}
	got.status, got.httpVersion, got.header, got.body = response.StatusCode, response.ProtoMajor, response.Header, string(data)
	return got
}

// want checks the status and some headers. "Name: " means that it is absent.
func (a answer) want(status int, headers ...string) answer {
	a.t.Helper()
	if a.status != status {
		a.t.Errorf("%.100s: status %d, want %d: %.300s", a.request, a.status, status, a.body)
	}
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		if got := a.header.Get(name); got != value {
			a.t.Errorf("%.100s: %s is %q, want %q", a.request, name, got, value)
		}
	}
	return a
}

func (a answer) wantBody(body string) {
	a.t.Helper()
	if a.body != body {
		a.t.Errorf("%s: body of %d bytes %.400q, want %d bytes %.400q", a.request, len(a.body), a.body, len(body), body)
	}
}

func (a answer) wantError(status int, code, mention string) answer {
	a.t.Helper()
	a.want(status, "Content-Type: application/json")
	var got struct{ Error, Message string }
	if err := json.Unmarshal([]byte(a.body), &got); err != nil || got.Error != code || !strings.Contains(got.Message, mention) {
		a.t.Errorf("%.100s: got %.300s, want the error %s with %q", a.request, a.body, code, mention)
	}
	return a
}

// wantValues checks the bodies of a page in JSON.
func (a answer) wantValues(want ...string) {
	a.t.Helper()
	var records []struct{ Body string }
	if err := json.Unmarshal([]byte(a.body), &records); err != nil {
		a.t.Errorf("%s: %v in %.300s", a.request, err, a.body)
	}
	var got []string
	for _, record := range records {
		got = append(got, record.Body)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		a.t.Errorf("%s: (-want +got)\n%s", a.request, diff)
	}
}

// partition opens a partition as another front end would.
func (a *api) partition(name string, index int32) broker.Partition {
	a.t.Helper()
	found, err := a.node.Broker.Topics().Find(a.t.Context(), auth.Trusted(), auth.Describe, name)
	if err != nil {
		a.t.Fatal(err)
	}
	partition, err := a.node.Broker.Partition(auth.Trusted(), found, index)
	if err != nil {
		a.t.Fatal(err)
	}
	return partition
}

func (a *api) store(name string, what core.Append) {
	a.t.Helper()
	if _, err := a.partition(name, 0).Append(a.t.Context(), what); err != nil {
		a.t.Fatal(err)
	}
}
