package cli

import (
	"fmt"
	"testing"
)

func TestTopicsAndSeedsAsPeopleTypeThem(t *testing.T) {
	for typed, want := range map[string]string{"a|b": "[true true false]", " a, b\r\n": "[true true false]", "a{1,2}": "[true false false]", "a.*": "[true false true]"} { //nolint:gocritic // as typed
		var names wholeNames
		if err := names.UnmarshalText([]byte(typed)); err != nil {
			t.Fatal(err)
		}
		if got := fmt.Sprint([]bool{names.pattern.MatchString("a"), names.pattern.MatchString("b"), names.pattern.MatchString("ab")}); got != want {
			t.Errorf("%q matches %s", typed, got)
		}
	}
	var list seeds
	if err := list.UnmarshalText([]byte("SASL_SSL://a:1, b:2\n")); err != nil || fmt.Sprint(list) != "[a:1 b:2]" {
		t.Errorf("got %q: %v", list, err)
	}
	if new(wholeNames).UnmarshalText([]byte("a)(b")) == nil || new(seeds).UnmarshalText([]byte("a")) == nil {
		t.Error("a broken pattern, or an address with no port, was taken")
	}
}
