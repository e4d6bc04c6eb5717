package wal

import (
	"bytes"
	"context"
	"fmt"
	"iter"
	"sync"
	"sync/atomic"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/internal/object"
)

// These are how much of a row log a replay asks for at a time: from the catalog, and from the store.
const rowBytesPerRead, stagedBytesPerLoad = 16 << 20, 64 << 20

type rowLog struct {
	id        ID
	insert    func(context.Context, catalog.EntryRow) error
	confirmed atomic.Int64
}

// NewRows starts a row log. The insert function must store a row in the catalog, and must fail if the log has been fenced.
func NewRows(id ID, insert func(context.Context, catalog.EntryRow) error) Log {
	return &rowLog{id: id, insert: insert}
}

func (l *rowLog) Begin(e *Entry) func(context.Context) error {
	size := layOut(e, 0)
	frame := sync.OnceValue(func() []byte { return bytes.Join(encode(l.id, e, size, l.confirmed.Load()), nil) })
	return func(ctx context.Context) error {
		return l.insert(ctx, catalog.EntryRow{Number: e.Number, Frame: frame()})
	}
}

func (l *rowLog) Confirm(_ context.Context, through int64) error {
	l.confirmed.Store(through)
	return nil
}

// Cut has no keys to return. The catalog finds the rows that are checkpointed by itself.
func (*rowLog) Cut() Range { return Range{} }

func (*rowLog) Traits() Traits {
	return Traits{MaxUnconfirmed: catalog.InsertConnections, EntryBytes: 256}
}

func (*rowLog) Close() {}

// ReadRows yields a fenced log's entries after its checkpoint, several at a time, and stops at the first missing entry.
// Their staged batches are not loaded. An error ends the sequence.
func ReadRows(ctx context.Context, id ID, db catalog.Entries, log catalog.Log) iter.Seq2[[]*Entry, error] {
	return func(yield func([]*Entry, error) bool) {
		for after, next := log.Checkpoint, log.Checkpoint+1; ; {
			rows, err := db.ReadEntries(ctx, log.Number, after, rowBytesPerRead)
			if err == nil && len(rows) == 0 {
				return
			}
			var entries []*Entry
			if err == nil {
				entries, err = decodeRows(id, rows, next)
			}
			if len(entries) > 0 && !yield(entries, nil) {
				return
			}
			if err != nil {
				yield(nil, err)
				return
			}
			after, next = rows[len(rows)-1].Number, next+int64(len(entries))
		}
	}
}

// decodeRows returns the consecutive entries from next on. Rows after a missing entry were never acknowledged, unless
// one of them says that the missing entry was.
func decodeRows(id ID, rows []catalog.EntryRow, next int64) (entries []*Entry, _ error) {
	for _, row := range rows {
		if row.Number != next {
			if h, err := decodeHeader(id, row.Frame); err == nil && h.synced >= next {
				return entries, fmt.Errorf("%w: entry %d of the log is missing from the database, and was acknowledged", object.ErrDamaged, next)
			}
			continue
		}
		e, err := decode(id, next, row.Frame)
		if err != nil {
			return entries, fmt.Errorf("entry %d of the log, in the database: %w", next, err)
		}
		e.frame = [][]byte{row.Frame}
		entries, next = append(entries, e), next+1
	}
	return entries, nil
}

// WithStaged yields the entries one by one, with their staged batches loaded. A staged batch that cannot be loaded is
// damage, and never the log's end, because its object was stored before the entry was. An error ends the sequence.
func WithStaged(ctx context.Context, id ID, store Store, groups iter.Seq2[[]*Entry, error]) iter.Seq2[*Entry, error] {
	return func(yield func(*Entry, error) bool) {
		for group, err := range groups {
			for len(group) > 0 && err == nil {
				var loaded []*Entry
				loaded, err = loadEntries(ctx, id, store, group[:countToLoad(group)])
				for _, e := range loaded {
					if !yield(e, nil) {
						return
					}
				}
				clear(loaded) // the caller decides how long their memory is kept
				group = group[len(loaded):]
			}
			if err != nil {
				yield(nil, err)
				return
			}
		}
	}
}

// countToLoad is how many of the entries it takes to reach stagedBytesPerLoad.
func countToLoad(entries []*Entry) (count int) {
	for bytes := int64(0); count < len(entries) && bytes < stagedBytesPerLoad; count++ {
		for _, r := range entries[count].Runs {
			bytes += r.StagedBytes()
		}
	}
	return count
}
