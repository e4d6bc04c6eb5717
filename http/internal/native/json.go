package native

import (
	"bufio"
	"encoding/base64"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/pico/pico/http/internal/streams"
	"github.com/pico/pico/internal/batch"
)

// writeJSON streams a record. Package json would hold all of it in memory, where
// escapes can make it six times its size, and cannot repeat a header's name.
func writeJSON(w *bufio.Writer, record batch.Record) {
	streams.Put(w, `{"seq":`)
	writeNumber(w, record.Offset)
	streams.Put(w, `,"timestamp":`)
	writeNumber(w, record.Timestamp)
	writeField(w, "key", record.Key)
	streams.Put(w, `,"headers":`)
	if skipped := writeHeaders(w, record.Headers, true); skipped {
		streams.Put(w, `,"headers_b64":`)
		writeHeaders(w, record.Headers, false)
	}
	writeField(w, "body", record.Value)
	streams.Put(w, "}")
}

func writeNumber(w *bufio.Writer, number int64) {
	_, _ = w.Write(strconv.AppendInt(w.AvailableBuffer(), number, 10))
}

func writeField(w *bufio.Writer, name string, value []byte) {
	text := utf8.Valid(value)
	streams.Put(w, `,"`)
	streams.Put(w, name)
	if !text {
		streams.Put(w, "_b64")
	}
	streams.Put(w, `":`)
	writeValue(w, value, text)
}

// writeHeaders writes the headers whose values are text, or else the others.
func writeHeaders(w *bufio.Writer, headers []batch.Header, text bool) (skipped bool) {
	streams.Put(w, "{")
	separator := ""
	for _, header := range headers {
		if utf8.Valid(header.Value) != text {
			skipped = true
			continue
		}
		streams.Put(w, separator)
		streams.WriteJSONString(w, []byte(strings.ToValidUTF8(header.Key, "\ufffd")))
		streams.Put(w, ":")
		writeValue(w, header.Value, text)
		separator = ","
	}
	streams.Put(w, "}")
	return skipped
}

func writeValue(w *bufio.Writer, value []byte, text bool) {
	switch {
	case value == nil:
		streams.Put(w, "null")
	case text:
		streams.WriteJSONString(w, value)
	default:
		streams.Put(w, `"`)
		encoder := base64.NewEncoder(base64.StdEncoding, w)
		_, _ = encoder.Write(value)
		_ = encoder.Close()
		streams.Put(w, `"`)
	}
}
