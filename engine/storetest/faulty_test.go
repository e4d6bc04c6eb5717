package storetest_test

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"testing"

	"github.com/pico/pico/engine/objstore"
	"github.com/pico/pico/engine/storage"
	"github.com/pico/pico/engine/storetest"
)

func TestFaultyKeepsTheContract(t *testing.T) {
	storetest.Contract(t, func(*testing.T) storage.Store {
		store := storetest.NewFaulty(objstore.NewMemory())
		store.SetHook(func(_ context.Context, _ storetest.Call, run func() error) error { return run() })
		return store
	})
}

func TestFailedPutCanLandLater(t *testing.T) {
	store := storetest.NewFaulty(objstore.NewMemory())
	ctx, cancel := context.WithCancel(t.Context())
	var land func() error
	store.SetHook(func(ctx context.Context, _ storetest.Call, run func() error) error {
		land = run
		cancel()
		return ctx.Err()
	})
	if err := store.Put(ctx, "a", [][]byte{[]byte("late")}); !errors.Is(err, context.Canceled) {
		t.Fatalf("Put = %v", err)
	}
	store.SetHook(nil)
	if _, err := store.Get(t.Context(), "a", 0, -1); !errors.Is(err, fs.ErrNotExist) {
		t.Fatalf("Get before the Put landed = %v", err)
	}
	if err := land(); err != nil {
		t.Fatal(err)
	}
	if data, err := store.Get(t.Context(), "a", 0, -1); string(data) != "late" {
		t.Fatalf("Get = %q, %v", data, err)
	}
}

func TestCallsAreDescribedAndCounted(t *testing.T) {
	store := storetest.NewFaulty(objstore.NewMemory())
	var calls []storetest.Call
	store.SetHook(func(_ context.Context, call storetest.Call, _ func() error) error {
		calls = append(calls, call)
		return nil
	})
	if err := errors.Join(store.Put(t.Context(), "logs/a", [][]byte{{1}, {2, 3}}), store.Delete(t.Context(), []string{"logs/a", "data/b"})); err != nil {
		t.Fatal(err)
	}
	if _, err := store.Get(t.Context(), "logs/a", 1, 2); err == nil {
		t.Error("a Get that never ran succeeded")
	}
	want := []storetest.Call{
		{Op: storetest.Put, Key: "logs/a", Size: 3},
		{Op: storetest.Delete, Key: "logs/a"},
		{Op: storetest.Delete, Key: "data/b"},
		{Op: storetest.Get, Key: "logs/a", Size: 2},
	}
	if !slices.Equal(calls, want) {
		t.Errorf("calls %v, want %v", calls, want)
	}
	counts := []int{store.Count(storetest.Delete, ""), store.Count(storetest.Delete, "logs/"), store.Count(storetest.Put, "data/")}
	if !slices.Equal(counts, []int{2, 1, 0}) {
		t.Errorf("counts %v", counts)
	}
}
