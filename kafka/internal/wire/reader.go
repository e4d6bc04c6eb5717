package wire

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/pico/pico/internal/retry"
)

// ErrBadRequest is for a request that Kafka also answers by closing the connection.
var ErrBadRequest = errors.New("bad request")

// reader is the goroutine that reads a connection's requests and runs their first phases.
type reader struct {
	client   *Client
	pipeline *pipeline
	login    Login
	frames   frameReader
	scanner  Scanner
	// barrier is closed once the reply of the latest ordinary request has run. An overlapping request waits for that.
	barrier chan struct{}
}

func (r *reader) run() {
	c := r.client
	defer close(r.pipeline.calls)
	defer c.stopListening()
	defer c.containPanic()
	certificate, err := r.handshake()
	if err != nil {
		if !errors.Is(err, io.EOF) && c.listening.Err() == nil {
			c.logClosing(fmt.Errorf("this port takes TLS, and the handshake failed: %w", err))
		}
		return
	}
	r.login.Connected(certificate)
	for c.listening.Err() == nil {
		next, err := r.next(c.listening)
		if err != nil {
			if errors.Is(err, ErrBadRequest) {
				c.logClosing(err)
			}
			return
		}
		r.pipeline.bytes.Add(int64(next.request.bytes))
		r.pipeline.calls <- next
	}
}

// handshake completes TLS, if the listener has it, and returns the client's verified certificate or nil.
func (r *reader) handshake() (*x509.Certificate, error) {
	secure, ok := r.client.socket.(*tls.Conn)
	if !ok {
		return nil, nil
	}
	err := secure.HandshakeContext(r.client.listening)
	if chains := secure.ConnectionState().VerifiedChains; err == nil && len(chains) > 0 {
		return chains[0][0], nil
	}
	return nil, err
}

// next reads a request, and runs its first phase.
func (r *reader) next(ctx context.Context) (*Call, error) {
	if r.login.ExpectsToken() {
		return r.nextToken(ctx)
	}
	start, err := r.frames.peek(ctx)
	if err != nil {
		return nil, err
	}
	route, err := r.routeOf(start)
	if err != nil {
		return nil, err
	}
	if err := r.awaitTurn(ctx, route.overlaps); err != nil {
		return nil, err
	}
	call := &Call{Client: r.client, Key: route.Key, Size: start.size, route: route, pipeline: r.pipeline, began: time.Now()}
	call.request.account, call.response.account = &r.pipeline.other, &r.pipeline.responses
	f := frame{budget: r.client.server.Memory.OtherFrames}
	if route.overlaps {
		f.budget, call.request.account = r.client.server.Memory.OverlappingFrames, &r.pipeline.overlapping
	}
	defer f.release()
	data, err := r.frames.read(ctx, &f, start.size)
	if err != nil {
		return nil, err
	}
	defer func() {
		if call.reply == nil { // after an error or a panic
			call.request.release()
		}
	}()
	if err := r.dispatch(ctx, call, data); err != nil {
		return nil, cmp.Or(ctx.Err(), fmt.Errorf("%w: %s v%d: %w", ErrBadRequest, route.Key.Name(), start.version, err))
	}
	if !route.overlaps && !route.parked {
		call.replied = make(chan struct{})
		r.barrier = call.replied
	}
	return call, nil
}

// routeOf finds a request's route, and rejects what it can from the frame's first bytes alone.
func (r *reader) routeOf(start frameStart) (*Route, error) {
	route, name := r.client.server.Route(start.key), start.key.Name
	switch {
	case route == nil:
		return nil, fmt.Errorf("%w: API %d (%s) is not supported", ErrBadRequest, start.key, name())
	case !route.serves(start.version) && route.otherVersions == nil:
		return nil, fmt.Errorf("%w: %s v%d is not supported, only v%d to v%d",
			ErrBadRequest, name(), start.version, route.MinVersion, route.MaxVersion)
	case start.size > route.MaxBytes:
		return nil, fmt.Errorf("%w: %s has %d bytes, and the limit is %d", ErrBadRequest, name(), start.size, route.MaxBytes)
	}
	return route, r.login.Check(route, start.size)
}

// awaitTurn counts a request that has begun to arrive, and waits until it may be read.
func (r *reader) awaitTurn(ctx context.Context, overlaps bool) error {
	p := r.pipeline
	p.requests.Add(1)
	if until := r.client.mutedUntil.Swap(0); until != 0 {
		_ = retry.Sleep(ctx, time.Until(time.Unix(0, until))) // the next wait or read notices that ctx has ended
	}
	limit := int64(pipelineRequests)
	if _, loggedIn := r.login.Principal(); !loggedIn {
		limit = 1
	}
	for p.requests.Load() > limit || p.bytes.Load() >= pipelineBytes || overlaps && r.barrier != nil {
		select {
		case <-p.answered:
		case <-r.barrier:
			r.barrier = nil
		case p.readerBlocked <- struct{}{}:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// dispatch decodes a frame, once there is memory for the result, and runs the first phase. It keeps no reference to data.
func (r *reader) dispatch(ctx context.Context, call *Call, data []byte) error {
	route, in := call.route, Scanner{rest: data[2:]} // after the API key
	call.version, call.correlationID = in.int16(), in.int32()
	if !route.serves(call.version) {
		call.version, call.reply = 0, Answered(route.otherVersions())
		return nil
	}
	req := route.Key.Request()
	req.SetVersion(call.version)
	clientID := in.string() // never in the compact form
	in.flexible = req.IsFlexible()
	in.skipTags()
	if in.err != nil {
		return in.err
	}
	body := in.rest
	weight, err := r.scanner.Weigh(route.Layout, req, body)
	if err != nil {
		return err
	}
	who, loggedIn := r.login.Principal()
	if !loggedIn {
		weight = 0 // the request is small, and is the connection's only one
	}
	if err := call.request.add(ctx, len(clientID)+weight); err != nil {
		return err
	}
	if !route.overlaps {
		body = bytes.Clone(body) // the request's byte fields point into body, and outlive the frame
	}
	if err := req.ReadFrom(body); err != nil {
		return err
	}
	call.Principal, call.ClientID, call.MoreFollow = who, string(clientID), r.frames.nextIs(route.Key)
	call.Timeout = StoreTimeout + min(time.Duration(weight/elementBytes/1000)*extraTimePerThousand, maxExtraTime)
	call.reply = route.Admit(r.client.open, call, req)
	return nil
}

// nextToken passes a SASL message that has no header to the login. A failure closes the connection with no answer.
func (r *reader) nextToken(ctx context.Context) (*Call, error) {
	size, err := r.frames.peekSize(ctx)
	if err != nil {
		return nil, err
	}
	if size > MaxLoginBytes {
		return nil, fmt.Errorf("%w: a SASL message can have %d bytes", ErrBadRequest, MaxLoginBytes)
	}
	if err := r.awaitTurn(ctx, false); err != nil {
		return nil, err
	}
	f := frame{budget: r.client.server.Memory.OtherFrames}
	defer f.release()
	token, err := r.frames.read(ctx, &f, size)
	if err == nil {
		token, err = r.login.Step(token)
	}
	return &Call{token: token}, err
}
