// Package proxy gets an HTTP request to the node that owns its partition, by forwarding or redirecting it, and makes the
// few calls that nodes make to each other. It looks up owners through the broker, and never reads or writes records.
//
// Two invariants hold. A request is forwarded at most once, so it cannot loop. And a failed append is reported as
// not written only if it cannot have reached the owner; otherwise its outcome is reported as unknown.
//
// A forwarded request has a Via header. A node that gets such a request for a partition that it does not own responds
// with 421, and the first node looks up the owner again, up to maxAttempts times. Any node may pass a request on as
// a question, with [Router.FindOriginal], but a question stores nothing and goes no further.
package proxy

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"math"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/cluster"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/http/internal/web"
)

const maxAttempts = 4

// ErrMisdirected means that a forwarded request reached a node that does not own its partition.
var ErrMisdirected = errors.New("this node does not own the partition")

// Config says how to reach other nodes.
type Config struct {
	// Redirect sends a client to the owner with a 307, instead of forwarding its request.
	Redirect bool
	// TLS is what this node serves with, or nil. Other nodes may share its certificate.
	TLS *tls.Config
	// NodeCertificates, if set, lists in DER the certificates that the cluster's nodes have published.
	NodeCertificates func(context.Context) ([][]byte, error)
}

// Router is safe for concurrent use.
type Router struct {
	membership *cluster.Membership
	redirect   bool
	transport  *peerTransport
	serving    context.Context
}

// New returns a router. The reads that it forwards end when serving ends.
func New(serving context.Context, membership *cluster.Membership, config Config, logger *slog.Logger) *Router {
	transport := newPeerTransport(config, logger)
	context.AfterFunc(serving, transport.CloseIdleConnections)
	return &Router{membership: membership, redirect: config.Redirect, transport: transport, serving: serving}
}

// Target is the partition whose owner must handle a request.
type Target struct {
	Topic     *broker.Topic
	Index     int32
	Partition broker.Partition
}

// A Dialect picks the URL at which a node speaks a protocol. The URL is empty if the node does not speak it.
type Dialect func(cluster.Addresses) string

// Request is a request that only a partition's owner can handle.
type Request struct {
	*http.Request
	Dialect Dialect
	// Body is set if the request's body has already been read.
	Body *web.Body
	// Created is set if this node has just created the topic. The owner then finds that it exists, so its 200 becomes
	// 201.
	Created bool
	// OwnerChooses is set if the owner will choose the partition again, so that the request must not name it.
	OwnerChooses bool
}

// Serve calls local if this node owns the partition, and otherwise forwards or redirects the request to the owner. If
// the partition has just moved, local may return [core.ErrNotOwner], provided that it has written no response.
func (rt *Router) Serve(w http.ResponseWriter, r Request, t Target, local func() error) error {
	if web.Proxied(r.Request) {
		if err := local(); !errors.Is(err, core.ErrNotOwner) {
			return err
		}
		return ErrMisdirected
	}
	return rt.atOwner(r.Context(), t, local, func(ctx context.Context, owner cluster.Owner) error {
		asked := r.URL
		if !r.OwnerChooses {
			asked = t.named(asked)
		}
		target, err := urlAt(owner, r.Dialect, asked)
		switch {
		case err != nil:
			return err
		case rt.redirect && !r.Created && !strings.HasPrefix(target.Path, RelayPrefix+"/"): // only nodes may use that path
			w.Header().Set("Location", target.String())
			w.WriteHeader(http.StatusTemporaryRedirect)
			return nil
		}
		return rt.forward(ctx, w, r, target, func(response *http.Response) error {
			if r.Created && response.StatusCode == http.StatusOK {
				response.StatusCode = http.StatusCreated
			}
			return nil
		})
	})
}

