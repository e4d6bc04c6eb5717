package web

import (
	"bufio"
	"cmp"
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

// WriterFunc is a function that serves as an [io.Writer].
type WriterFunc func([]byte) (int, error)

func (write WriterFunc) Write(data []byte) (int, error) { return write(data) }

// PacedWriter writes to w, and fails if the client receives below the minimum pace.
func PacedWriter(w http.ResponseWriter) WriterFunc {
	return func(data []byte) (written int, err error) {
		for written < len(data) && err == nil {
			_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(ReceiveTimeout)) // if this fails, so does Write
			var n int
			n, err = w.Write(data[written:min(written+paceBytes, len(data))])
			written += n
		}
		return written, err
	}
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
		pieces := WriterFunc(func(piece []byte) (int, error) {
			if !yield(piece) {
				return 0, io.ErrClosedPipe
			}
			return len(piece), nil
		})
		rest.err = Buffered(pieces, func(out *bufio.Writer) error { return write(out, page) })
		page.Release()
	})
	defer stop()

	client, buffer := slowDetector{spill: rest.spill}, sendBuffers.Get().(*[sendBufferBytes]byte)
	for {
		n, err := fillBuffer(rest, buffer[:])
		if errors.Is(err, io.EOF) && rest.err == nil {
			_, err = w.Write(buffer[:n])
			if err == nil { // an HTTP/2 stream that has failed may still be reading the buffer
				sendBuffers.Put(buffer)
			}
			return err
		}
		if err == nil {
			_, err = client.wait(w.Write, buffer[:n])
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
		return 0, cmp.Or(u.err, io.EOF)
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

// fillBuffer is [io.ReadFull], but returns r's own error, so that a clean EOF can be told from a broken connection.
func fillBuffer(r io.Reader, buffer []byte) (filled int, err error) {
	for filled < len(buffer) && err == nil {
		var n int
		n, err = r.Read(buffer[filled:])
		filled += n
	}
	return filled, err
}
