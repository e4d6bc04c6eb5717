package web

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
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
	const hex = "0123456789abcdef"
	Put(w, `"`)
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
	Put(w, `"`)
}

// SendJSON responds with a small document.
func SendJSON[T any](w http.ResponseWriter, status int, body T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	encoder := json.NewEncoder(PacedWriter(w))
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(body) // it fails only if the client has gone
}
