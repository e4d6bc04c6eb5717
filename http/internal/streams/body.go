package streams

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"time"
)

// A request holds a spool for as long as its client takes, so a client must move
// each paceBytes within a timeout. A reader gets longer: it may work as it reads.
const (
	paceBytes      = 256 << 10
	SendTimeout    = 10 * time.Second
	ReceiveTimeout = 30 * time.Second
)

// firstBufferBytes is what a request has of its own, outside the budget, while it waits for its client.
const firstBufferBytes = 32 << 10

// Body is a request's body in memory.
type Body struct {
	// Data is never nil, since nil would be stored as a tombstone.
	Data  []byte
	claim claim
}

// Release gives the body's memory back to the budget.
func (b *Body) Release() { b.claim.release() }

// Reserve adds to what the body is charged, for work on it that takes memory.
func (b *Body) Reserve(ctx context.Context, bytes int64) error {
	return b.claim.resize(ctx, b.claim.held+bytes)
}

// ReadBody reads all of r's body. The caller releases it, unless there is an error.
func (s *Service) ReadBody(w http.ResponseWriter, r *http.Request) (*Body, error) {
	if r.ContentLength > s.config.MaxRequestBytes {
		return nil, s.bodyTooLarge()
	}
	if encoding := r.Header.Get("Content-Encoding"); encoding != "" && !strings.EqualFold(encoding, "identity") {
		return nil, BadRequest("a body with Content-Encoding %.100q is not supported", encoding)
	}
	body := &Body{claim: claim{budget: s.appends}}
	sender := &pacedBody{body: r.Body, control: http.NewResponseController(w)}
	// The server's own deadline does for a small body, and moving one is not cheap.
	sender.unpaced = r.ContentLength >= 0 && r.ContentLength < firstBufferBytes
	if err := s.fill(body, sender, r); err != nil {
		body.Release()
		// The server must not wait for the rest.
		sender.unpaced = false
		sender.setDeadline(time.Now())
		if r.ProtoMajor == 1 {
			w.Header().Set("Connection", "close")
		}
		return nil, err
	}
	sender.pause()
	return body, nil
}

func (s *Service) fill(body *Body, sender *pacedBody, r *http.Request) error {
	// One byte more than can be right, to have room to see the end.
	most := s.config.MaxRequestBytes + 1
	if r.ContentLength >= 0 {
		most = r.ContentLength + 1
	}
	buffer := make([]byte, min(most, firstBufferBytes))
	n, err := fillBuffer(sender, buffer)
	if errors.Is(err, io.EOF) && int64(n) < most {
		sender.pause()
		body.Data = buffer[:n]
		return body.claim.resize(r.Context(), int64(len(buffer)))
	}
	gathered := &arrival{body: body, sender: sender, most: most, spools: s.spools}
	defer gathered.closeSpool()
	client := patience{setAside: gathered.setAside}
	for arrived := int64(n); ; arrived += int64(n) {
		switch {
		case arrived >= most:
			return s.bodyTooLarge()
		case err != nil && !errors.Is(err, io.EOF):
			return bodyError(err, arrived)
		}
		if err := gathered.add(r.Context(), buffer[:n]); err != nil {
			return err
		}
		if err != nil {
			return gathered.takeBack(r.Context())
		}
		n, err = client.wait(sender.Read, buffer)
	}
}

func bodyError(err error, arrivedBytes int64) error {
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return fmt.Errorf("%w: each %d KiB must arrive within %s; nothing was stored", errTooSlow, paceBytes>>10, SendTimeout)
	}
	return fmt.Errorf("%w: the body broke off after %d bytes (%w); nothing was stored", ErrBadRequest, arrivedBytes, err)
}

func (s *Service) bodyTooLarge() error {
	return fmt.Errorf("%w: a body may have %d bytes; send less at a time, or %s", errTooLarge, s.config.MaxRequestBytes,
		cmp.Or(s.config.WayToSendMore, "raise --max-request-size"))
}

// pacedBody holds a sender to the pace.
type pacedBody struct {
	body    io.Reader
	control *http.ResponseController
	due     int // bytes that must arrive before the deadline moves
	unpaced bool
}

func (p *pacedBody) Read(into []byte) (int, error) {
	if p.due <= 0 {
		p.due = paceBytes
		p.setDeadline(time.Now().Add(SendTimeout))
	}
	n, err := p.body.Read(into)
	p.due -= n
	return n, err
}

// pause lifts the deadline until the next Read.
func (p *pacedBody) pause() {
	p.due = 0
	p.setDeadline(time.Time{})
}

func (p *pacedBody) setDeadline(deadline time.Time) {
	if !p.unpaced {
		_ = p.control.SetReadDeadline(deadline) // it fails only on a connection that is closed
	}
}

// PacedWriter writes to w, and fails if the client does not keep the pace.
func PacedWriter(w http.ResponseWriter) io.Writer { return pacedWriter{w} }

type pacedWriter struct{ w http.ResponseWriter }

func (p pacedWriter) Write(data []byte) (written int, err error) {
	for written < len(data) && err == nil {
		_ = http.NewResponseController(p.w).SetWriteDeadline(time.Now().Add(ReceiveTimeout)) // or else Write fails too
		var n int
		n, err = p.w.Write(data[written:min(written+paceBytes, len(data))])
		written += n
	}
	return written, err
}
