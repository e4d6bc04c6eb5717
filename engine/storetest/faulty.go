// Package storetest checks that a store keeps its contract, and makes a store fail in the ways that the contract
// allows. It is Pico's own, for tests only, and not a promised API.
package storetest

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/pico/pico/engine/storage"
	"github.com/pico/pico/engine/vfs"
)

// Op is a method of [storage.Store].
type Op string

// The calls that a hook sees.
const (
	Put    Op = "put"
	Get    Op = "get"
	List   Op = "list"
	Delete Op = "delete"
)

// Call is one request to a store. A Delete is one Call for each key, in order,
// up to the first that fails.
type Call struct {
	Op   Op
	Key  string // for a List, the prefix
	Size int64  // the bytes of a Put, or the length that a Get asked for
}

var errNoResult = errors.New("storetest: the hook returned nil for a read that has not succeeded")

// Faulty is a store whose calls are counted, and pass through a hook.
type Faulty struct {
	inner storage.Store

	mu     sync.Mutex
	hook   func(ctx context.Context, call Call, run func() error) error
	counts map[Call]int
}

// NewFaulty wraps a store. Access through the store's [storage.StoreInfo.Files] bypasses the wrapper.
func NewFaulty(inner storage.Store) *Faulty {
	return &Faulty{inner: inner, counts: map[Call]int{}}
}

// SetHook passes each later call to hook, with no lock held; nil removes the hook. The caller gets the hook's error.
// The call reaches the store only when the hook calls run, which it may do at once, after returning, or never. A
// request that has been sent cannot be recalled, so run ignores the cancellation of ctx.
func (f *Faulty) SetHook(hook func(ctx context.Context, call Call, run func() error) error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.hook = hook
}

// Count returns how many calls of one kind have begun on keys that start with prefix, including calls that failed.
func (f *Faulty) Count(op Op, prefix string) int {
	f.mu.Lock()
	defer f.mu.Unlock()
	var total int
	for call, count := range f.counts {
		if call.Op == op && strings.HasPrefix(call.Key, prefix) {
			total += count
		}
	}
	return total
}

func (f *Faulty) do(ctx context.Context, call Call, run func(context.Context) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	f.mu.Lock()
	f.counts[call]++
	hook := f.hook
	f.mu.Unlock()
	if hook == nil {
		return run(ctx)
	}
	return hook(ctx, call, func() error { return run(context.WithoutCancel(ctx)) })
}

// Info implements [storage.Store].
func (f *Faulty) Info() storage.StoreInfo { return f.inner.Info() }

// Put implements [storage.Store].
func (f *Faulty) Put(ctx context.Context, key string, parts [][]byte) error {
	call := Call{Op: Put, Key: key, Size: vfs.SizeOf(parts)}
	return f.do(ctx, call, func(ctx context.Context) error { return f.inner.Put(ctx, key, parts) })
}

// Get implements [storage.Store].
func (f *Faulty) Get(ctx context.Context, key string, offset, length int64) ([]byte, error) {
	return read(ctx, f, Call{Op: Get, Key: key, Size: length}, func(ctx context.Context) ([]byte, error) {
		return f.inner.Get(ctx, key, offset, length)
	})
}

// read is [Faulty.do] for a call that has a result.
func read[T any](ctx context.Context, f *Faulty, call Call, run func(context.Context) (T, error)) (none T, _ error) {
	var result atomic.Pointer[T] // run may outlive this call
	err := f.do(ctx, call, func(ctx context.Context) error {
		value, err := run(ctx)
		if err == nil {
			result.Store(&value)
		}
		return err
	})
	if value := result.Load(); err == nil && value != nil {
		return *value, nil
	}
	return none, cmp.Or(err, errNoResult)
}

// List implements [storage.Store]. Run takes the whole listing, so a hook that waits afterwards serves a stale listing.
func (f *Faulty) List(ctx context.Context, prefix string) iter.Seq2[storage.StoredObject, error] {
	return func(yield func(storage.StoredObject, error) bool) {
		objects, err := read(ctx, f, Call{Op: List, Key: prefix}, func(ctx context.Context) ([]storage.StoredObject, error) {
			return collect(f.inner.List(ctx, prefix))
		})
		if err != nil {
			yield(storage.StoredObject{}, err)
			return
		}
		for _, object := range objects {
			if !yield(object, nil) {
				return
			}
		}
	}
}

// Delete implements [storage.Store].
func (f *Faulty) Delete(ctx context.Context, keys []string) error {
	for _, key := range keys {
		err := f.do(ctx, Call{Op: Delete, Key: key}, func(ctx context.Context) error {
			return f.inner.Delete(ctx, []string{key})
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func collect(listing iter.Seq2[storage.StoredObject, error]) ([]storage.StoredObject, error) {
	var objects []storage.StoredObject
	for object, err := range listing {
		if err != nil {
			return nil, err
		}
		objects = append(objects, object)
	}
	return objects, nil
}
