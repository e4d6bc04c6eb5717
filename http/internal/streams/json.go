package streams

import (
	"bufio"
	"strings"
)

// WriteJSONString quotes text, which is valid UTF-8.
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
