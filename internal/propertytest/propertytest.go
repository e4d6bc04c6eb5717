// Package propertytest runs property tests so that they draw the same cases each time.
package propertytest

import (
	"flag"
	"testing"

	"pgregory.net/rapid"

	"github.com/pico/pico/internal/checktest"
)

// Check tries the property from seed 1, unless -rapid.seed gives another. A failure
// prints its seed, and leaves no file among the test data.
func Check(t *testing.T, property func(*rapid.T)) {
	t.Helper()
	if flag.Lookup("rapid.seed").Value.String() == "0" {
		checktest.NoError(t, flag.Set("rapid.seed", "1"))
	}
	checktest.NoError(t, flag.Set("rapid.nofailfile", "true"))
	rapid.Check(t, property)
}

// Seeds is how many of a test's seeds to run: all, or with -short a sixth.
func Seeds(all uint64) uint64 {
	if testing.Short() {
		return (all + 5) / 6
	}
	return all
}
