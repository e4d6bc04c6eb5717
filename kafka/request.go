package kafka

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// errBadRequest is a request that Kafka, too, answers by closing the connection.
var errBadRequest = errors.New("bad request")

// header is what precedes a request's body.
type header struct {
	key           kmsg.Key
	version       int16
	correlationID int32
	clientID      string
}

// admitNext reads a request, and runs its handler's first phase.
func (c *conn) admitNext() (*call, error) {
	start, err := c.frames.peek(c.listening)
	if err != nil {
		return nil, err
	}
	r, err := c.routeOf(start)
	if err != nil {
		return nil, err
	}
	budget := c.otherFrames
	if r.key == kmsg.Produce {
		budget = c.produceFrames
		if err := c.awaitBarrier(); err != nil {
			return nil, err
		}
	}
	f := frame{budget: budget}
	defer f.release()
	data, err := c.frames.read(c.listening, &f, start.size)
	if err != nil {
		return nil, err
	}
	next, err := c.admit(r, data)
	if err != nil {
		return nil, fmt.Errorf("%w: %s v%d: %w", errBadRequest, r.key.Name(), start.version, err)
	}
	if r.key != kmsg.Produce && !r.parked {
		next.done = make(chan struct{})
		c.barrier = next.done
	}
	return next, nil
}

// routeOf refuses what it can from a frame's first bytes alone.
func (c *conn) routeOf(start frameStart) (*route, error) {
	r := c.route(start.key)
	switch {
	case r == nil:
		return nil, fmt.Errorf("%w: API %d (%s) is not supported", errBadRequest, start.key, start.key.Name())
	case !r.serves(start.version) && r.key != kmsg.ApiVersions:
		return nil, fmt.Errorf("%w: %s v%d is not supported, only v%d to v%d",
			errBadRequest, r.key.Name(), start.version, r.minVersion, r.maxVersion)
	case start.size > r.maxBytes:
		return nil, fmt.Errorf("%w: %s has %d bytes, and the limit is %d", errBadRequest, r.key.Name(), start.size, r.maxBytes)
	}
	return r, nil
}

func (c *conn) awaitBarrier() error {
	if c.barrier == nil {
		return nil
	}
	select {
	case <-c.barrier:
		c.barrier = nil
		return nil
	case <-c.listening.Done():
		return c.listening.Err()
	}
}

// admit keeps no reference to data.
func (c *conn) admit(r *route, data []byte) (*call, error) {
	in := scanner{rest: data}
	h := header{key: kmsg.Key(in.int16()), version: in.int16(), correlationID: in.int32()}
	if !r.serves(h.version) {
		h.version = 0 // the only one that a client from the future is sure to read
		return &call{header: h, reply: c.unsupportedAPIVersions, entries: 1}, nil
	}
	req := r.key.Request()
	req.SetVersion(h.version)
	h.clientID = string(in.string()) // never in the compact form
	in.flexible = req.IsFlexible()
	in.skipTags()
	if in.err != nil {
		return nil, in.err
	}

	body := in.rest
	entries, err := r.count(body, h.version)
	if err != nil {
		return nil, err
	}
	if r.key != kmsg.Produce {
		body = bytes.Clone(body) // a request's byte fields point into it, and outlive the frame
	}
	if err := req.ReadFrom(body); err != nil {
		return nil, err
	}
	return &call{header: h, reply: r.admit(c, c.open, req), parked: r.parked, entries: int64(min(entries, pipelineEntries))}, nil
}
