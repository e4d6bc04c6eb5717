package cli

import (
	"fmt"
	"testing"
)

func TestSeedsAsPeopleTypeThem(t *testing.T) {
	var list seeds
	if err := list.UnmarshalText([]byte("SASL_SSL://a:1, b:2\n")); err != nil || fmt.Sprint(list) != "[a:1 b:2]" {
		t.Errorf("got %q: %v", list, err)
	}
	if new(seeds).UnmarshalText([]byte("a")) == nil {
		t.Error("an address with no port was taken")
	}
}
