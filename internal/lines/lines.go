// Package lines turns text into one record per line, in the same way for the server and the command line. It drops
// only line endings and a byte order mark. It is pure, and imports no other part of Pico.
package lines

import (
	"bytes"
	"errors"
)

// Begin takes a text, or its first line, and drops the byte order mark that some editors write. It rejects a text whose
// encoding or line endings would make it split in the wrong places.
func Begin(text []byte) ([]byte, error) {
	if bytes.HasPrefix(text, []byte("\xff\xfe")) || bytes.HasPrefix(text, []byte("\xfe\xff")) {
		return nil, errors.New("it is UTF-16; save it as UTF-8, or send it as one record")
	}
	if bytes.IndexByte(text, '\n') < 0 && bytes.IndexByte(bytes.TrimRight(text, "\r"), '\r') >= 0 {
		return nil, errors.New("its lines end in CR alone; they need LF or CRLF")
	}
	return bytes.TrimPrefix(text, []byte("\ufeff")), nil
}

// Record returns a line without its line ending. The caller skips the line if nothing is left.
func Record(line []byte) []byte {
	return bytes.TrimSuffix(bytes.TrimSuffix(line, []byte("\n")), []byte("\r"))
}
