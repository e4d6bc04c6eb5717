package streams

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pico/pico/broker/cluster"
	"github.com/pico/pico/engine/core"
)

const (
	// via marks a request that a node has passed on. No node passes such a one on again: it answers
	// 421, and the first looks for the owner anew, up to maxHops times.
	via     = "1.1 pico-node"
	maxHops = 4
	// viaHTTP10 comes before via if the client speaks HTTP/1.0.
	viaHTTP10 = "1.0 pico-node"
)

var errMisdirected = errors.New("this node does not own the partition")

// A Dialect picks the URL at which a node speaks it, which is empty if it does not.
type Dialect func(cluster.Addresses) string

// Request is one that only its partition's owner can answer.
type Request struct {
	*http.Request
	Dialect Dialect
	// Body is set if the request's has been read.
	Body *Body
	// Created is set if this node has just made the topic, which its owner will find there.
	Created bool
}

// PassedOn reports whether a request says that it comes by way of another node. A web page cannot say so.
func PassedOn(r *http.Request) bool {
	return slices.ContainsFunc(r.Header["Via"], func(hops string) bool { return strings.HasSuffix(hops, via) })
}

// fromHTTP10 reports whether the answer will reach its client over HTTP/1.0.
func fromHTTP10(r *http.Request) bool {
	return !r.ProtoAtLeast(1, 1) || slices.Contains(r.Header["Via"], viaHTTP10)
}

// Serve answers with local if this node owns the partition, and otherwise has the owner answer.
// Local may find that the partition has just gone, as long as it has written nothing.
func (p Partition) Serve(w http.ResponseWriter, r Request, local func() error) error {
	if PassedOn(r.Request) {
		if err := local(); !errors.Is(err, core.ErrNotOwner) {
			return err
		}
		return errMisdirected
	}
	return p.atOwner(r.Context(), local, func(ctx context.Context, owner cluster.Owner) error {
		target, err := p.urlAt(owner, r.Dialect, r.URL)
		switch {
		case err != nil:
			return err
		case p.service.config.Redirect && !r.Created && !strings.HasPrefix(target.Path, RelayPrefix+"/"): // only nodes may use that path
			w.Header().Set("Location", target.String())
			w.WriteHeader(http.StatusTemporaryRedirect)
			return nil
		}
		return p.service.proxy(ctx, w, r, target)
	})
}

// atOwner calls local or remote, and again while the partition is found to have moved.
func (p Partition) atOwner(ctx context.Context, local func() error, remote func(context.Context, cluster.Owner) error) (err error) {
	members := p.service.config.Broker.Cluster()
	if members.Alone() {
		return local()
	}
	var former *cluster.Owner
	for range maxHops {
		owner, found := p.handle.AwaitOwner(ctx, former)
		if !found {
			break
		}
		if owner.Local {
			if err = local(); !errors.Is(err, core.ErrNotOwner) {
				return err
			}
		} else if err = whileServing(ctx, members, owner, remote); !errors.Is(err, errMisdirected) {
			return err
		}
		former = &owner
	}
	return fmt.Errorf("%w: the partition is between owners", core.ErrUnavailable)
}

func whileServing(ctx context.Context, members *cluster.Membership, owner cluster.Owner, call func(context.Context, cluster.Owner) error) error {
	ctx, stop := members.WhileServing(ctx, owner.Node)
	defer stop() // a proxy panics when its client hangs up
	return call(ctx, owner)
}

// urlAt names the partition, as the owner might choose another.
func (p Partition) urlAt(owner cluster.Owner, dialect Dialect, asked *url.URL) (*url.URL, error) {
	target, err := url.Parse(dialect(owner.Addresses))
	if err != nil || target.Host == "" {
		return nil, fmt.Errorf("%w: node %d does, and does not speak this protocol", core.ErrNotOwner, owner.ID)
	}
	if asked.RawPath != "" {
		target.RawPath = target.Path + asked.RawPath
	}
	target.Path, target.RawQuery = target.Path+asked.Path, asked.RawQuery
	named := slices.ContainsFunc(slices.Collect(maps.Keys(asked.Query())), func(name string) bool { return strings.EqualFold(name, "partition") })
	if !named && p.topic.Partitions > 1 {
		target.RawQuery = strings.TrimPrefix(asked.RawQuery+"&partition="+strconv.Itoa(int(p.Index)), "&")
	}
	return target, nil
}

func (s *Service) proxy(ctx context.Context, w http.ResponseWriter, r Request, target *url.URL) (failure error) {
	if r.Method == http.MethodGet { // it may be a live read
		var cancel context.CancelFunc
		ctx, cancel = s.waitingFor(ctx, math.MaxInt64)
		defer cancel()
	}
	out := r.WithContext(ctx)
	if out.Body, out.ContentLength, out.TransferEncoding = http.NoBody, 0, nil; r.Body != nil {
		out.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(r.Body.Data)), nil }
		out.Body, _ = out.GetBody()
		out.ContentLength = int64(len(r.Body.Data))
	}
	(&httputil.ReverseProxy{
		Transport: s.peers, ErrorLog: s.quiet,
		Rewrite: func(p *httputil.ProxyRequest) {
			p.Out.URL = target
			if fromHTTP10(r.Request) {
				p.Out.Header.Add("Via", viaHTTP10)
			}
			p.Out.Header.Add("Via", via)
			// With either of the last two, the transport would send an append twice.
			for _, name := range []string{"Expect", "Idempotency-Key", "X-Idempotency-Key"} {
				p.Out.Header.Del(name)
			}
		},
		ModifyResponse: func(answer *http.Response) error {
			if answer.StatusCode == http.StatusMisdirectedRequest {
				return errMisdirected
			}
			if r.Created && answer.StatusCode == http.StatusOK {
				answer.StatusCode = http.StatusCreated
			}
			maps.DeleteFunc(w.Header(), func(name string, _ []string) bool { return answer.Header[name] != nil })
			return nil
		},
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, err error) { failure = peerError(r.Method, err) },
	}).ServeHTTP(relay{w}, out)
	return failure
}

// peerError says "not written" only of a request that cannot have reached the owner.
func peerError(method string, err error) error {
	network, ok := errors.AsType[*net.OpError](err)
	switch {
	case errors.Is(err, errMisdirected):
		return err
	case ok && network.Op == "dial", method == http.MethodGet, method == http.MethodHead:
		return fmt.Errorf("%w: the partition's owner does not answer: %s", core.ErrUnavailable, err.Error())
	}
	return fmt.Errorf("%w: the partition's owner has not answered: %s", core.ErrUnknownOutcome, err.Error())
}

// relay holds a client to the pace, and gives it each piece as that comes.
type relay struct{ http.ResponseWriter }

func (r relay) Write(data []byte) (int, error) {
	control := http.NewResponseController(r.ResponseWriter)
	n, err := PacedWriter(r.ResponseWriter).Write(data)
	return n, errors.Join(err, control.Flush(), control.SetWriteDeadline(time.Time{}))
}
