package web

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/internal/spool"
)

// A request holds its spool for as long as the client takes, so a client must transfer each paceBytes within a
// timeout. A receiving client gets longer, because it may process records as it reads them.
const (
	paceBytes      = 256 << 10
	SendTimeout    = 10 * time.Second
	ReceiveTimeout = 30 * time.Second
)

// firstBufferBytes is the buffer that a request holds outside the budget while it waits for its client.
const firstBufferBytes = 32 << 10

// Body is a request's body in memory.
type Body struct {
	// Data is never nil, since nil would be stored as a tombstone.
	Data []byte
	// The body's memory is the sum of the two claims. The second is from [Bodies.AwaitedMemory].
	claim, awaitedClaim Claim
	// sequenced is nil unless the request is an exactly-once producer's.
	sequenced *sequenced
}

// Release ends the request, and returns its memory to the budget.
func (b *Body) Release() {
	b.releaseMemory()
	if b.sequenced != nil {
		b.sequenced.remove()
	}
}

func (b *Body) releaseMemory() {
	b.claim.Release()
	if b.sequenced != nil {
		b.awaitedClaim.Release()
	}
}

// Reserve charges the body for additional memory that processing it will need.
func (b *Body) Reserve(ctx context.Context, bytes int64) error {
	return b.resize(ctx, b.claim.bytes+b.awaitedClaim.bytes+bytes)
}

func (b *Body) resize(ctx context.Context, bytes int64) error {
	if b.sequenced == nil {
		return b.claim.Resize(ctx, bytes)
	}
	if b.claim.tryResize(bytes) {
		b.awaitedClaim.Release()
		return nil
	}
	untilAwaited, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(b.sequenced.awaited, cancel)()
	err := b.claim.Resize(untilAwaited, bytes)
	switch {
	case err == nil:
		b.awaitedClaim.Release()
	case b.sequenced.awaited.Err() != nil:
		return b.awaitedClaim.Resize(ctx, bytes-b.claim.bytes)
	}
	return err
}

// Bodies reads request bodies, within a size limit and a memory budget.
type Bodies struct {
	MaxBytes int64
	// TooLargeHint tells the client of a body over MaxBytes what else it can do.
	TooLargeHint string
	Memory       Memory
	// AwaitedMemory is for the requests that [sequences] marks as awaited, when Memory is used up.
	AwaitedMemory Memory
	Spools        *spool.Space

	sequences sequences
}

// Read reads all of r's body. Unless there is an error, the caller must release it.
func (s *Bodies) Read(w http.ResponseWriter, r *http.Request) (*Body, error) {
	return s.ReadFromWriter(w, r, core.Writer{})
}

// ReadFromWriter is [Bodies.Read] for an append, which has a writer if it is exactly-once.
func (s *Bodies) ReadFromWriter(w http.ResponseWriter, r *http.Request, writer core.Writer) (*Body, error) {
	if r.ContentLength > s.MaxBytes {
		return nil, s.bodyTooLarge()
	}
	if encoding := r.Header.Get("Content-Encoding"); encoding != "" && !strings.EqualFold(encoding, "identity") {
		return nil, BadRequest("a body with Content-Encoding %.100q is not supported", encoding)
	}
	body := &Body{claim: s.Memory.Claim()}
	if writer.Name != "" {
		body.awaitedClaim, body.sequenced = s.AwaitedMemory.Claim(), s.sequences.add(r.URL.Path, r.URL.Query().Get("partition"), writer)
	}
	sender := &pacedBody{body: r.Body, control: http.NewResponseController(w)}
	// A small body relies on the server's own deadline, because moving a deadline is not cheap.
	sender.unpaced = r.ContentLength >= 0 && r.ContentLength < firstBufferBytes
	if err := s.fill(body, sender, r); err != nil {
		body.Release()
		// Keep the server from waiting for the rest of the body.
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

func (s *Bodies) fill(body *Body, sender *pacedBody, r *http.Request) error {
	// Allow one byte more than the body may have, so that a read can reach EOF.
	most := s.MaxBytes + 1
	if r.ContentLength >= 0 {
		most = r.ContentLength + 1
	}
	buffer := make([]byte, min(most, firstBufferBytes))
	n, err := fillBuffer(sender, buffer)
	if errors.Is(err, io.EOF) && int64(n) < most { // the whole body fits in the first buffer
		sender.pause()
		body.Data = buffer[:n]
		return body.resize(r.Context(), int64(len(buffer)))
	}
	gathered := &bodyBuffer{body: body, sender: sender, most: most, spools: s.Spools}
	defer gathered.closeSpool()
	client := slowDetector{spill: gathered.spill}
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
		if err != nil { // EOF
			return gathered.unspill(r.Context())
		}
		n, err = client.wait(sender.Read, buffer)
	}
}

func bodyError(err error, arrivedBytes int64) error {
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return fmt.Errorf("%w: each %d KiB must arrive within %s; nothing was stored", ErrTooSlow, paceBytes>>10, SendTimeout)
	}
	return fmt.Errorf("%w: the body was cut off after %d bytes (%w); nothing was stored", ErrBadRequest, arrivedBytes, err)
}

func (s *Bodies) bodyTooLarge() error {
	return fmt.Errorf("%w: a body may have %d bytes; send less at a time, or %s", ErrTooLarge, s.MaxBytes, s.TooLargeHint)
}

// pacedBody fails if the client sends below the minimum pace.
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

// bodyBuffer collects a body: in memory from the budget, or in a spool once the client has proved slow.
type bodyBuffer struct {
	body   *Body
	sender *pacedBody
	// most is one more than the largest size that the body may have.
	most   int64
	spools *spool.Space
	// spooled, if set, holds everything that has arrived.
	spooled *spool.Spool
}

func (b *bodyBuffer) add(ctx context.Context, data []byte) error {
	if b.spooled != nil {
		n, full := b.spooled.Write(data)
		if full == nil {
			return nil
		}
		if err := b.unspill(ctx); err != nil {
			return err
		}
		data = data[n:]
	}
	if needed := len(b.body.Data) + len(data); needed > cap(b.body.Data) {
		if err := b.grow(ctx, min(max(4*int64(cap(b.body.Data)), int64(needed)), b.most)); err != nil {
			return err
		}
	}
	b.body.Data = append(b.body.Data, data...)
	return nil
}

func (b *bodyBuffer) grow(ctx context.Context, size int64) error {
	b.sender.pause() // a wait for memory is not the client's fault
	if err := b.body.resize(ctx, size); err != nil {
		return err
	}
	b.body.Data = append(make([]byte, 0, size), b.body.Data...)
	return nil
}

// spill moves the body to a spool, if that has room.
func (b *bodyBuffer) spill() {
	b.spooled = b.spools.New()
	if _, full := b.spooled.Write(b.body.Data); full != nil {
		b.closeSpool()
		return
	}
	b.body.Data = nil
	b.body.releaseMemory()
}

// unspill moves the body from its spool back into memory.
func (b *bodyBuffer) unspill(ctx context.Context) error {
	if b.spooled == nil {
		return nil
	}
	defer b.closeSpool()
	size := b.spooled.Size()
	if err := b.grow(ctx, size); err != nil {
		return err
	}
	b.body.Data = b.body.Data[:size]
	_, err := io.ReadFull(b.spooled, b.body.Data)
	return err
}

func (b *bodyBuffer) closeSpool() {
	if b.spooled != nil {
		b.spooled.Close()
		b.spooled = nil
	}
}
