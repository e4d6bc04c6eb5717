// Package client calls a node's HTTP API, in Pico's own protocol or in Durable Streams, and its admin API. It imports
// nothing of the server. It is Pico's own, for the pico command, and not a promised API.
package client

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/pico/pico/internal/retry"
)

const (
	dialTimeout = 10 * time.Second
	// requestTimeout is longer than a node waits for its store, and longer than a long poll.
	requestTimeout  = 2 * time.Minute
	idleConnections = 1024
	maxRedirects    = 5
	maxErrorBytes   = 4 << 10
)

// Config says how to reach a node.
type Config struct {
	Endpoint url.URL
	// Durable chooses Durable Streams over Pico's own protocol.
	Durable bool
	// HTTP2 forces HTTP/2 on an endpoint without TLS. With TLS the version is negotiated.
	HTTP2 bool
	Token string
	// Roots are trusted instead of the system's, if set.
	Roots *x509.CertPool
}

// Client is safe for concurrent use.
type Client struct {
	config    Config
	transport *http.Transport
	// The two protocols' header names differ only in these prefixes.
	prefix, producerPrefix string
}

// New makes a client with connections of its own.
func New(config Config) *Client {
	c := &Client{config: config, prefix: "Pico-", producerPrefix: "Pico-Producer-", transport: &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		DialContext:         (&net.Dialer{Timeout: dialTimeout}).DialContext,
		TLSClientConfig:     &tls.Config{RootCAs: config.Roots},
		TLSHandshakeTimeout: dialTimeout, MaxIdleConnsPerHost: idleConnections, DisableCompression: true,
		Protocols: new(http.Protocols),
	}}
	c.transport.Protocols.SetHTTP1(!config.HTTP2)
	c.transport.Protocols.SetHTTP2(true)
	c.transport.Protocols.SetUnencryptedHTTP2(config.HTTP2)
	if config.Durable {
		c.prefix, c.producerPrefix = "Stream-", "Producer-"
	}
	return c
}

// Disconnect closes the idle connections.
func (c *Client) Disconnect() { c.transport.CloseIdleConnections() }

// Durable reports whether the client speaks Durable Streams.
func (c *Client) Durable() bool { return c.config.Durable }

// Target is a topic, or one of its partitions.
type Target struct {
	// Path begins with a slash.
	Path      string
	Partition *int
}

// StatusError is a response whose status is not a success.
type StatusError struct {
	Status  int
	Code    string `json:"error"`
	Message string `json:"message"`
	// expectedSeq is set if the producer's sequence is ahead of what the node expects.
	expectedSeq *int64
}

func (e *StatusError) Error() string { return e.Message }

// Status returns the HTTP status of a [StatusError] in err, or 0.
func Status(err error) int {
	if failure, ok := errors.AsType[*StatusError](err); ok {
		return failure.Status
	}
	return 0
}

// ErrUnreachable means that a request got no complete response.
var ErrUnreachable = errors.New("no answer")

type call struct {
	method string
	target Target
	query  url.Values
	header http.Header
	body   []byte
	admin  bool
}

type reply struct {
	status int
	header http.Header
	body   []byte
}

func (c *Client) do(ctx context.Context, call call) (reply, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	response, err := c.send(ctx, call)
	if err != nil {
		return reply{}, err
	}
	defer response.Body.Close()
	if response.StatusCode >= http.StatusMultipleChoices {
		return reply{header: response.Header}, errorOf(response, call.admin)
	}
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return reply{}, c.unreachable(err)
	}
	return reply{response.StatusCode, response.Header, body}, nil
}

