package core

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/internal/checkpoint"
	"github.com/pico/pico/engine/internal/state"
	"github.com/pico/pico/engine/internal/work"
)

// A sweep drops the streams that have not been used since the last sweep. It comes after
// sweepInterval, or sooner if sweepLoads streams have been loaded meanwhile.
const (
	sweepInterval = 30 * time.Second
	sweepLoads    = 20_000
	// tailLife is how long a tail stays while its memory is not needed. A tail keeps its stream
	// loaded, so with more than sweepLoads streams it stays only for sweepInterval.
	tailLife = 15 * time.Minute
)

// A streamTable is the streams that are loaded. It loads a stream from its row on first use, and drops it
// once it is idle and checkpointed, so any other stream costs no memory. It implements [upkeep.Streams].
type streamTable struct {
	life      *lifetime
	leases    *leases
	inCluster bool
	extents   *extentCache
	// anyLoaded is signalled by each load, and manyLoaded by every sweepLoads.
	anyLoaded, manyLoaded work.Signal

	// byID has a *stream for each StreamID. Readers on different cores share no lock in it.
	byID          sync.Map
	loaded, loads atomic.Int64
}

func newStreamTable(life *lifetime, leases *leases, inCluster bool) *streamTable {
	return &streamTable{
		life: life, leases: leases, inCluster: inCluster, extents: &extentCache{catalog: life.catalog},
		anyLoaded: work.NewSignal(), manyLoaded: work.NewSignal(),
	}
}

func (t *streamTable) get(id StreamID) *stream {
	found, _ := t.byID.Load(id)
	s, _ := found.(*stream)
	return s
}

func (t *streamTable) count() int { return int(t.loaded.Load()) }

// add returns the stream, and whether it is new. The caller must fill a new stream.
func (t *streamTable) add(id StreamID, epoch int32) (s *stream, added bool) {
	if s = t.get(id); s != nil {
		return s, false
	}
	s = &stream{id: id, epoch: epoch, loaded: make(chan struct{}), used: true}
	if other, found := t.byID.LoadOrStore(id, s); found {
		return other.(*stream), false
	}
	t.loaded.Add(1)
	t.anyLoaded.Notify()
	if t.loads.Add(1)%sweepLoads == 0 {
		t.manyLoaded.Notify()
	}
	return s, true
}

// drop removes s, which the caller has locked.
func (t *streamTable) drop(s *stream) {
	if s.dropped {
		return
	}
	s.dropped = true
	s.wake()
	t.byID.Delete(s.id)
	t.loaded.Add(-1)
}

func (t *streamTable) ifLoaded(id StreamID, visit func(*stream)) {
	if s := t.get(id); s != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		visit(s)
	}
}

// each calls visit with each stream locked, and returns how many there were.
func (t *streamTable) each(visit func(*stream)) (count int) {
	for _, found := range t.byID.Range {
		s := found.(*stream)
		s.mu.Lock()
		visit(s)
		s.mu.Unlock()
		count++
	}
	return count
}

// lock returns a stream, loaded and locked.
func (t *streamTable) lock(ctx context.Context, id StreamID) (*stream, error) {
	for {
		lease, err := t.leases.get(catalog.ShardOf(id))
		if err != nil {
			return nil, err
		}
		s, added := t.add(id, lease.Epoch)
		if added {
			row, err := t.readRow(ctx, id)
			if err := t.fill(ctx, s, row, err); err != nil {
				return nil, err
			}
		} else if !work.Await(ctx, s.loaded) {
			return nil, work.Unavailable(ctx.Err())
		}
		s.mu.Lock()
		// The lease is checked again under the lock. Otherwise a watcher could miss the
		// end of the lease, and an append could miss the shard's last checkpoint.
		if t.leases.epoch(lease.Shard) != s.epoch {
			t.drop(s)
		}
		if !s.dropped && t.life.ctx.Err() == nil {
			s.used = true
			return s, nil
		}
		s.mu.Unlock()
	}
}

func (t *streamTable) preload(ctx context.Context, ids []StreamID) {
	var missing []*stream
	var wanted []StreamID
	for _, id := range ids {
		if lease, err := t.leases.get(catalog.ShardOf(id)); err == nil && id > 0 {
			if s, added := t.add(id, lease.Epoch); added {
				missing, wanted = append(missing, s), append(wanted, id)
			}
		}
	}
	if len(missing) == 0 {
		return
	}
	rows, _ := t.readRows(ctx, wanted)
	byID := make(map[StreamID]catalog.Stream, len(rows))
	for _, row := range rows {
		byID[row.ID] = row
	}
	for _, s := range missing {
		if row, found := byID[s.id]; found {
			_ = t.fill(ctx, s, row, nil)
		} else {
			_ = t.fill(ctx, s, row, ErrNotFound) // whoever next uses the stream loads it again, and gets the real error
		}
	}
}

