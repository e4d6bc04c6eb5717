// Package lines is how text becomes a record for each line, for the server and
// the command line alike. Only what frames the lines is dropped.
package lines

import (
	"bytes"
	"errors"
)

// Begin takes a text, or its first line, and drops the byte order mark with which
// some editors begin a file. It refuses a text that would be cut in the wrong places.
func Begin(text []byte) ([]byte, error) {
	if bytes.HasPrefix(text, []byte("\xff\xfe")) || bytes.HasPrefix(text, []byte("\xfe\xff")) {
		return nil, errors.New("it is UTF-16; save it as UTF-8, or send it as one record")
	}
	if bytes.IndexByte(text, '\n') < 0 && bytes.IndexByte(bytes.TrimRight(text, "\r"), '\r') >= 0 {
		return nil, errors.New("its lines end in CR alone; they need LF or CRLF")
	}
	return bytes.TrimPrefix(text, []byte("\ufeff")), nil
}

// Record is a line without its end. If that leaves nothing, the line is skipped.
func Record(line []byte) []byte {
	return bytes.TrimSuffix(bytes.TrimSuffix(line, []byte("\n")), []byte("\r"))
}
