package clients

import (
	"reflect"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/pico/pico/compat-tests/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// equal tells a nil slice from an empty one, as Kafka tells null from empty.
func equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	// cmp only explains: it takes seconds over a megabyte of bytes.
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("%s (-want +got):\n%s", what, cmp.Diff(want, got))
	}
}
