package streams

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/pico/pico/broker/cluster"
	"github.com/pico/pico/engine/core"
)

// Native is the [Dialect] in which nodes ask each other about partitions, as any client could.
func Native(a cluster.Addresses) string { return nativeURL(a) }

// StatFor is [Partition.StatAnywhere] for a request that may be another node's.
func (p Partition) StatFor(r *http.Request) (info core.StreamInfo, err error) {
	if !PassedOn(r) {
		return p.StatAnywhere(r.Context())
	}
	if info, err = p.Stat(r.Context()); errors.Is(err, core.ErrNotOwner) {
		err = errMisdirected
	}
	return info, err
}

// StatAnywhere is [Partition.Stat] on whichever node owns it, but for Stable.
func (p Partition) StatAnywhere(ctx context.Context) (info core.StreamInfo, err error) {
	err = p.atOwner(ctx, func() (err error) {
		info, err = p.Stat(ctx)
		return err
	}, func(ctx context.Context, owner cluster.Owner) error {
		answer, err := p.ask(ctx, owner, http.MethodHead, http.Header{})
		info.Start, _ = strconv.ParseInt(answer.Get("Pico-Start-Seq"), 10, 64)
		info.End, _ = strconv.ParseInt(answer.Get("Pico-Next-Seq"), 10, 64)
		info.Closed = answer.Get("Pico-Closed") == "true"
		return err
	})
	return info, err
}

// CloseAnywhere closes the partition, on whichever node owns it.
func (p Partition) CloseAnywhere(ctx context.Context) error {
	return p.atOwner(ctx, func() error {
		_, err := p.submit(ctx, core.Append{Close: true}, time.Now().UnixMilli())
		return err
	}, func(ctx context.Context, owner cluster.Owner) error {
		_, err := p.ask(ctx, owner, http.MethodPost, http.Header{"Pico-Closed": {"true"}})
		return err
	})
}

func (p Partition) ask(ctx context.Context, owner cluster.Owner, method string, header http.Header) (http.Header, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	target, err := p.urlAt(owner, Native, &url.URL{Path: p.topic.Path})
	if err != nil {
		return nil, err
	}
	header.Set("Via", via)
	header["Authorization"] = callerOf(ctx).authorization
	answer, err := p.service.peers.RoundTrip((&http.Request{Method: method, URL: target, Header: header}).WithContext(ctx))
	if err != nil {
		return nil, peerError(method, err)
	}
	switch _ = answer.Body.Close(); answer.StatusCode {
	case http.StatusOK:
		return answer.Header, nil
	case http.StatusMisdirectedRequest:
		return nil, errMisdirected
	case http.StatusNotFound:
		return nil, core.ErrNotFound
	case http.StatusUnauthorized: // this node has accepted the token, so the two differ in their flags
		return nil, fmt.Errorf("%w: node %d owns the partition and does not know this token; restart it with the same --auth-bootstrap-token-file",
			core.ErrUnavailable, owner.ID)
	}
	return nil, peerError(method, fmt.Errorf("node %d says %s", owner.ID, answer.Status))
}
