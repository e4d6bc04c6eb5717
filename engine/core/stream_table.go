package core

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/internal/state"
)

const (
	// A sweep drops what has not been used since the last one. It comes after
	// sweepInterval, or sooner if sweepLoads streams have been loaded meanwhile.
	sweepInterval = 30 * time.Second
	sweepLoads    = 20_000
)

// streamTable is the streams that are loaded. Any other costs nothing.
type streamTable struct {
	// occupied is signalled by the first load, and crowded by too many.
	occupied, crowded chan struct{}

	mu    sync.RWMutex
	byID  map[StreamID]*stream
	loads int
}

func (table *streamTable) init() {
	table.occupied, table.crowded = make(chan struct{}, 1), make(chan struct{}, 1)
	table.byID = map[StreamID]*stream{}
}

func (table *streamTable) get(id StreamID) *stream {
	table.mu.RLock()
	defer table.mu.RUnlock()
	return table.byID[id]
}

func (table *streamTable) count() int {
	table.mu.RLock()
	defer table.mu.RUnlock()
	return len(table.byID)
}

// add returns the stream, and whether it is new, so that the caller must load it.
func (table *streamTable) add(id StreamID, epoch int32) (s *stream, added bool) {
	if s = table.get(id); s != nil {
		return s, false
	}
	table.mu.Lock()
	defer table.mu.Unlock()
	if s = table.byID[id]; s != nil {
		return s, false
	}
	s = &stream{id: id, epoch: epoch, loaded: make(chan struct{}), used: true}
	table.byID[id] = s
	notify(table.occupied)
	if table.loads++; table.loads%sweepLoads == 0 {
		notify(table.crowded)
	}
	return s, true
}

// drop removes s, which the caller has locked.
func (table *streamTable) drop(s *stream) {
	if s.dropped {
		return
	}
	s.dropped = true
	s.wake()
	table.mu.Lock()
	defer table.mu.Unlock()
	if delete(table.byID, s.id); len(table.byID) == 0 {
		table.byID = map[StreamID]*stream{} // a map never shrinks
	}
}

// each calls visit with each stream locked, and returns how many there were.
func (table *streamTable) each(visit func(*stream)) int {
	table.mu.RLock()
	streams := slices.Collect(maps.Values(table.byID))
	table.mu.RUnlock()
	for _, s := range streams {
		s.mu.Lock()
		visit(s)
		s.mu.Unlock()
	}
	return len(streams)
}

func (table *streamTable) wakeAll() { table.each((*stream).wake) }

// lockStream returns a stream, loaded and locked.
func (t *tenure) lockStream(ctx context.Context, id StreamID) (*stream, error) {
	for {
		lease, err := t.lease(catalog.ShardOf(id))
		if err != nil {
			return nil, err
		}
		s, added := t.streams.add(id, lease.Epoch)
		if added {
			row, err := t.readStream(ctx, id)
			if err := t.fillStream(s, row, err); err != nil {
				return nil, err
			}
		} else if !await(ctx, s.loaded) {
			return nil, unavailable(ctx.Err())
		}
		s.mu.Lock()
		// The lease is checked under the lock, or a watcher could miss its end, and an
		// append the last checkpoint.
		if t.epochs.Load()[catalog.ShardOf(id)] != s.epoch {
			t.streams.drop(s)
		}
		if !s.dropped && t.ctx.Err() == nil {
			s.used = true
			return s, nil
		}
		s.mu.Unlock()
	}
}

// Preload readies many streams with one call to the catalog, for a caller that is about to use them
// all. Whatever fails is met by that use.
func (e *Engine) Preload(ctx context.Context, ids []StreamID) {
	t := e.current.Load()
	var missing []*stream
	for _, id := range ids {
		if lease, err := t.lease(catalog.ShardOf(id)); err == nil && id > 0 {
			if s, added := t.streams.add(id, lease.Epoch); added {
				missing = append(missing, s)
			}
		}
	}
	if len(missing) == 0 {
		return
	}
	wanted := make([]StreamID, len(missing))
	for i, s := range missing {
		wanted[i] = s.id
	}
	rows, _ := t.readRows(ctx, wanted)
	byID := make(map[StreamID]catalog.Stream, len(rows))
	for _, row := range rows {
		byID[row.ID] = row
	}
	for _, s := range missing {
		row, found := byID[s.id]
		var err error
		if !found {
			err = ErrNotFound
		}
		_ = t.fillStream(s, row, err)
	}
}

// fillStream ends a load from the catalog, which has all of a stream that is not loaded.
// If that has failed, whoever else was waiting tries for itself.
func (t *tenure) fillStream(s *stream, row catalog.Stream, err error) error {
	defer close(s.loaded)
	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil {
		s.admitted, err = decodeState(row)
	}
	if err != nil {
		t.streams.drop(s)
		return err
	}
	s.visible = StreamInfo{Start: max(s.visible.Start, row.Start), End: row.End, Closed: s.admitted.Closed}
	s.ledger.firstOpen = s.admitted.FirstOpen()
	s.stabilize()
	return nil
}

func (t *tenure) readStream(ctx context.Context, id StreamID) (catalog.Stream, error) {
	rows, err := t.readRows(ctx, []StreamID{id})
	if len(rows) == 0 {
		return catalog.Stream{}, cmp.Or(err, ErrNotFound)
	}
	return rows[0], nil
}

func (t *tenure) readRows(ctx context.Context, ids []StreamID) ([]catalog.Stream, error) {
	rows, err := t.Catalog.Streams(ctx, ids)
	if err != nil {
		return nil, unavailable(err)
	}
	if !t.Shared && slices.ContainsFunc(rows, func(row catalog.Stream) bool { return row.Applied.Log > t.number }) {
		t.end(ErrFenced) // only a successor can have written this
		return nil, t.ended()
	}
	return rows, nil
}

func decodeState(row catalog.Stream) (state.State, error) {
	s, err := state.Decode(row.End, row.State)
	if err != nil {
		return s, fmt.Errorf("%w: the catalog's row of stream %d: %w", ErrDamaged, row.ID, err)
	}
	return s, nil
}

// sweep frees the memory of idle streams. With none loaded it has no timer.
func (t *tenure) sweep() error {
	for await(t.ctx, t.streams.occupied) {
		for loaded := 1; loaded > 0; {
			select {
			case <-time.After(sweepInterval):
			case <-t.streams.crowded:
			case <-t.ctx.Done():
				return nil
			}
			t.memory.evictOlder(time.Now().Add(-sweepInterval))
			loaded = t.streams.each(func(s *stream) {
				if !s.used && s.runs == 0 && len(s.watchers) == 0 {
					t.streams.drop(s)
				}
				s.used = false
			})
		}
	}
	return nil
}

// await reports whether signal came before ctx ended. If both have, it did.
func await(ctx context.Context, signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
	}
	select {
	case <-signal:
		return true
	case <-ctx.Done():
		return false
	}
}
