package propertytest

import "testing"

// Seeds is how many of a test's seeds to run: all, or with -short a sixth.
func Seeds(all uint64) uint64 {
	if testing.Short() {
		return (all + 5) / 6
	}
	return all
}
