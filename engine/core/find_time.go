package core

import (
	"context"
	"math"
	"slices"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/internal/dataobj"
	"github.com/pico/pico/engine/internal/object"
	"github.com/pico/pico/engine/internal/wal"
	"github.com/pico/pico/internal/batch"
)

// Found is the record that a search by time found. If there was none, every field is -1.
type Found struct {
	Offset, Timestamp int64
	LeaderEpoch       int32
}

// A timeSearch goes through a stream in order, and passes over every extent, run
// and batch whose largest timestamp is below least.
type timeSearch struct {
	least int64
	// forLargest raises least at each find instead of stopping. It finds only the timestamp, not the offset,
	// since it trusts the MaxTimestamp of any extent, run or batch that lies wholly past the stream's start.
	forLargest bool

	start int64
	found Found
	done  bool
}

func (r *reader) search(ctx context.Context, id StreamID, initial timeSearch) (Found, error) {
	for {
		s, err := r.streams.lock(ctx, id)
		if err != nil {
			return Found{}, err
		}
		start, tailStart, tail := s.visible.Start, s.tailStart(), slices.Clone(s.tail)
		s.mu.Unlock()

		var search timeSearch
		complete := false
		err = r.readTwice(ctx, id, start, func() error {
			search = initial
			search.start, search.found = start, Found{-1, -1, -1}
			err := r.searchStored(ctx, id, &search, tailStart)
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

// enters reports whether the search must look inside an extent, run or batch.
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

func (r *reader) searchStored(ctx context.Context, id StreamID, s *timeSearch, until int64) error {
	const pageSize = 256
	for from, first := s.start, true; from < until && !s.done; first = false {
		var extents []catalog.Extent
		var err error
		if first { // a short stream needs no more than what is cached for its readers
			extents, err = r.streams.extents.from(ctx, id, from)
		} else {
			extents, err = r.life.catalog.Extents(ctx, catalog.ExtentQuery{Stream: id, From: from, MinTimestamp: s.least, Limit: pageSize})
		}
		if err != nil {
			return err
		}
		for _, x := range extents {
			from = x.End
			if s.enters(x.Start, x.End, x.MaxTimestamp) {
				if err := r.searchExtent(ctx, id, s, x); err != nil {
					return err
				}
			}
		}
		if !first && len(extents) < pageSize {
			break
		}
	}
	return nil
}

func (r *reader) searchExtent(ctx context.Context, id StreamID, s *timeSearch, x catalog.Extent) error {
	index, err := r.objects.Index(x.Object).Wait(ctx)
	if err != nil {
		return err
	}
	for run := range object.Index(index).Runs(int64(id), x.Start) {
		if run.Start < x.End && s.enters(run.Start, run.End, run.MaxTimestamp) {
			data, err := r.objects.Run(x.Object, run).Wait(ctx)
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

func (s *timeSearch) inBatches(buffers ...[]byte) error {
	for b, err := range dataobj.Batches(buffers) {
		if err != nil {
			return err
		}
		if s.enters(b.BaseOffset(), b.NextOffset(), b.MaxTimestamp()) {
			if err := s.inRecords(b); err != nil {
				return dataobj.BatchError(b, err)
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