// fill ends the load of a new stream. The row is current, since a stream stays loaded until its last append is
// checkpointed. If the load has failed, the stream is dropped, and each caller that was waiting tries for itself.
func (t *streamTable) fill(ctx context.Context, s *stream, row catalog.Stream, err error) error {
	defer close(s.loaded)
	var stored state.State
	if err == nil {
		stored, err = checkpoint.WholeState(ctx, row, t.readArchives)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil {
		t.drop(s)
		return err
	}
	s.admitted = stored
	s.visible = StreamInfo{Start: max(s.visible.Start, row.Start), End: row.End, Closed: s.admitted.Closed}
	s.transactions.firstOpen = s.admitted.FirstOpen()
	s.transactions.updateStable(&s.visible)
	return nil
}

func (t *streamTable) readArchives(ctx context.Context, ids []StreamID) (map[StreamID][]byte, error) {
	archives, err := t.life.catalog.Archives(ctx, ids)
	return archives, work.Unavailable(err)
}

func (t *streamTable) readRow(ctx context.Context, id StreamID) (catalog.Stream, error) {
	rows, err := t.readRows(ctx, []StreamID{id})
	if len(rows) == 0 {
		return catalog.Stream{}, cmp.Or(err, ErrNotFound)
	}
	return rows[0], nil
}

func (t *streamTable) readRows(ctx context.Context, ids []StreamID) ([]catalog.Stream, error) {
	rows, err := t.life.catalog.Streams(ctx, ids)
	if err != nil {
		return nil, work.Unavailable(err)
	}
	if !t.inCluster && slices.ContainsFunc(rows, func(row catalog.Stream) bool { return row.Applied.Log > t.life.log }) {
		t.life.end(ErrFenced) // only an engine that has taken over can have written this row
		return nil, t.life.ended()
	}
	return rows, nil
}

// sweep drops idle streams until the term ends. Before each sweep it calls
// evictOlder, to empty the tails that keep streams loaded. With no stream loaded it has no timer.
func (t *streamTable) sweep(evictOlder func(than time.Time)) {
	for work.Await(t.life.ctx, t.anyLoaded) {
		for loaded := 1; loaded > 0; {
			select {
			case <-time.After(sweepInterval):
			case <-t.manyLoaded:
			case <-t.life.ctx.Done():
				return
			}
			life := tailLife
			if t.count() >= sweepLoads {
				life = sweepInterval
			}
			evictOlder(time.Now().Add(-life))
			loaded = t.each(func(s *stream) {
				if !s.used && s.runs == 0 && len(s.watchers) == 0 {
					t.drop(s)
				}
				s.used = false
			})
		}
	}
}

func (t *streamTable) dropUnowned() {
	t.each(func(s *stream) {
		if !t.Owns(s.id) {
			t.extents.forget(s.id) // the next owner may compact the stream, and then give it back
			t.drop(s)
		}
	})
}

// trim raises a stream's start in the catalog, and then in memory.
func (t *streamTable) trim(ctx context.Context, id StreamID, start int64) error {
	s, err := t.lock(ctx, id)
	if err != nil {
		return err
	}
	info := s.visible
	s.mu.Unlock()
	if start < 0 || start > info.End {
		return t.life.outOfRange(ctx, start, info)
	}
	err = t.life.catalog.Trim(ctx, catalog.Lease{Shard: catalog.ShardOf(id), Epoch: s.epoch}, id, start)
	if errors.Is(err, ErrFenced) {
		return fmt.Errorf("%w: %w", ErrNotOwner, err)
	}
	if err == nil {
		t.RaiseStart(id, start)
	}
	return unavailableUnlessGone(err)
}

func (t *streamTable) Owns(id StreamID) bool { return t.leases.owns(catalog.ShardOf(id)) }

func (t *streamTable) IsLoaded(id StreamID) bool { return t.get(id) != nil }

func (t *streamTable) RaiseStart(id StreamID, start int64) {
	t.ifLoaded(id, func(s *stream) {
		s.visible.Start = max(s.visible.Start, start)
		s.transactions.updateStable(&s.visible)
		s.wake()
	})
}

func (t *streamTable) MarkCompacted(id StreamID, offset int64) {
	t.extents.forget(id)
	t.ifLoaded(id, func(s *stream) { s.compacted = max(s.compacted, offset) })
}
