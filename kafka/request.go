package kafka

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"time"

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
	size          int // of the whole frame
}

// admitNext reads a request, and runs its handler's first phase.
func (c *conn) admitNext() (*call, error) {
	if c.login.bare {
		return c.admitBareToken()
	}
	start, err := c.frames.peek(c.listening)
	if err != nil {
		return nil, err
	}
	r, err := c.routeOf(start)
	if err != nil {
		return nil, err
	}
	if err := c.checkLogin(r, start); err != nil {
		return nil, err
	}
	if err := c.awaitTurn(r.key); err != nil {
		return nil, err
	}
	f, next := frame{budget: c.otherFrames}, &call{began: time.Now(), account: &c.otherMemory}
	if r.key == kmsg.Produce {
		f.budget, next.account = c.produceFrames, &c.produceMemory
	}
	defer f.release()
	data, err := c.frames.read(c.listening, &f, start.size)
	if err != nil {
		return nil, err
	}
	defer func() {
		if next.reply == nil { // after an error or a panic
			next.account.settle(&next.weight)
		}
	}()
	if err := c.admit(next, r, data); err != nil {
		return nil, cmp.Or(c.listening.Err(), fmt.Errorf("%w: %s v%d: %w", errBadRequest, r.key.Name(), start.version, err))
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

// admit fills in next. It keeps no reference to data.
func (c *conn) admit(next *call, r *route, data []byte) error {
	in := scanner{rest: data}
	next.header = header{key: kmsg.Key(in.int16()), version: in.int16(), correlationID: in.int32(), size: len(data)}
	if !r.serves(next.version) {
		next.version = 0 // the only one that a client from the future is sure to read
		next.reply = c.unsupportedAPIVersions
		return nil
	}
	req := r.key.Request()
	req.SetVersion(next.version)
	clientID := in.string() // never in the compact form
	in.flexible = req.IsFlexible()
	in.skipTags()
	if in.err != nil {
		return in.err
	}

	body := in.rest
	weight, err := r.weigh(body, next.version)
	if err != nil {
		return err
	}
	if !c.login.done {
		weight = 0 // it is small, and the connection's only one
	}
	if err := next.account.add(c.listening, &next.weight, len(clientID)+weight); err != nil {
		return err
	}
	if r.key != kmsg.Produce {
		body = bytes.Clone(body) // a request's byte fields point into it, and outlive the frame
	}
	if err := req.ReadFrom(body); err != nil {
		return err
	}
	next.clientID, next.parked = string(clientID), r.parked
	c.admitting = next.header
	next.reply = allowTimeFor(weight/entryBytes, r.admit(c, c.open, req))
	return nil
}
