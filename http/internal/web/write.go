package web

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"iter"
	"net/http"
	"sync"
	"time"

	"github.com/pico/pico/internal/spool"
)

const writeBufferBytes = 32 << 10

var writeBuffers = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, writeBufferBytes) }}

// Buffered calls write with a pooled buffer, so that a request holds no buffer while it waits for records.
func Buffered(w io.Writer, write func(*bufio.Writer) error) error {
	out := writeBuffers.Get().(*bufio.Writer)
	out.Reset(w)
	err := write(out)
	if err == nil {
		err = out.Flush()
	}
	if err == nil { // an HTTP/2 stream that has failed may still be reading the buffer
		out.Reset(nil)
		writeBuffers.Put(out)
	}
	return err
}

// Put writes text. An error stays in the writer until it is flushed.
func Put(w *bufio.Writer, text string) { _, _ = w.WriteString(text) }

// PacedWriter writes to w, and fails if the client receives below the minimum pace.
func PacedWriter(w http.ResponseWriter) io.Writer { return pacedWriter{w} }

type pacedWriter struct{ w http.ResponseWriter }

func (p pacedWriter) Write(data []byte) (written int, err error) {
	for written < len(data) && err == nil {
		_ = http.NewResponseController(p.w).SetWriteDeadline(time.Now().Add(ReceiveTimeout)) // if this fails, so does Write
		var n int
		n, err = p.w.Write(data[written:min(written+paceBytes, len(data))])
		written += n
	}
	return written, err
}

// sendBufferBytes is the buffer that a response holds outside the budget while it waits for its client.
const sendBufferBytes = 64 << 10

var sendBuffers = sync.Pool{New: func() any { return new([sendBufferBytes]byte) }}

// Deliver encodes a page with write, sends it, and releases the page. If the client proves slow, the rest is encoded
// into a spool, so the page's memory is released early unless the spool runs out of room.
func Deliver[Page interface{ Release() }](w io.Writer, spools *spool.Space, page Page, write func(*bufio.Writer, Page) error) error {
	defer page.Release()
	rest := &unsent{spooled: spools.New()}
	defer rest.spooled.Close()
	var stop func()
	rest.next, stop = iter.Pull(func(yield func([]byte) bool) {
		rest.err = Buffered(yielder(yield), func(out *bufio.Writer) error { return write(out, page) })
		page.Release()
	})
	defer stop()

	client, buffer := slowDetector{spill: rest.spill}, sendBuffers.Get().(*[sendBufferBytes]byte)
	for {
		n, ended := fillBuffer(rest, buffer[:])
		var err error
		switch {
		case ended == nil:
			_, err = client.wait(w.Write, buffer[:n])
		case errors.Is(ended, io.EOF) && rest.err == nil:
			_, err = w.Write(buffer[:n])
			if err == nil {
				sendBuffers.Put(buffer) // an HTTP/2 stream that has failed may still be reading it
				return nil
			}
		default:
			err = ended
		}
		if err != nil {
			return err
		}
	}
}

// unsent is the rest of a page's bytes, which are encoded as they are read.
type unsent struct {
	// The bytes come first from spooled, then from piece, and then from next.
	spooled *spool.Spool
	piece   []byte
	next    func() ([]byte, bool)
	// err is the error that ended the encoding, if any.
	err error
}

func (u *unsent) Read(into []byte) (int, error) {
	if n, err := u.spooled.Read(into); !errors.Is(err, io.EOF) {
		return n, err
	}
	if !u.advance() {
		if u.err != nil {
			return 0, u.err
		}
		return 0, io.EOF
	}
	n := copy(into, u.piece)
	u.piece = u.piece[n:]
	return n, nil
}

// advance fetches the next piece if the current one is used up, and reports whether there is a piece.
func (u *unsent) advance() (more bool) {
	if len(u.piece) > 0 {
		return true
	}
	u.piece, more = u.next()
	return more
}

