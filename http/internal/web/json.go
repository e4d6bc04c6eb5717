package web

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"unicode/utf8"
)

// CheckJSON checks that a body is one JSON value, and returns it without a byte order mark. An error gives the line
// and column of the mistake.
func CheckJSON(body []byte) ([]byte, error) {
	body = bytes.TrimPrefix(body, []byte("\ufeff"))
	if !utf8.Valid(body) {
		at := 0
		for r, size := utf8.DecodeRune(body); r != utf8.RuneError || size > 1; r, size = utf8.DecodeRune(body[at:]) {
			at += size
		}
		return nil, BadRequest("the JSON is not UTF-8 at %s", Place(body, int64(at)))
	}
	if json.Valid(body) {
		return body, nil
	}
	err := json.Unmarshal(body, new(struct{}))
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return nil, BadRequest("the JSON is malformed at %s: %w", Place(body, max(syntax.Offset-1, 0)), err)
	}
	return nil, BadRequest("the JSON is malformed: %w", err)
}

// Place formats a byte offset in a text as a line and a column.
func Place(text []byte, offset int64) string {
	before := text[:offset]
	return fmt.Sprintf("line %d, column %d", 1+bytes.Count(before, []byte("\n")), 1+utf8.RuneCount(before[bytes.LastIndexByte(before, '\n')+1:]))
}

// WriteJSONString writes text, which must be valid UTF-8, as a JSON string.
func WriteJSONString(w *bufio.Writer, text []byte) {
	_ = w.WriteByte('"')
	for part := range slices.Chunk(text, 256) {
		_, _ = w.Write(appendEscaped(w.AvailableBuffer(), part))
	}
	_ = w.WriteByte('"')
}

// A spelling is how JSON writes one byte of a string. Its last byte is how many of the others count.
type spelling [8]byte

var spellings = func() (all [256]spelling) {
	for c := range all {
		text := []byte{byte(c)}
		if short := strings.IndexByte("\"\\\n\r\t", byte(c)); short >= 0 {
			text = []byte{'\\', `"\nrt`[short]}
		} else if c < ' ' {
			text = fmt.Appendf(nil, `\u%04x`, c)
		}
		all[c][7] = byte(copy(all[c][:], text))
	}
	return all
}()

// appendEscaped does not branch on the bytes, because records that are JSON themselves have a quote every few bytes.
func appendEscaped(out, text []byte) []byte {
	const longest = len(`\u0000`)
	end := len(out)
	out = slices.Grow(out, longest*len(text)+len(spelling{}))
	out = out[:cap(out)]
	for _, c := range text {
		*(*spelling)(out[end:]) = spellings[c]
		end += int(spellings[c][7])
	}
	return out[:end]
}

// SendJSON responds with a small document.
func SendJSON[T any](w http.ResponseWriter, status int, body T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	encoder := json.NewEncoder(PacedWriter(w))
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(body) // it fails only if the client has gone
}
