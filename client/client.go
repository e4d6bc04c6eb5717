// Package client calls a node's stream API, in either of its dialects.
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
)

const (
	dialTimeout = 10 * time.Second
	// requestTimeout is longer than a node takes to give up on its storage, or
	// waits in a long poll.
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
	// HTTP2 is for an endpoint without TLS. With TLS it is agreed on.
	HTTP2 bool
	Token string
	// Roots are trusted instead of the system's, if set.
	Roots *x509.CertPool
}

// Client is safe for concurrent use.
type Client struct {
	config    Config
	transport *http.Transport
	// Header names differ between the dialects only in how they begin.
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

// Target is a stream, or one of its partitions.
type Target struct {
	// Path begins with a slash.
	Path      string
	Partition *int
}

// Refusal is an answer that is not a success.
type Refusal struct {
	Status  int
	Code    string `json:"error"`
	Message string `json:"message"`
	// expectedSeq is set if a producer's sequence is past the one that the node expects.
	expectedSeq *int64
}

func (r *Refusal) Error() string { return r.Message }

// Status is that of a [Refusal] in err, or 0.
func Status(err error) int {
	if refusal, ok := errors.AsType[*Refusal](err); ok {
		return refusal.Status
	}
	return 0
}

// ErrUnreachable means that a request got no whole answer.
var ErrUnreachable = errors.New("no answer")

type call struct {
	method string
	target Target
	query  url.Values
	header http.Header
	body   []byte
	admin  bool
}

type answer struct {
	status int
	header http.Header
	body   []byte
}

func (c *Client) do(ctx context.Context, call call) (answer, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, call.method, c.urlOf(call), bytes.NewReader(call.body))
	if err != nil {
		return answer{}, err
	}
	if call.header != nil {
		request.Header = call.header
	}
	if c.config.Token != "" {
		request.Header.Set("Authorization", "Bearer "+c.config.Token)
	}
	response, err := c.roundTrip(request)
	if err != nil {
		return answer{}, c.unreachable(err)
	}
	defer response.Body.Close()
	if response.StatusCode >= http.StatusMultipleChoices {
		return answer{header: response.Header}, refusalOf(response, call.admin)
	}
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return answer{}, c.unreachable(err)
	}
	return answer{response.StatusCode, response.Header, body}, nil
}

// roundTrip follows a node's redirects, with the token too, but never from TLS to none.
func (c *Client) roundTrip(request *http.Request) (*http.Response, error) {
	follower := http.Client{Transport: c.transport, CheckRedirect: func(next *http.Request, earlier []*http.Request) error {
		if next.Response.StatusCode != http.StatusTemporaryRedirect || len(earlier) > maxRedirects || next.URL.Scheme != request.URL.Scheme {
			return http.ErrUseLastResponse
		}
		next.Header = request.Header //nolint:gosec // the node that names the next has the token already
		return nil
	}}
	response, err := follower.Do(request)
	if failure, ok := errors.AsType[*url.Error](err); ok {
		err = failure.Err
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

func refusalOf(response *http.Response, admin bool) error {
	var refusal Refusal
	if json.NewDecoder(io.LimitReader(response.Body, maxErrorBytes)).Decode(&refusal) != nil || refusal.Message == "" {
		if refusal.Message = "the server answered " + response.Status; response.StatusCode == http.StatusForbidden {
			refusal.Message += "; the token may lack the right" // an answer to HEAD cannot say
		}
	}
	headers := answer{header: response.Header}
	refusal.expectedSeq = cmp.Or(headers.number("Pico-Expected-Seq"), headers.number("Producer-Expected-Seq"))
	if response.StatusCode == http.StatusUnauthorized {
		refusal.Message = "the node needs a token that it knows; give one with --token or PICO_TOKEN"
	}
	if refusal.Status = response.StatusCode; refusal.Status == http.StatusNotFound && !admin {
		refusal.Message = "no such stream"
	}
	return &refusal
}

// number is nil unless the answer has it.
func (a answer) number(header string) *int64 {
	n, err := strconv.ParseInt(a.header.Get(header), 10, 64)
	if err != nil {
		return nil
	}
	return &n
}

func (a answer) flag(header string) bool { return strings.EqualFold(a.header.Get(header), "true") }

// ErrNotInProtocol is for what Durable Streams has no words for.
var ErrNotInProtocol = errors.New("use Pico's own protocol")

func (c *Client) onlyPico(what string) error {
	if c.config.Durable {
		return fmt.Errorf("the Durable Streams protocol has no %s; %w", what, ErrNotInProtocol)
	}
	return nil
}

// errDialect is for a success that lacks the dialect's headers.
var errDialect = errors.New("the endpoint does not speak this protocol; check --endpoint and --protocol")
