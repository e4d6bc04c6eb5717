// Package piece describes bytes that lie partly in memory and partly in files, so that they can reach a socket without
// being copied. It is Pico's own, and imports no other part of Pico.
package piece

import (
	"errors"
	"fmt"
	"io"
)

// ErrUnreadable means that a piece's file has failed, or has become too short.
var ErrUnreadable = errors.New("a file cannot be read")

// A Piece is either Bytes, or Length bytes of a File from a Position on.
type Piece struct {
	Bytes    []byte
	File     io.ReaderAt
	Position int64
	Length   int
}

// Size is how many bytes the piece has.
func (p Piece) Size() int { return len(p.Bytes) + p.Length }

// A List is pieces, end to end. Reading a list consumes it.
type List []Piece

// Size is how many bytes the list has.
func (l List) Size() (bytes int) {
	for i := range l {
		bytes += l[i].Size()
	}
	return bytes
}

// InMemory is how many of the list's bytes are in memory.
func (l List) InMemory() (bytes int) {
	for i := range l {
		bytes += len(l[i].Bytes)
	}
	return bytes
}

// Skip consumes that many bytes, and lets go of the pieces that it passes.
func (l *List) Skip(bytes int) {
	for len(*l) > 0 && bytes >= (*l)[0].Size() {
		bytes -= (*l)[0].Size()
		(*l)[0], *l = Piece{}, (*l)[1:]
	}
	if len(*l) == 0 {
		return
	}
	if first := &(*l)[0]; first.File == nil {
		first.Bytes = first.Bytes[bytes:]
	} else {
		first.Position, first.Length = first.Position+int64(bytes), first.Length-bytes
	}
}

// Peek copies the list's first bytes, and does not consume them.
func (l List) Peek(into []byte) (copied int, _ error) {
	for _, p := range l {
		part := into[copied:][:min(len(into)-copied, p.Size())]
		if p.File == nil {
			copy(part, p.Bytes)
		} else if n, err := p.File.ReadAt(part, p.Position); n < len(part) {
			return copied, fmt.Errorf("%w: %v", ErrUnreadable, err) //nolint:errorlint // an io.EOF must not pass for the list's end
		}
		if copied += len(part); copied == len(into) {
			break
		}
	}
	return copied, nil
}

// Read implements [io.Reader].
func (l *List) Read(into []byte) (int, error) {
	if len(*l) == 0 {
		return 0, io.EOF
	}
	n, err := l.Peek(into)
	l.Skip(n)
	return n, err
}

// WriteTo implements [io.WriterTo]. It consumes only the bytes that w has taken.
func (l *List) WriteTo(w io.Writer) (written int64, err error) {
	var buffer []byte
	for err == nil && len(*l) > 0 {
		data := (*l)[0].Bytes
		if (*l)[0].File != nil {
			if buffer == nil {
				buffer = make([]byte, 64<<10)
			}
			n, err := l.Peek(buffer)
			if err != nil {
				return written, err
			}
			data = buffer[:n]
		}
		var n int
		n, err = w.Write(data)
		l.Skip(n)
		written += int64(n)
	}
	return written, err
}
