// Package checktest has the assertions that Pico's tests share. An assertion that takes a test ends it on failure.
// The package imports no other part of Pico.
package checktest

import (
	"errors"
	"reflect"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// NoError fails the test if any of errs is not nil.
func NoError(t testing.TB, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// ErrorIs fails the test unless err matches want.
func ErrorIs(t testing.TB, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
}

// Equal fails the test unless got and want are deeply equal. A nil slice or map differs from an empty one.
func Equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) { // cmp only explains the difference: it takes seconds to compare a megabyte
		t.Fatalf("%s (-want +got):\n%.4000s", what, cmp.Diff(want, got))
	}
}

// Must returns a call's value, and panics if the call failed. It needs no test, so any goroutine may use it.
func Must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// ErrorOf drops a call's value and returns its error.
func ErrorOf[T any](_ T, err error) error { return err }
