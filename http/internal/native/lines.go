package native

import (
	"bytes"
	"iter"

	"github.com/pico/pico/http/internal/streams"
	"github.com/pico/pico/internal/batch"
)

// recordPerLine drops only what frames the lines: their ends, and the byte order
// mark with which some editors begin a file. It refuses text that it would cut in
// the wrong places.
func recordPerLine(body, key []byte) (iter.Seq[batch.Record], error) {
	if bytes.HasPrefix(body, []byte("\xff\xfe")) || bytes.HasPrefix(body, []byte("\xfe\xff")) {
		return nil, streams.BadRequest("the body is UTF-16, which ?lines cannot split; save it as UTF-8")
	}
	if bytes.IndexByte(body, '\n') < 0 && bytes.IndexByte(bytes.TrimRight(body, "\r"), '\r') >= 0 {
		return nil, streams.BadRequest("the body's lines end in CR alone; ?lines needs LF or CRLF")
	}
	body = bytes.TrimPrefix(body, []byte("\ufeff"))
	return func(yield func(batch.Record) bool) {
		for line := range bytes.SplitSeq(body, []byte("\n")) {
			line = bytes.TrimSuffix(line, []byte("\r"))
			if len(line) > 0 && !yield(batch.Record{Key: key, Value: line}) {
				return
			}
		}
	}, nil
}
