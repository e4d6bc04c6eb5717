package streams

import (
	"bufio"
	"errors"
	"io"
	"iter"
	"sync"

	"github.com/pico/pico/internal/spool"
)

// sendBufferBytes is what a response has of its own while it waits for its client.
const sendBufferBytes = 64 << 10

var sendBuffers = sync.Pool{New: func() any { return new([sendBufferBytes]byte) }}

// deliver sends what write makes of a page, and releases the page. If the client turns out
// slow, the rest of the bytes move to a spool, and the page stays only if no spool can hold them.
func (s *Service) deliver(w io.Writer, page *Page, write func(*bufio.Writer, *Page) error) error {
	defer page.Release()
	rest := &unsent{spooled: s.spools.New()}
	defer rest.spooled.Close()
	var stop func()
	rest.next, stop = iter.Pull(func(yield func([]byte) bool) {
		rest.err = Buffered(yielder(yield), func(out *bufio.Writer) error { return write(out, page) })
		page.Release()
	})
	defer stop()

	client, buffer := patience{setAside: rest.setAside}, sendBuffers.Get().(*[sendBufferBytes]byte)
	for {
		n, ended := fillBuffer(rest, buffer[:])
		var err error
		switch {
		case ended == nil:
			_, err = client.wait(w.Write, buffer[:n])
		case errors.Is(ended, io.EOF) && rest.err == nil:
			if _, err = w.Write(buffer[:n]); err == nil {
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
	// The bytes are in spooled, then in piece, and then come from next.
	spooled *spool.Spool
	piece   []byte
	next    func() ([]byte, bool)
	// err is how the encoding has ended.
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

// advance reports whether there is a piece.
func (u *unsent) advance() (more bool) {
	if more = len(u.piece) > 0; !more {
		u.piece, more = u.next()
	}
	return more
}

// setAside encodes the rest into the spool, as far as that has room.
func (u *unsent) setAside() {
	for u.advance() {
		n, err := u.spooled.Write(u.piece)
		if u.piece = u.piece[n:]; err != nil {
			return
		}
	}
}

// yielder makes a sequence of what is written to it.
type yielder func([]byte) bool

func (yield yielder) Write(data []byte) (int, error) {
	if !yield(data) {
		return 0, io.ErrClosedPipe
	}
	return len(data), nil
}

// fillBuffer is [io.ReadFull], but returns r's own error, so that an end can be told from a break.
func fillBuffer(r io.Reader, buffer []byte) (filled int, err error) {
	for filled < len(buffer) && err == nil {
		var n int
		n, err = r.Read(buffer[filled:])
		filled += n
	}
	return filled, err
}
