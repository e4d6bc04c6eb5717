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

	"github.com/pico/pico/internal/spool"
)

// A request holds a spool for as long as its client takes, so a client must move
// each paceBytes within a timeout. A reader gets longer: it may work as it reads.
const (
	paceBytes      = 256 << 10
	SendTimeout    = 10 * time.Second
	ReceiveTimeout = 30 * time.Second
)

// firstBufferBytes is the most that a body costs before any of it has arrived.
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

// fill takes from the budget once all of the body has arrived, or sooner if no spool can hold it.
func (s *Service) fill(body *Body, sender *pacedBody, r *http.Request) error {
	// One byte more than can be right, to have room to see the end.
	most := s.config.MaxRequestBytes + 1
	if r.ContentLength >= 0 {
		most = r.ContentLength + 1
	}
	arrived := s.spools.New()
	defer arrived.Close()
	source, largestBuffer := io.MultiReader(arrived, sender), most
	switch err := arrived.Fill(sender, most); {
	case arrived.Size() == most:
		return s.bodyTooLarge()
	case err == nil:
		source, largestBuffer = arrived, arrived.Size()+1
	case !errors.Is(err, spool.ErrFull):
		return bodyError(err, arrived.Size())
	}
	for {
		if len(body.Data) == cap(body.Data) {
			size := min(max(4*int64(len(body.Data))+1, arrived.Size()+1, firstBufferBytes), largestBuffer)
			sender.pause() // a wait for memory is not the client's fault
			if err := body.claim.resize(r.Context(), size); err != nil {
				return err
			}
			body.Data = append(make([]byte, 0, size), body.Data...)
		}
		n, err := source.Read(body.Data[len(body.Data):cap(body.Data)])
		body.Data = body.Data[:len(body.Data)+n]
		switch {
		case int64(len(body.Data)) == most:
			return s.bodyTooLarge()
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return bodyError(err, int64(len(body.Data)))
		}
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
