// Package propertytest runs property tests so that they draw the same cases each time.
package propertytest

import (
	"flag"
	"testing"

	"pgregory.net/rapid"
)

// Check tries the property from seed 1, unless -rapid.seed gives another. A failure
// prints its seed, and leaves no file among the test data.
func Check(t *testing.T, property func(*rapid.T)) {
	t.Helper()
	if flag.Lookup("rapid.seed").Value.String() == "0" {
		set(t, "rapid.seed", "1")
	}
	set(t, "rapid.nofailfile", "true")
	rapid.Check(t, property)
}

func set(t *testing.T, name, value string) {
	if err := flag.Set(name, value); err != nil {
		t.Fatal(err)
	}
}