// atOwner calls local or remote, depending on the owner, and tries again if the partition turns out to have moved.
func (rt *Router) atOwner(ctx context.Context, t Target, local func() error, remote remoteCall) error {
	if rt.membership.Alone() {
		return local()
	}
	var former *cluster.Owner
	for range maxAttempts {
		owner, found := t.Partition.AwaitOwner(ctx, former)
		if !found {
			break
		}
		if owner.Local {
			if err := local(); !errors.Is(err, core.ErrNotOwner) {
				return err
			}
		} else if err := rt.callOwner(ctx, owner, remote); !errors.Is(err, ErrMisdirected) {
			return err
		}
		former = &owner
	}
	return fmt.Errorf("%w: the partition is between owners", core.ErrUnavailable)
}

type remoteCall func(context.Context, cluster.Owner) error

// callOwner cancels the call if the owner stops or is taken over.
func (rt *Router) callOwner(ctx context.Context, owner cluster.Owner, call remoteCall) error {
	ctx, stop := rt.membership.WhileServing(ctx, owner.Node)
	defer stop() // deferred, because a reverse proxy panics when its client hangs up
	return call(ctx, owner)
}

// named returns a request's URL with the partition in it, or the owner might choose a different partition.
func (t Target) named(asked *url.URL) *url.URL {
	named := *asked
	if t.Topic.Partitions > 1 && !web.HasParameter(asked, "partition") {
		named.RawQuery = strings.TrimPrefix(asked.RawQuery+"&partition="+strconv.Itoa(int(t.Index)), "&")
	}
	return &named
}

// urlAt returns the URL of a request at the owner.
func urlAt(owner cluster.Owner, dialect Dialect, asked *url.URL) (*url.URL, error) {
	target, err := url.Parse(dialect(owner.Addresses))
	if err != nil || target.Host == "" {
		return nil, fmt.Errorf("%w: its owner, node %d, has no listener for this protocol", core.ErrNotOwner, owner.ID)
	}
	if asked.RawPath != "" {
		target.RawPath = target.Path + asked.RawPath
	}
	target.Path, target.RawQuery = target.Path+asked.Path, asked.RawQuery
	return target, nil
}

// discardLog drops the errors of copying a response body. The client sees them as a broken response.
var discardLog = slog.NewLogLogger(slog.DiscardHandler, slog.LevelDebug)

// forward relays the owner's response. First inspect may change the response, or return an error to discard it.
func (rt *Router) forward(
	ctx context.Context, w http.ResponseWriter, r Request, target *url.URL, inspect func(*http.Response) error,
) error {
	var rejection, failure error
	if r.Method == http.MethodGet { // it may be a live read
		var cancel context.CancelFunc
		ctx, cancel = web.LiveContext(ctx, rt.serving, math.MaxInt64)
		defer cancel()
	}
	out := r.WithContext(ctx)
	out.Body, out.ContentLength, out.TransferEncoding = http.NoBody, 0, nil
	if r.Body != nil {
		out.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(r.Body.Data)), nil }
		out.Body, _ = out.GetBody()
		out.ContentLength = int64(len(r.Body.Data))
	}
	(&httputil.ReverseProxy{
		Transport: rt.transport, ErrorLog: discardLog,
		Rewrite: func(p *httputil.ProxyRequest) {
			p.Out.URL = target
			if web.FromHTTP10(r.Request) {
				p.Out.Header.Add("Via", web.ViaHTTP10)
			}
			p.Out.Header.Add("Via", web.Via)
			// With an idempotency key, the transport would consider it safe to send an append twice.
			for _, name := range []string{"Expect", "Idempotency-Key", "X-Idempotency-Key"} {
				p.Out.Header.Del(name)
			}
		},
		ModifyResponse: func(response *http.Response) error {
			if response.StatusCode == http.StatusMisdirectedRequest {
				return ErrMisdirected
			}
			rejection = inspect(response)
			if rejection != nil {
				return rejection
			}
			maps.DeleteFunc(w.Header(), func(name string, _ []string) bool { return response.Header[name] != nil })
			return nil
		},
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, err error) { failure = peerError(r.Method, err) },
	}).ServeHTTP(flushingWriter{w}, out)
	return cmp.Or(rejection, failure)
}