// spill encodes the rest into the spool, as far as that has room.
func (u *unsent) spill() {
	for u.advance() {
		n, err := u.spooled.Write(u.piece)
		u.piece = u.piece[n:]
		if err != nil {
			return
		}
	}
}

// yielder is a writer that yields each write to an iterator's consumer.
type yielder func([]byte) bool

func (yield yielder) Write(data []byte) (int, error) {
	if !yield(data) {
		return 0, io.ErrClosedPipe
	}
	return len(data), nil
}

// fillBuffer is [io.ReadFull], but returns r's own error, so that a clean EOF can be told from a broken connection.
func fillBuffer(r io.Reader, buffer []byte) (filled int, err error) {
	for filled < len(buffer) && err == nil {
		var n int
		n, err = r.Read(buffer[filled:])
		filled += n
	}
	return filled, err
}

// SlowTime is how long the node waits in total for a client to send one body, or receive one page, before it treats
// the client as slow.
const SlowTime = 500 * time.Millisecond

// slowDetector notices a slow client. An HTTP read or write cannot be resumed after its deadline, so instead a timer
// calls spill while the read or write is still blocked.
type slowDetector struct {
	// spill runs at most once, and only during a call of wait. It must not touch what that call is using.
	spill func()

	waited time.Duration
	slow   bool
	timer  *time.Timer
	done   chan struct{} // closed once spill has returned
}

// wait makes a read or write call, and counts the time that it blocks.
func (p *slowDetector) wait(call func([]byte) (int, error), data []byte) (int, error) {
	if p.slow {
		return call(data)
	}
	if p.timer == nil {
		p.done = make(chan struct{})
		p.timer = time.AfterFunc(SlowTime, func() {
			defer close(p.done)
			p.spill()
		})
	} else {
		p.timer.Reset(SlowTime - p.waited)
	}
	began := time.Now()
	n, err := call(data)
	p.waited += time.Since(began)
	p.slow = !p.timer.Stop()
	if p.slow {
		<-p.done
	}
	return n, err
}

// SetEventHeaders begins a response of server-sent events.
func SetEventHeaders(w http.ResponseWriter) {
	w.Header().Set("Content-Type", "text/event-stream")
	w.Header().Set("Cache-Control", "no-cache, no-store")
	w.Header().Set("X-Accel-Buffering", "no") // otherwise nginx buffers the events
}

// EventData writes text into the data of one event, after the first "data:". Each CR, LF or CRLF starts another data
// field, which a client reads as LF.
type EventData struct {
	Out             *bufio.Writer
	inLine, afterCR bool
}

func (d *EventData) Write(text []byte) (int, error) {
	for rest := text; len(rest) > 0; {
		end := bytes.IndexAny(rest, "\r\n")
		if end < 0 {
			end = len(rest)
		}
		if end > 0 {
			if !d.inLine && rest[0] == ' ' {
				Put(d.Out, " ") // a client drops the first space
			}
			if _, err := d.Out.Write(rest[:end]); err != nil {
				return 0, err
			}
			d.inLine, d.afterCR, rest = true, false, rest[end:]
			continue
		}
		if rest[0] == '\r' || !d.afterCR {
			Put(d.Out, "\ndata:")
		}
		d.inLine, d.afterCR, rest = false, rest[0] == '\r', rest[1:]
	}
	return len(text), nil
}

// Close does nothing. It lets EventData stand in for a base64 encoder.
func (*EventData) Close() error { return nil }

// Flush sends what has been written. It also lifts the write deadline, as waiting for data is not the client's fault.
func Flush(w http.ResponseWriter) error {
	control := http.NewResponseController(w)
	return errors.Join(control.Flush(), control.SetWriteDeadline(time.Time{}))
}

// LiveContext returns a context for the waits of a live read. It ends with ctx, with serving, or after limit.
func LiveContext(ctx, serving context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
	waiting, cancel := context.WithTimeout(ctx, limit)
	stop := context.AfterFunc(serving, cancel)
	return waiting, func() {
		stop()
		cancel()
	}
}
