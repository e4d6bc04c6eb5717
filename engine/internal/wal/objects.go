package wal

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"sync"

	"github.com/pico/pico/engine/internal/object"
)

// replayWidth is how many entries a replay reads at once.
const replayWidth = 32

// Store is the part of an object store that a log needs.
type Store interface {
	Put(ctx context.Context, key string, parts [][]byte) error
	Get(ctx context.Context, key string, offset, length int64) ([]byte, error)
}

func entryKey(id ID, number int64) string { return fmt.Sprintf("%s%020d", id.Prefix(), number) }

type objectLog struct {
	id      ID
	store   Store
	confirm func(ctx context.Context, through int64) error
	keys    []string // of the entries since the last cut
}

// NewObjects starts an object log. The confirm function must record an entry's number in the catalog, and must fail
// if the log has been fenced.
func NewObjects(id ID, store Store, confirm func(ctx context.Context, through int64) error) Log {
	return &objectLog{id: id, store: store, confirm: confirm}
}

func (l *objectLog) Begin(e *Entry) func(context.Context) error {
	key, size := entryKey(l.id, e.Number), layOut(e, 0)
	l.keys = append(l.keys, key)
	frame := sync.OnceValue(func() [][]byte { return encode(l.id, e, size, 0) })
	return func(ctx context.Context) error { return l.store.Put(ctx, key, frame()) }
}

func (l *objectLog) Confirm(ctx context.Context, through int64) error { return l.confirm(ctx, through) }

func (l *objectLog) Cut() Range {
	r := Range{Keys: l.keys}
	l.keys = nil
	return r
}

// Traits sets EntryBytes so that a checkpoint is due after about 1,000 entries, which take a second to replay from S3.
func (*objectLog) Traits() Traits { return Traits{MaxUnconfirmed: 4, EntryBytes: 64 << 10} }

func (*objectLog) Close() {}

// ReplayObjects yields a fenced log's entries after checkpoint, and stops at the first missing entry. If that entry
// was confirmed, the log is damaged. An error ends the sequence.
func ReplayObjects(ctx context.Context, id ID, store Store, checkpoint, confirmed int64) iter.Seq2[*Entry, error] {
	type result struct {
		entry *Entry
		err   error
	}
	return func(yield func(*Entry, error) bool) {
		var readers sync.WaitGroup
		defer readers.Wait()
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		var window []chan result
		for number := checkpoint + 1; ; number++ {
			for len(window) < replayWidth {
				ahead, out := number+int64(len(window)), make(chan result, 1)
				window = append(window, out)
				readers.Go(func() {
					e, err := object.RereadIfDamaged(func() (*Entry, error) { return readEntry(ctx, id, store, ahead) })
					out <- result{e, err}
				})
			}
			r := <-window[0]
			window = window[1:]
			if errors.Is(r.err, fs.ErrNotExist) {
				if number > confirmed {
					return
				}
				r.err = fmt.Errorf("%w: %s is missing, and was acknowledged", object.ErrDamaged, entryKey(id, number))
			}
			if !yield(r.entry, r.err) || r.err != nil {
				return
			}
		}
	}
}

func readEntry(ctx context.Context, id ID, store Store, number int64) (*Entry, error) {
	key := entryKey(id, number)
	frame, err := store.Get(ctx, key, 0, -1)
	if err != nil {
		return nil, err
	}
	e, err := decode(id, number, frame)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", key, err)
	}
	return e, nil
}
