package native

import (
	"bufio"
	"encoding/base64"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/pico/pico/internal/batch"
)

// writeJSON streams a record. Package json would hold all of it in memory, where
// escapes can make it six times its size, and cannot repeat a header's name.
func writeJSON(w *bufio.Writer, record batch.Record) {
	put(w, `{"seq":`)
	writeNumber(w, record.Offset)
	put(w, `,"timestamp":`)
	writeNumber(w, record.Timestamp)
	writeField(w, "key", record.Key)
	put(w, `,"headers":`)
	if skipped := writeHeaders(w, record.Headers, true); skipped {
		put(w, `,"headers_b64":`)
		writeHeaders(w, record.Headers, false)
	}
	writeField(w, "body", record.Value)
	put(w, "}")
}

func writeNumber(w *bufio.Writer, number int64) {
	_, _ = w.Write(strconv.AppendInt(w.AvailableBuffer(), number, 10))
}

func writeField(w *bufio.Writer, name string, value []byte) {
	text := utf8.Valid(value)
	put(w, `,"`)
	put(w, name)
	if !text {
		put(w, "_b64")
	}
	put(w, `":`)
	writeValue(w, value, text)
}

// writeHeaders writes the headers whose values are text, or else the others.
func writeHeaders(w *bufio.Writer, headers []batch.Header, text bool) (skipped bool) {
	put(w, "{")
	separator := ""
	for _, header := range headers {
		if utf8.Valid(header.Value) != text {
			skipped = true
			continue
		}
		put(w, separator)
		writeString(w, []byte(strings.ToValidUTF8(header.Key, "\ufffd")))
		put(w, ":")
		writeValue(w, header.Value, text)
		separator = ","
	}
	put(w, "}")
	return skipped
}

func writeValue(w *bufio.Writer, value []byte, text bool) {
	switch {
	case value == nil:
		put(w, "null")
	case text:
		writeString(w, value)
	default:
		put(w, `"`)
		encoder := base64.NewEncoder(base64.StdEncoding, w)
		_, _ = encoder.Write(value)
		_ = encoder.Close()
		put(w, `"`)
	}
}

// writeString quotes text, which is valid UTF-8.
func writeString(w *bufio.Writer, text []byte) {
	const hex = "0123456789abcdef"
	put(w, `"`)
	plainFrom := 0
	for i, c := range text {
		if c >= ' ' && c != '"' && c != '\\' {
			continue
		}
		_, _ = w.Write(text[plainFrom:i])
		plainFrom = i + 1
		if short := strings.IndexByte("\"\\\n\r\t", c); short >= 0 {
			_, _ = w.Write(append(w.AvailableBuffer(), '\\', `"\nrt`[short]))
		} else {
			_, _ = w.Write(append(w.AvailableBuffer(), '\\', 'u', '0', '0', hex[c>>4], hex[c&0xf]))
		}
	}
	_, _ = w.Write(text[plainFrom:])
	put(w, `"`)
}