// peerError reports a write as not written only if it cannot have reached the owner.
func peerError(method string, err error) error {
	network, ok := errors.AsType[*net.OpError](err)
	switch {
	case errors.Is(err, ErrMisdirected):
		return err
	case ok && network.Op == "dial", method == http.MethodGet, method == http.MethodHead:
		return fmt.Errorf("%w: the partition's owner cannot be reached: %s", core.ErrUnavailable, err.Error())
	}
	return fmt.Errorf("%w: the partition's owner did not confirm the write: %s", core.ErrUnknownOutcome, err.Error())
}

// flushingWriter enforces the minimum pace, and sends each piece of a response as soon as it arrives.
type flushingWriter struct{ http.ResponseWriter }

func (w flushingWriter) Write(data []byte) (int, error) {
	n, err := web.PacedWriter(w.ResponseWriter).Write(data)
	return n, errors.Join(err, web.Flush(w.ResponseWriter))
}

// RelayPrefix is where a Durable Streams listener accepts other nodes' requests in Pico's own dialect. That protocol
// reserves the paths under __ds, so the prefix cannot hide a topic.
const RelayPrefix = "/__ds/pico"

// Native is the [Dialect] of Pico's own protocol. Other nodes can use it even if a node offers clients only Durable
// Streams.
func Native(a cluster.Addresses) string {
	if a.HTTP == "" && a.Durable != "" {
		return a.Durable + RelayPrefix
	}
	return a.HTTP
}

// callTimeout limits a call to another node.
const callTimeout = 30 * time.Second

// Stat describes a partition: with local if this node owns it, and otherwise by asking the owner, as any client could.
// The owner's response fills in only Start, End and Closed.
func (rt *Router) Stat(ctx context.Context, t Target, local func(context.Context) (core.StreamInfo, error)) (core.StreamInfo, error) {
	var info core.StreamInfo
	err := rt.atOwner(ctx, t, func() (err error) {
		info, err = local(ctx)
		return err
	}, func(ctx context.Context, owner cluster.Owner) error {
		response, err := rt.ask(ctx, t, owner, http.MethodHead, http.Header{})
		info.Start, _ = strconv.ParseInt(response.Get("Pico-Start-Seq"), 10, 64)
		info.End, _ = strconv.ParseInt(response.Get("Pico-Next-Seq"), 10, 64)
		info.Closed = response.Get("Pico-Closed") == "true"
		return err
	})
	return info, err
}

// Close closes a partition: with local if this node owns it, and otherwise by asking the owner.
func (rt *Router) Close(ctx context.Context, t Target, local func() error) error {
	return rt.atOwner(ctx, t, local, func(ctx context.Context, owner cluster.Owner) error {
		_, err := rt.ask(ctx, t, owner, http.MethodPost, http.Header{"Pico-Closed": {"true"}})
		return err
	})
}

func (rt *Router) ask(ctx context.Context, t Target, owner cluster.Owner, method string, header http.Header) (http.Header, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	target, err := urlAt(owner, Native, t.named(&url.URL{Path: t.Topic.Path}))
	if err != nil {
		return nil, err
	}
	header.Set("Via", web.Via)
	header["Authorization"] = web.Authorization(ctx)
	response, err := rt.transport.RoundTrip((&http.Request{Method: method, URL: target, Header: header}).WithContext(ctx))
	if err != nil {
		return nil, peerError(method, err)
	}
	_ = response.Body.Close()
	switch response.StatusCode {
	case http.StatusOK:
		return response.Header, nil
	case http.StatusMisdirectedRequest:
		return nil, ErrMisdirected
	case http.StatusNotFound:
		return nil, core.ErrNotFound
	case http.StatusUnauthorized: // this node has accepted the token, so the two nodes have different flags
		return nil, fmt.Errorf("%w: node %d owns the partition and does not know this token; restart it with the same --auth-bootstrap-token-file",
			core.ErrUnavailable, owner.ID)
	}
	return nil, peerError(method, fmt.Errorf("node %d responded with %s", owner.ID, response.Status))
}
