package core

import (
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/internal/object"
	"github.com/pico/pico/engine/internal/wal"
	"github.com/pico/pico/internal/batch"
)

// Found is a record that a search by time led to. With none, every field is -1.
type Found struct {
	Offset, Timestamp int64
	LeaderEpoch       int32
}

// FindTime finds the first record whose timestamp, in Unix milliseconds, is at
// least the given one.
func (e *Engine) FindTime(ctx context.Context, id StreamID, timestamp int64) (Found, error) {
	return e.current.Load().search(ctx, id, timeSearch{least: timestamp})
}

// FindMaxTime finds the first record that has the stream's largest timestamp.
func (e *Engine) FindMaxTime(ctx context.Context, id StreamID) (Found, error) {
	t := e.current.Load()
	largest, err := t.search(ctx, id, timeSearch{forLargest: true})
	if err != nil || largest.Timestamp < 0 {
		return largest, err
	}
	return t.search(ctx, id, timeSearch{least: largest.Timestamp})
}

// A timeSearch goes through a stream in order, and passes over every extent, run
// and batch whose largest timestamp is below least.
type timeSearch struct {
	least int64
	// forLargest raises least at each find instead of stopping. It finds only the
	// timestamp, since it takes the word of whatever lies wholly past the start.
	forLargest bool

	start int64
	found Found
	done  bool
}

func (t *tenure) search(ctx context.Context, id StreamID, initial timeSearch) (Found, error) {
	for {
		s, err := t.lockStream(ctx, id)
		if err != nil {
			return Found{}, err
		}
		start, tailStart, tail := s.visible.Start, s.tailStart(), slices.Clone(s.tail)
		s.mu.Unlock()

		var search timeSearch
		complete := false
		err = t.twice(ctx, id, start, func() error {
			search = initial
			search.start, search.found = start, Found{-1, -1, -1}
			err := t.searchStored(ctx, id, &search, tailStart)
			if err == nil {
				err = search.inTail(tail, tailStart)
			}
			complete = err == nil
			return err
		})
		if complete || err != nil {
			return search.found, err
		}
	}
}

// enters reports whether the search must look inside what has these offsets.
func (s *timeSearch) enters(start, end, maxTimestamp int64) bool {
	if s.done || end <= s.start || maxTimestamp < s.least {
		return false
	}
	if s.forLargest && start >= s.start {
		s.record(Found{Timestamp: maxTimestamp})
		return false
	}
	return true
}

func (s *timeSearch) record(f Found) {
	s.found = f
	s.done = !s.forLargest || f.Timestamp == math.MaxInt64
	s.least = f.Timestamp + 1
}

func (t *tenure) searchStored(ctx context.Context, id StreamID, s *timeSearch, until int64) error {
	const pageSize = 256
	for from := s.start; from < until && !s.done; {
		extents, err := t.Catalog.Extents(ctx, catalog.ExtentQuery{Stream: id, From: from, MinTimestamp: s.least, Limit: pageSize})
		if err != nil {
			return err
		}
		for _, x := range extents {
			if from = x.End; s.enters(x.Start, x.End, x.MaxTimestamp) {
				if err := t.searchExtent(ctx, id, s, x); err != nil {
					return err
				}
			}
		}
		if len(extents) < pageSize {
			break
		}
	}
	return nil
}

func (t *tenure) searchExtent(ctx context.Context, id StreamID, s *timeSearch, x catalog.Extent) error {
	index, err := t.cache.Get(t.indexSource(x.Object)).Wait(ctx)
	if err != nil {
		return err
	}
	for run := range object.Index(index).Runs(int64(id), x.Start) {
		if run.Start < x.End && s.enters(run.Start, run.End, run.MaxTimestamp) {
			data, err := t.cache.Get(t.runSource(x.Object, run)).Wait(ctx)
			if err == nil {
				err = s.inBatches(data)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *timeSearch) inTail(tail []*wal.Run, from int64) error {
	s.start = max(s.start, from)
	for _, run := range tail {
		if s.enters(run.Start, run.End, run.MaxTimestamp) {
			if err := s.inBatches(run.Batches...); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *timeSearch) inBatches(pieces ...[]byte) error {
	for b, err := range batchesIn(pieces) {
		if err != nil {
			return err
		}
		if s.enters(b.BaseOffset(), b.NextOffset(), b.MaxTimestamp()) {
			if err := s.inRecords(b); err != nil {
				return fmt.Errorf("%w: the batch at offset %d: %w", ErrDamaged, b.BaseOffset(), err)
			}
		}
	}
	return nil
}

func (s *timeSearch) inRecords(b batch.Batch) error {
	for r, err := range b.Records() {
		if err != nil || s.done {
			return err
		}
		if r.Offset >= s.start && r.Timestamp >= s.least {
			s.record(Found{r.Offset, r.Timestamp, b.LeaderEpoch()})
		}
	}
	return nil
}
