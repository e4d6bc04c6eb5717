package checkpoint

import (
	"context"
	"math"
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
// than they can have reached. It first ends its open transactions, whose records may be among the lost.
//
// A mirror of another cluster's partition skips nothing, since it copies the same records to the same offsets again.

// An Ending says how to end a stream's open transactions, and whether the stream then skips. A closed stream never skips.
type Ending struct {
	// Commits reports whether the open transaction of a producer has committed. If it is nil, none has.
	Commits func(state.Producer, catalog.TransactionID) bool
	Skip    bool
	// Skipped, if set, is called if the stream does skip.
	Skipped func()
}

// runs returns the markers and the skip to append to a stream. The stream's start may be past its end, and then shows which
// offsets have been given out.
func (e Ending) runs(row catalog.Stream, now int64) (runs []*wal.Run, _ error) {
	s, err := state.OfRow(row)
	if err != nil {
		return nil, err
	}
	end := s.End
	add := func(b batch.Batch) { // the batch's leader epoch stays unknown, since no owner has written it
		// A stream that has these runs counts as having all the log's entries, so a second attempt does not add them again.
		runs = append(runs, &wal.Run{Entry: math.MaxInt64, Batches: [][]byte{b}, Run: dataobj.RunOf(row.ID, end, b, now)})
		end = b.NextOffset()
	}
	for _, p := range s.Producers() {
		if p.OpenFrom >= 0 {
			open := catalog.TransactionID{ProducerID: p.ID, Number: s.LastEndedTransaction(p.ID) + 1}
			marker := batch.Marker(p.ID, p.Epoch, e.Commits != nil && e.Commits(p, open), now)
			marker.SetBaseOffset(max(end, row.Start))
			add(marker)
		}
	}
	if e.Skip && !s.Closed {
		add(batch.Gap(max(end, row.Start) + batch.SkippedOffsets))
		if e.Skipped != nil {
			e.Skipped()
		}
	}
	return runs, nil
}

// FinishLostLog ends the recovery of a log that cannot be read past the span. It checkpoints the span,
// makes the log's streams skip offsets, and marks the log as recovered.
func (c *Checkpointer) FinishLostLog(ctx context.Context, s *Span, now func() time.Time) error {
	if err := c.Checkpoint(ctx, s); err != nil {
		return err
	}
	last := s.Next()
	err := c.EndStreams(ctx, last, now, func(_ catalog.Stream, owner int64) *Ending {
		if owner != s.Log {
			return nil
		}
		return &Ending{Skip: true}
	})
	if err != nil {
		return err
	}
	last.Final, last.Abandoned = true, true
	return c.Checkpoint(ctx, last)
}

// EndStreams gives each stream that is not a mirror the ending that choose returns for it, if any. It commits a page of streams
// at a time, as part of an empty span, and leaves the log's checkpoint where it is.
func (c *Checkpointer) EndStreams(
	ctx context.Context, empty *Span, clock func() time.Time, choose func(row catalog.Stream, owner int64) *Ending,
) error {
	for from := catalog.StreamID(0); ; {
		var rows []catalog.Stream
		var owners map[catalog.StreamID]int64
		err := c.Retrier.Do(ctx, work.Background, "list the streams", func() (err error) {
			if rows, err = c.Catalog.StreamsFrom(ctx, from, partStreams); err == nil {
				owners, err = c.Catalog.Owners(ctx, catalog.IDsOf(rows))
			}
			return err
		})
		if err != nil || len(rows) == 0 {
			return err
		}
		from = rows[len(rows)-1].ID + 1

		now, runs := clock().UnixMilli(), runsByStream{}
		for _, row := range rows {
			if owner, found := owners[row.ID]; !found {
				continue
			} else if ending := choose(row, owner); ending != nil {
				if runs[row.ID], err = ending.runs(row, now); err != nil {
					return err
				}
			}
		}
		commit, err := c.storeRows(ctx, empty, rows, runs, nil)
		if err == nil && len(commit.Streams) > 0 {
			commit.Generation, commit.SkipLength = now, batch.SkippedOffsets
			err = c.commit(ctx, commit)
		}
		if err != nil {
			return err
		}
	}
}
