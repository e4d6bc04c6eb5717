package core

import (
	"context"
	"math"
	"slices"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/internal/object"
	"github.com/pico/pico/engine/internal/state"
	"github.com/pico/pico/engine/internal/wal"
	"github.com/pico/pico/internal/batch"
)

// A stream that may have lost its newest records must not give their offsets out again: a consumer
// that had read them would pass over as many new ones. Nobody knows how many there were, so the stream skips
// further than they can have reached. It first aborts its open transactions, whose records may be among the lost.
//
// A mirror skips nothing, since it copies the same records to the same offsets again.

// runsAfterLoss returns what to append to a stream that may have lost records. Offsets up to used,
// which may be past its end, are known to have been given out. A closed stream takes no more records, so it only aborts.
func runsAfterLoss(id StreamID, s *state.State, used, now int64, skip bool) (runs []*wal.Run) {
	end := s.End
	add := func(b batch.Batch) { // its leader epoch stays unknown, as no owner has written it
		runs = append(runs, &wal.Run{Batches: [][]byte{b}, Run: object.Run{
			Stream: int64(id), Start: end, End: b.NextOffset(), MaxTimestamp: b.MaxTimestamp(), AppendTime: now,
			Length: int64(len(b)), Checksum: object.Checksum(b),
		}})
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

// isSkip reports whether a run is nothing but the last of [runsAfterLoss].
func isSkip(run object.Run) bool {
	return run.End-run.Start >= batch.SkippedOffsets && run.Length == batch.HeaderSize
}

// skipLostOffsets has each stream of an abandoned log skip, in commits that leave the log's checkpoint
// where it is. A stream that has skipped counts as having all the log's entries. So if this is cut
// short, the next attempt does not skip that stream again.
func (t *tenure) skipLostOffsets(ctx context.Context, log, checkpoint int64) error {
	for from := StreamID(0); ; {
		var rows []catalog.Stream
		var skipping []StreamID
		err := t.persist(ctx, backgroundWork, "list the streams of a lost log", func() (err error) {
			if rows, err = t.Catalog.StreamsFrom(ctx, from, partStreams); err == nil {
				skipping, err = t.Catalog.MustSkip(ctx, log, idsOf(rows))
			}
			return err
		})
		if err != nil || len(rows) == 0 {
			return err
		}
		from = rows[len(rows)-1].ID + 1
		now, runs := t.Now().UnixMilli(), map[StreamID][]*wal.Run{}
		for _, row := range rows {
			if _, skips := slices.BinarySearch(skipping, row.ID); !skips {
				continue
			}
			current, err := decodeState(row)
			if err != nil {
				return err
			}
			runs[row.ID] = runsAfterLoss(row.ID, &current, row.Start, now, true)
			for _, run := range runs[row.ID] {
				run.Entry = math.MaxInt64
			}
		}
		c, err := t.storePart(ctx, &span{log: log, from: checkpoint}, skipping, runs, nil)
		if err != nil {
			return err
		}
		c.Generation, c.SkipLength = now, batch.SkippedOffsets
		if err := t.commit(ctx, c); err != nil {
			return err
		}
	}
}

func idsOf(rows []catalog.Stream) []StreamID {
	ids := make([]StreamID, len(rows))
	for i, row := range rows {
		ids[i] = row.ID
	}
	return ids
}
