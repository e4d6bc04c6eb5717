package enginesql

import (
	"context"
	"fmt"
	"slices"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/meta/internal/db"
	"github.com/pico/pico/meta/internal/tables"
)

// restoredPerStep keeps a transaction well inside Postgres's timeouts.
const restoredPerStep = 2048

func (c engineCatalog) Restore(ctx context.Context, r catalog.Restoration) error {
	steps := []db.Work{func(s *db.Session) { reset(s, r) }}
	for objects := range slices.Chunk(r.Objects, restoredPerStep) {
		steps = append(steps, func(s *db.Session) { restoreObjects(s, objects) })
	}
	for streams := range slices.Chunk(r.Streams, restoredPerStep) {
		steps = append(steps, func(s *db.Session) { restoreStreams(s, streams) })
	}
	for _, step := range steps {
		if err := c.db.Write(ctx, step); err != nil {
			return err
		}
	}
	return nil
}

// reset discards everything that may be stale in a backup. Epochs jump past those in the backup and in the records, log
// numbers jump too, producer ids jump by a random amount, and every transactional id gets a new producer.
func reset(s *db.Session, r catalog.Restoration) {
	if s.Postgres {
		s.Exec(`SET LOCAL statement_timeout = 0`)
	}
	floor := min(r.LastEpoch, 1<<29) // a batch's epoch includes its topic's base, and must have room for it again
	for _, statement := range []string{
		`DELETE FROM extents`, `DELETE FROM objects`, `DELETE FROM untidy_streams`, `DELETE FROM logs`, `DELETE FROM nodes`,
		`DELETE FROM aborted WHERE NOT EXISTS (SELECT 1 FROM streams WHERE number = stream)`,
		`DELETE FROM pending_offsets`, `DELETE FROM transaction_streams`, `DELETE FROM transactions`,
		fmt.Sprintf(`UPDATE shards SET owner = NULL, epoch = 1000000 + CASE WHEN epoch > %d THEN epoch ELSE %[1]d END`, floor),
		`UPDATE counters SET last = last + 1000000 WHERE name = 'log'`,
		fmt.Sprintf(`UPDATE counters SET last = last + %d WHERE name = 'producer'`, tables.ProducerLeap()),
	} {
		s.Exec(statement)
	}
	db.ExecEach(s, [][]any{{"stream", int64(r.LastStream)}, {"marker", r.LastStamp}},
		`UPDATE counters SET last = $2 /* FROM each */ WHERE name = $1 AND last < $2`, slices.Clip)
}

func restoreObjects(s *db.Session, objects []catalog.LiveObject) {
	const noLog = 0
	addObjects(s, noLog, db.Map(objects, func(o catalog.LiveObject) string { return o.Key }))
	makeLive(s, noLog, objects)
}

func restoreStreams(s *db.Session, streams []catalog.RestoredStream) {
	var extents []streamExtent
	var updates []catalog.StreamUpdate
	for _, stream := range streams {
		for _, x := range stream.Extents {
			extents = append(extents, streamExtent{stream.ID, x})
		}
		updates = append(updates, catalog.StreamUpdate{ID: stream.ID, Aborted: stream.Aborted})
	}
	for chunk := range slices.Chunk(extents, restoredPerStep) {
		putExtents(s, chunk, objectNumbers(s, db.Map(chunk, func(x streamExtent) string { return x.Object.Key })))
	}
	db.ExecEach(s, streams, `
		UPDATE streams SET start_offset = $2, end_offset = $3, state = $4, loose = $5, due = 0 /* FROM each */ WHERE number = $1`,
		func(r catalog.RestoredStream) []any {
			return []any{int64(r.ID), r.Start, r.End, r.State, len(r.Extents)}
		})
	addAborted(s, updates)
	db.ExecList(s, idsOf(updates), tables.MarkForPruning(`number IN (...) AND end_offset > 0`))
}
