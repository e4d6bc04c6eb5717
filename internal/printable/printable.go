// Package printable escapes the characters in users' text that a terminal would obey, or that a reader
// could not see: controls, format characters such as bidirectional overrides, and bytes that are not UTF-8. It is pure.
package printable

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// Text escapes a message or a record's body as a Go string would, but leaves tabs, line feeds and backslashes alone.
func Text(text string) string {
	return replaceHidden(text, func(character string) string {
		if character == "\t" || character == "\n" {
			return character
		}
		return strings.Trim(strconv.QuoteToASCII(character), `"`)
	})
}

// likeAnEscape matches the text that [Name] could have written.
var likeAnEscape = regexp.MustCompile(`\\(x[0-9a-f]{2}|u[0-9a-f]{4}|U[0-9a-f]{8})`)

// Name escapes a name onto one line, so that two names never give the same result. It escapes a
// backslash only where that would read as the start of an escape, so DOMAIN\user stays as it is.
func Name(name string) string {
	if strings.Contains(name, `\`) {
		name = likeAnEscape.ReplaceAllString(name, `\x5c$1`)
	}
	return replaceHidden(name, func(character string) string {
		if len(character) == 1 {
			return fmt.Sprintf(`\x%02x`, character)
		}
		return strings.Trim(strconv.QuoteToASCII(character), `"`)
	})
}

// JSON escapes the hidden characters that JSON allows in strings. The result decodes to the same value.
func JSON(document string) string {
	return replaceHidden(document, func(character string) (escaped string) {
		if character[0] < ' ' { // white space between values
			return character
		}
		for _, unit := range utf16.Encode([]rune(character)) {
			escaped += fmt.Sprintf(`\u%04x`, unit)
		}
		return escaped
	})
}

// replaceHidden calls replace with each hidden character, and with each byte that is not UTF-8.
func replaceHidden(text string, replace func(character string) string) string {
	var out strings.Builder
	var previous rune
	copied := 0
	for at := 0; at < len(text); {
		r, size := utf8.DecodeRuneInString(text[at:])
		if r == utf8.RuneError && size == 1 || isHidden(r, previous) {
			out.WriteString(text[copied:at])
			out.WriteString(replace(text[at : at+size]))
			copied = at + size
		}
		at, previous = at+size, r
	}
	if copied == 0 {
		return text
	}
	return out.String() + text[copied:]
}

func isHidden(r, previous rune) bool {
	const emojiStyle = '\ufe0f' // part of many ordinary emoji
	switch {
	case r < utf8.RuneSelf:
		return unicode.IsControl(r)
	case r == emojiStyle && unicode.Is(unicode.So, previous):
		return false
	}
	return unicode.In(r, unicode.Cc, unicode.Cf, unicode.Zl, unicode.Zp, unicode.Variation_Selector, unicode.Other_Default_Ignorable_Code_Point)
}
