package checkpoint

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/internal/dataobj"
	"github.com/pico/pico/engine/internal/state"
	"github.com/pico/pico/engine/internal/wal"
	"github.com/pico/pico/engine/internal/work"
	"github.com/pico/pico/internal/batch"
)

// A stream that may have lost its newest records must not give their offsets out again: a consumer that had read
// the lost records would pass over as many new ones. Nobody knows how many were lost, so the stream skips further
// than they can have reached. It first aborts its open transactions, whose records may be among the lost.
//
// A mirror of another cluster's partition skips nothing, since it copies the same records to the same offsets again.

// RunsAfterLoss returns the abort markers and the skip to append to a stream that may have lost records. Offsets up
// to used, which may be past the stream's end, are known to have been given out. A closed stream gets only the markers.
func RunsAfterLoss(id catalog.StreamID, s *state.State, used, now int64, skip bool) (runs []*wal.Run) {
	end := s.End
	add := func(b batch.Batch) { // the batch's leader epoch stays unknown, since no owner has written it
		runs = append(runs, &wal.Run{Batches: [][]byte{b}, Run: dataobj.RunOf(id, end, b, now)})
		end = b.NextOffset()
	}
	for _, p := range s.Producers() {
		if p.OpenFrom >= 0 {
			marker := batch.Marker(p.ID, p.Epoch, false, now)
			marker.SetBaseOffset(max(end, used))
			add(marker)
		}
	}
	if skip && !s.Closed {
		add(batch.Gap(max(end, used) + batch.SkippedOffsets))
	}
	return runs
}

// FinishLostLog ends the recovery of a log that cannot be read past the span. It checkpoints the span,
// makes the log's streams skip offsets, and marks the log as recovered.
func (c *Checkpointer) FinishLostLog(ctx context.Context, s *Span, now func() time.Time) error {
	if err := c.Checkpoint(ctx, s); err != nil {
		return err
	}
	last := s.Next()
	if err := c.skipLostOffsets(ctx, last, now); err != nil {
		return err
	}
	last.Final, last.abandoned = true, true
	return c.Checkpoint(ctx, last)
}

// skipLostOffsets commits a page of streams at a time, and leaves the log's checkpoint where it is. A stream that has
// skipped counts as having all the log's entries, so if this is interrupted, the next attempt does not skip it again.
func (c *Checkpointer) skipLostOffsets(ctx context.Context, empty *Span, clock func() time.Time) error {
	for from := catalog.StreamID(0); ; {
		var rows []catalog.Stream
		var skipping []catalog.StreamID
		err := c.Retrier.Do(ctx, work.Background, "list the streams of a lost log", func() (err error) {
			if rows, err = c.Catalog.StreamsFrom(ctx, from, partStreams); err == nil {
				skipping, err = c.Catalog.MustSkip(ctx, empty.Log, catalog.IDsOf(rows))
			}
			return err
		})
		if err != nil || len(rows) == 0 {
			return err
		}
		from = rows[len(rows)-1].ID + 1

		now, runs := clock().UnixMilli(), runsByStream{}
		for _, row := range rows {
			if _, skips := slices.BinarySearch(skipping, row.ID); !skips {
				continue
			}
			current, err := state.OfRow(row)
			if err != nil {
				return err
			}
			runs[row.ID] = RunsAfterLoss(row.ID, &current, row.Start, now, true)
			for _, run := range runs[row.ID] {
				run.Entry = math.MaxInt64
			}
		}
		commit, err := c.storePart(ctx, empty, skipping, runs, nil)
		if err != nil {
			return err
		}
		commit.Generation, commit.SkipLength = now, batch.SkippedOffsets
		if err := c.commit(ctx, commit); err != nil {
			return err
		}
	}
}
