package printable

import (
	"encoding/json"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestHiddenCharactersAreEscaped(t *testing.T) {
	for _, c := range []struct{ in, text, name string }{
		{"orders é 注文 سلام \u2764\ufe0f \ufffd", "orders é 注文 سلام \u2764\ufe0f \ufffd", "orders é 注文 سلام \u2764\ufe0f \ufffd"},
		{`DOMAIN\user\tom`, `DOMAIN\user\tom`, `DOMAIN\user\tom`},
		{"a\tb\r\n", "a\tb\\r\n", `a\x09b\x0d\x0a`},
		{"\x1b[2J\x7f\u009b", `\x1b[2J\x7f\u009b`, `\x1b[2J\x7f\u009b`},
		{`\x1b`, `\x1b`, `\x5cx1b`},
		{"\x9b\xff\xe2\x80", `\x9b\xff\xe2\x80`, `\x9b\xff\xe2\x80`},
		{"\u202e\u2066\u200b\ufeff\u00ad\u2028", `\u202e\u2066\u200b\ufeff\u00ad\u2028`, `\u202e\u2066\u200b\ufeff\u00ad\u2028`},
		{"a\ufe0f\u3164\U000e0041", `a\ufe0f\u3164\U000e0041`, `a\ufe0f\u3164\U000e0041`},
	} {
		if text, name := Text(c.in), Name(c.in); text != c.text || name != c.name {
			t.Errorf("%+q gives the text %s and the name %s, want %s and %s", c.in, text, name, c.text, c.name)
		}
	}
}

func TestNoTwoNamesMerge(t *testing.T) {
	pieces, origins := []string{"", `\`, "x5c", "x1b", "\x1b", "u202e", "\u202e", "x85", "\x85", "\u0085", "\xc2"}, map[string]string{}
	var extend func(name string, more int)
	extend = func(name string, more int) {
		if other, taken := origins[Name(name)]; taken && other != name {
			t.Fatalf("%+q and %+q both give %s", name, other, Name(name))
		}
		origins[Name(name)] = name
		for i := 0; more > 0 && i < len(pieces); i++ {
			extend(name+pieces[i], more-1)
		}
	}
	extend("", 4)
}

func TestJSONKeepsItsValue(t *testing.T) {
	const hidden = "\x7f\u009b\u202e\U000e0041"
	rapid.Check(t, func(t *rapid.T) {
		want := rapid.String().Draw(t, "text") + hidden
		encoded, _ := json.Marshal(want)
		escaped := JSON(string(encoded) + "\n")
		var got string
		if err := json.Unmarshal([]byte(escaped), &got); err != nil || got != want || strings.ContainsAny(escaped, hidden) {
			t.Fatalf("%+q decodes to %+q, %v", escaped, got, err)
		}
	})
}
