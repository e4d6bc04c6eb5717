package migrate

import (
	"slices"
	"strings"
	"testing"
)

func TestNamesAsPeopleTypeThem(t *testing.T) {
	existing := []string{"a", "aa", "b", "o.eu", "o-eu", "o-us", "app+1"}
	for _, c := range []struct{ typed, chosen, unmatched string }{
		{typed: "a|b", chosen: "a b"},
		{typed: "\ufeff a , b,\r\n", chosen: "a b"},
		{typed: "a\r\nb", chosen: "a b"},
		{typed: "a{1,2}, b", chosen: "a aa b"},
		{typed: "o[,.-]eu", chosen: "o.eu o-eu"},
		{typed: "o-(eu, us)", chosen: "o-eu o-us"},
		{typed: "(?i)A|B", chosen: "a b"},
		{typed: "o.eu", chosen: "o.eu"},
		{typed: "app+1", chosen: "app+1"},
		{typed: ""},
		{typed: "a, typo", chosen: "a", unmatched: `"typo"`},
		{typed: "^(a|typo)$", chosen: "a", unmatched: `"typo"`},
		{typed: "a | x.*|o.us", chosen: "a", unmatched: `"x.*" and "o.us"`},
	} {
		names := choose(c.typed)
		if got := strings.Join(slices.DeleteFunc(slices.Clone(existing), func(name string) bool { return !names.has(name) }), " "); got != c.chosen {
			t.Errorf("%q chooses %q, want %q", c.typed, got, c.chosen)
		}
		err := names.check("--flag", "there is none", existing)
		if (err == nil) != (c.unmatched == "") || err != nil && err.Error() != "--flag has "+c.unmatched+", and there is none" {
			t.Errorf("%q gives %v, want it to miss %s", c.typed, err, c.unmatched)
		}
	}
	for _, broken := range []string{"a)(b", "*"} {
		if new(Names).UnmarshalText([]byte(broken)) == nil {
			t.Errorf("%q was taken", broken)
		}
	}
}
