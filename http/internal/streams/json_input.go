package streams

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"unicode/utf8"
)

// CheckJSON returns the one JSON value that a body holds, without a byte order
// mark, or an error that names the place of what is wrong.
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

// Place is an offset in a text as an editor would show it.
func Place(text []byte, offset int64) string {
	before := text[:offset]
	return fmt.Sprintf("line %d, column %d", 1+bytes.Count(before, []byte("\n")), 1+utf8.RuneCount(before[bytes.LastIndexByte(before, '\n')+1:]))
}
