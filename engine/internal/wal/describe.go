package wal

import (
	"bytes"
	"fmt"
	"iter"

	"github.com/pico/pico/engine/internal/object"
)

// IsFrame reports whether a file begins as a segment or an entry does. A segment
// that has had no entry yet is empty.
func IsFrame(file []byte) bool {
	return len(file) == 0 || len(file) >= headerSize && bytes.HasPrefix(file, []byte(magic))
}

// Frames yields the entries of a file of any log, with their runs' positions. It
// must be one that [IsFrame] accepts. An error ends the sequence.
func Frames(file []byte) iter.Seq2[*Entry, error] {
	return func(yield func(*Entry, error) bool) {
		for position := int64(0); position < int64(len(file)); {
			id, rest := ID(file[8:24]), file[position:]
			var e *Entry
			h, err := decodeHeader(id, rest)
			if err == nil && (h.size < headerSize || h.size > int64(len(rest))) {
				err = fmt.Errorf("%w: it is cut short", object.ErrDamaged)
			}
			if err == nil {
				e, err = decode(id, h.number, rest[:h.size])
			}
			if err != nil {
				yield(nil, fmt.Errorf("the frame at byte %d: %w", position, err))
				return
			}
			if position += padded(layOut(e, position)); !yield(e, nil) {
				return
			}
		}
	}
}
