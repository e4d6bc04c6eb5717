package dataobj

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"slices"
	"sync/atomic"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/internal/cache"
	"github.com/pico/pico/engine/internal/object"
	"github.com/pico/pico/engine/storage"
	"github.com/pico/pico/internal/batch"
)

// A Reader reads indexes and runs through the cache. Their checksums are verified on the way into the cache.
type Reader struct {
	Store storage.Store
	Cache *cache.Cache
}

// Index returns the cache's item for an object's index, and starts to fetch it if need be.
func (r Reader) Index(o catalog.Object) *cache.Item { return r.Cache.Get(r.indexSource(o)) }

// PrefetchIndex starts to fetch an object's index, if the cache has room for read-ahead.
func (r Reader) PrefetchIndex(o catalog.Object) { r.Cache.Prefetch(r.indexSource(o)) }

// Run returns the cache's item for a run, and starts to fetch it if need be.
func (r Reader) Run(o catalog.Object, run object.Run) *cache.Item {
	return r.Cache.Get(r.runSources(o, []object.Run{run})[0])
}

// PrefetchRuns starts one GET for runs that lie close together, in order. It reports false if the cache has no room for read-ahead.
func (r Reader) PrefetchRuns(o catalog.Object, runs []object.Run) bool {
	return r.Cache.Prefetch(r.runSources(o, runs)...)
}

// PrefetchTogether starts to fetch the runs that are not cached, with few GETs, as far as the cache has room for read-ahead.
func (r Reader) PrefetchTogether(all []Placed) {
	all = slices.DeleteFunc(all, func(p Placed) bool { return r.Cache.Renew(p.CacheKey()) })
	const spread = 4 // the cache does not count the gaps, which are in memory during the GET
	for together := range ranges(all, spread) {
		runs := make([]object.Run, len(together))
		for i, p := range together {
			runs[i] = p.Run
		}
		r.PrefetchRuns(together[0].Object, runs)
	}
}

func (r Reader) indexSource(o catalog.Object) cache.Source {
	key := cache.Key{Object: o.Key, Position: o.Size - o.TrailerSize}
	return cache.Source{Key: key, Size: o.TrailerSize, Fetch: func(ctx context.Context) ([]byte, error) {
		return r.Cache.WithFetchSlot(func() ([]byte, error) { return ReadIndex(ctx, r.Store, o) })
	}}
}

// runSources returns sources that share one GET. Only that GET counts against the cache's limit on requests.
func (r Reader) runSources(o catalog.Object, runs []object.Run) []cache.Source {
	from, last := runs[0].Position, runs[len(runs)-1]
	var (
		begun atomic.Bool
		all   []byte
		err   error
	)
	done := make(chan struct{}) // not a sync.Once, whose waiters would stop the clock under testing/synctest
	sources := make([]cache.Source, len(runs))
	for i, run := range runs {
		sources[i] = cache.Source{Key: Placed{o, run}.CacheKey(), Size: run.Length, Fetch: func(ctx context.Context) ([]byte, error) {
			if !begun.Swap(true) {
				all, err = r.Cache.WithFetchSlot(func() ([]byte, error) { return ReadRange(ctx, r.Store, o, from, last.Position+last.Length-from) })
				close(done)
			}
			<-done
			if err != nil {
				return nil, err
			}
			return cutRun(ctx, r.Store, o, run, all, from)
		}}
	}
	return sources
}

// cutRun takes a run out of the bytes that were read from a position, and verifies it. The result
// shares no memory with other runs, so that evicting it frees what the cache counted for it.
func cutRun(ctx context.Context, store storage.Store, o catalog.Object, run object.Run, read []byte, position int64) ([]byte, error) {
	data := read[run.Position-position:][:run.Length]
	if len(data) < len(read) {
		data = bytes.Clone(data)
	}
	if object.Checksum(data) == run.Checksum {
		return data, nil
	}
	// The bytes may have been corrupted only in transit, so read them once more.
	data, err := ReadRange(ctx, store, o, run.Position, run.Length)
	if err == nil && object.Checksum(data) != run.Checksum {
		err = fmt.Errorf("%w: offsets %d to %d of stream %d fail their checksum", object.ErrDamaged, run.Start, run.End-1, run.Stream)
		return nil, ErrorIn(o, err)
	}
	return data, err
}

// ReadIndex reads and verifies an object's index, without the cache.
func ReadIndex(ctx context.Context, store storage.Store, o catalog.Object) (object.Index, error) {
	return object.RereadIfDamaged(func() (object.Index, error) {
		trailer, err := ReadRange(ctx, store, o, o.Size-o.TrailerSize, o.TrailerSize)
		if err != nil {
			return nil, err
		}
		index, err := object.ReadIndex(trailer, o.Size)
		return index, ErrorIn(o, err)
	})
}

// ReadRange reads bytes of an object. An object that is missing or too short gives [object.ErrDamaged].
func ReadRange(ctx context.Context, store storage.Store, o catalog.Object, position, length int64) ([]byte, error) {
	data, err := store.Get(ctx, o.Key, position, length)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		data, err = store.Get(ctx, o.Key, position, length)
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		err = fmt.Errorf("%w: it is missing", object.ErrDamaged)
	case errors.Is(err, io.ErrUnexpectedEOF):
		err = fmt.Errorf("%w: it is cut short", object.ErrDamaged)
	}
	return data, ErrorIn(o, err)
}

// ErrorIn adds an object's key to an error. It returns nil for nil.
func ErrorIn(o catalog.Object, err error) error {
	if err != nil {
		return fmt.Errorf("object %s: %w", o.Key, err)
	}
	return nil
}

// HoleError is for an offset that no run covers. That is always damage: compaction leaves gaps inside runs, never between them.
func HoleError(id catalog.StreamID, offset int64) error {
	return fmt.Errorf("%w: no object has offset %d of stream %d", object.ErrDamaged, offset, id)
}

// BatchError is for a stored batch whose records cannot be decoded.
func BatchError(b batch.Batch, err error) error {
	return fmt.Errorf("%w: the batch at offset %d: %w", object.ErrDamaged, b.BaseOffset(), err)
}

// Batches splits buffers, each of one or more whole batches, into their batches. An error ends the sequence.
func Batches(buffers [][]byte) iter.Seq2[batch.Batch, error] {
	return func(yield func(batch.Batch, error) bool) {
		for _, buffer := range buffers {
			for len(buffer) > 0 {
				b, rest, err := batch.First(buffer)
				if err != nil {
					yield(nil, fmt.Errorf("%w: %w", object.ErrDamaged, err))
					return
				}
				if !yield(b, nil) {
					return
				}
				buffer = rest
			}
		}
	}
}