// send follows a node's redirects, and passes the token along, but never from HTTPS to HTTP.
func (c *Client) send(ctx context.Context, call call) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, call.method, c.urlOf(call), bytes.NewReader(call.body))
	if err != nil {
		return nil, err
	}
	if call.header != nil {
		request.Header = call.header
	}
	if c.config.Token != "" {
		request.Header.Set("Authorization", "Bearer "+c.config.Token)
	}
	follower := http.Client{Transport: c.transport, CheckRedirect: func(next *http.Request, earlier []*http.Request) error {
		if next.Response.StatusCode != http.StatusTemporaryRedirect || len(earlier) > maxRedirects || next.URL.Scheme != request.URL.Scheme {
			return http.ErrUseLastResponse
		}
		next.Header = request.Header //nolint:gosec // the redirecting node has seen the token already
		return nil
	}}
	response, err := follower.Do(request)
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return nil, c.unreachable(failure.Err)
	}
	return response, err
}

func (c *Client) urlOf(call call) string {
	address := c.config.Endpoint
	address.Path, address.RawQuery = strings.TrimSuffix(address.Path, "/")+call.target.Path, call.query.Encode()
	if p := call.target.Partition; p != nil {
		address.RawQuery = strings.TrimPrefix(address.RawQuery+"&partition="+strconv.Itoa(*p), "&")
	}
	return address.String()
}

func (c *Client) unreachable(cause error) error {
	return fmt.Errorf("%w from %s (%w)", ErrUnreachable, c.config.Endpoint.Redacted(), cause)
}

func errorOf(response *http.Response, admin bool) error {
	var failure StatusError
	if json.NewDecoder(io.LimitReader(response.Body, maxErrorBytes)).Decode(&failure) != nil || failure.Message == "" {
		failure.Message = "the server answered " + response.Status
		if response.StatusCode == http.StatusForbidden {
			failure.Message += "; the token may lack the right" // a response to HEAD has no body to say so
		}
	}
	headers := reply{header: response.Header}
	failure.expectedSeq = cmp.Or(headers.number("Pico-Expected-Seq"), headers.number("Producer-Expected-Seq"))
	if response.StatusCode == http.StatusUnauthorized {
		failure.Message = "the node needs a token that it knows; give one with --token or PICO_TOKEN"
	}
	failure.Status = response.StatusCode
	if failure.Status == http.StatusNotFound && !admin {
		failure.Message = "no such topic"
	}
	return &failure
}

// number returns nil if the header is missing or not a number.
func (r reply) number(header string) *int64 {
	n, err := strconv.ParseInt(r.header.Get(header), 10, 64)
	if err != nil {
		return nil
	}
	return &n
}

func (r reply) flag(header string) bool { return strings.EqualFold(r.header.Get(header), "true") }

// ErrNotInProtocol means that Durable Streams cannot express the request.
var ErrNotInProtocol = errors.New("use Pico's own protocol")

func (c *Client) requireNative(what string) error {
	if c.config.Durable {
		return fmt.Errorf("the Durable Streams protocol has no %s; %w", what, ErrNotInProtocol)
	}
	return nil
}

// errDialect means that a successful response lacks the protocol's headers.
var errDialect = errors.New("the endpoint does not speak this protocol; check --endpoint and --protocol")

var backoff = retry.Backoff{First: 20 * time.Millisecond, Max: time.Second}

// Retryable reports whether the same request may succeed later.
func Retryable(err error) bool {
	switch Status(err) {
	case http.StatusRequestTimeout, http.StatusTooManyRequests,
		http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return true
	}
	return errors.Is(err, ErrUnreachable)
}

// Retry says how long to keep retrying while a node is unavailable.
type Retry struct {
	For time.Duration
	// Notify, if set, is called with the first failure of each outage.
	Notify func(error)
}

// Do repeats a request while its error is [Retryable]. The request must be safe to repeat.
func (r Retry) Do(ctx context.Context, request func() error) error {
	return backoff.Do(ctx, request, func(f retry.Failure) bool {
		if !Retryable(f.Err) {
			return false
		}
		if f.Attempts == 1 && r.Notify != nil && r.For > 0 {
			r.Notify(f.Err)
		}
		return time.Since(f.Since) < r.For
	})
}
