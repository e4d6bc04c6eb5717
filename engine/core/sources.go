package core

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"sync/atomic"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/internal/cache"
	"github.com/pico/pico/engine/internal/object"
	"github.com/pico/pico/engine/storage"
)

// Whatever is read from a data object is verified here, on its way into the cache.

func (t *tenure) indexSource(o catalog.Object) cache.Source {
	store, limit, position := t.Store, t.cache.Limit, o.Size-o.TrailerSize
	return cache.Source{Key: cache.Key{Object: o.Key, Position: position}, Size: o.TrailerSize, Fetch: func(ctx context.Context) ([]byte, error) {
		return limit(func() ([]byte, error) { return readIndex(ctx, store, o) })
	}}
}

func (t *tenure) runSource(o catalog.Object, run object.Run) cache.Source {
	return t.runSources(o, []object.Run{run})[0]
}

// runSources share one GET, for runs that lie end to end. Only that GET counts against the cache's limit.
func (t *tenure) runSources(o catalog.Object, runs []object.Run) []cache.Source {
	store, limit, from, last := t.Store, t.cache.Limit, runs[0].Position, runs[len(runs)-1]
	var (
		begun atomic.Bool
		all   []byte
		err   error
	)
	done := make(chan struct{})
	sources := make([]cache.Source, len(runs))
	for i, run := range runs {
		sources[i] = cache.Source{Key: cache.Key{Object: o.Key, Position: run.Position}, Size: run.Length, Fetch: func(ctx context.Context) ([]byte, error) {
			if !begun.Swap(true) {
				all, err = limit(func() ([]byte, error) { return readRange(ctx, store, o, from, last.Position+last.Length-from) })
				close(done)
			}
			if <-done; err != nil {
				return nil, err
			}
			return cutRun(ctx, store, o, run, all, from)
		}}
	}
	return sources
}

// cutRun takes a run from what was read at a position. It shares no memory with
// other runs, so that it frees what it is counted for.
func cutRun(ctx context.Context, store storage.Store, o catalog.Object, run object.Run, read []byte, position int64) (data []byte, err error) {
	if data = read[run.Position-position:][:run.Length]; len(data) < len(read) {
		data = bytes.Clone(data)
	}
	if object.Checksum(data) == run.Checksum {
		return data, nil
	}
	// The bytes may have been harmed only on their way.
	if data, err = readRange(ctx, store, o, run.Position, run.Length); err == nil && object.Checksum(data) != run.Checksum {
		return nil, inObject(o, fmt.Errorf("%w: offsets %d to %d of stream %d fail their checksum", ErrDamaged, run.Start, run.End-1, run.Stream))
	}
	return data, err
}

func readIndex(ctx context.Context, store storage.Store, o catalog.Object) (object.Index, error) {
	return object.SecondLook(func() (object.Index, error) {
		trailer, err := readRange(ctx, store, o, o.Size-o.TrailerSize, o.TrailerSize)
		if err != nil {
			return nil, err
		}
		index, err := object.ReadIndex(trailer, o.Size)
		return index, inObject(o, err)
	})
}

func readRange(ctx context.Context, store storage.Store, o catalog.Object, position, length int64) ([]byte, error) {
	data, err := store.Get(ctx, o.Key, position, length)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		data, err = store.Get(ctx, o.Key, position, length)
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		err = fmt.Errorf("%w: it is missing", ErrDamaged)
	case errors.Is(err, io.ErrUnexpectedEOF):
		err = fmt.Errorf("%w: it is cut short", ErrDamaged)
	}
	return data, inObject(o, err)
}

func inObject(o catalog.Object, err error) error {
	if err != nil {
		return fmt.Errorf("object %s: %w", o.Key, err)
	}
	return nil
}
