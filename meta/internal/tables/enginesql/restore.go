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

// resetStatements discards everything that may be stale in a backup. Epochs jump past those in the backup and in the
// records, producer ids jump by a random amount, and every transactional id gets a new producer.
func resetStatements(lastEpoch int32) []string {
	floor := min(lastEpoch, 1<<29) // a batch's epoch includes its topic's base, and must have room for it again
	return []string{
		`DELETE FROM extents`, `DELETE FROM objects`, `DELETE FROM untidy_streams`, `DELETE FROM logs`, `DELETE FROM nodes`,
		`DELETE FROM aborted WHERE NOT EXISTS (SELECT 1 FROM streams WHERE number = stream)`,
		`DELETE FROM pending_offsets`, `DELETE FROM transaction_streams`, `DELETE FROM transactions`,
		fmt.Sprintf(`UPDATE shards SET owner = NULL, epoch = 1000000 + CASE WHEN epoch > %d THEN epoch ELSE %[1]d END`, floor),
		fmt.Sprintf(`UPDATE counters SET last = last + %d WHERE name = 'producer'`, tables.ProducerLeap()),
	}
}

func (c engineCatalog) Restore(ctx context.Context, r catalog.Restoration) error {
	err := c.db.Write(ctx, func(s *db.Session) error {
		statements := resetStatements(r.LastEpoch)
		if s.Postgres {
			statements = slices.Insert(statements, 0, `SET LOCAL statement_timeout = 0`)
		}
		if err := s.ExecSeries(statements); err != nil {
			return err
		}
		return db.ExecEach(s, [][]any{{"stream", int64(r.LastStream)}, {"marker", r.LastStamp}},
			`UPDATE counters SET last = $2 /* FROM each */ WHERE name = $1 AND last < $2`, slices.Clip)
	})
	for objects := range slices.Chunk(r.Objects, restoredPerStep) {
		if err == nil {
			err = c.db.Write(ctx, func(s *db.Session) error { return restoreObjects(s, objects) })
		}
	}
	for streams := range slices.Chunk(r.Streams, restoredPerStep) {
		if err == nil {
			err = c.db.Write(ctx, func(s *db.Session) error { return restoreStreams(s, streams) })
		}
	}
	return err
}

func restoreObjects(s *db.Session, objects []catalog.LiveObject) error {
	const noLog = 0
	err := addObjects(s, noLog, db.Map(objects, func(o catalog.LiveObject) string { return o.Key }))
	if err == nil {
		_, err = makeLive(s, noLog, objects)
	}
	return err
}

func restoreStreams(s *db.Session, streams []catalog.RestoredStream) error {
	var extents []streamExtent
	for _, stream := range streams {
		for _, x := range stream.Extents {
			extents = append(extents, streamExtent{stream.ID, x})
		}
	}
	for chunk := range slices.Chunk(extents, restoredPerStep) {
		numbers, err := objectNumbers(s, db.Map(chunk, func(x streamExtent) string { return x.Object.Key }))
		if err == nil {
			err = putExtents(s, chunk, numbers)
		}
		if err != nil {
			return err
		}
	}
	err := db.ExecEach(s, streams, `
		UPDATE streams SET start_offset = $2, end_offset = $3, state = $4, loose = $5, due = 0 /* FROM each */ WHERE number = $1`,
		func(r catalog.RestoredStream) []any {
			return []any{int64(r.ID), r.Start, r.End, r.State, len(r.Extents)}
		})
	if err == nil {
		err = addAborted(s, db.Map(streams, func(r catalog.RestoredStream) catalog.StreamUpdate {
			return catalog.StreamUpdate{ID: r.ID, Aborted: r.Aborted}
		}))
	}
	if err != nil {
		return err
	}
	ids := db.Map(streams, func(r catalog.RestoredStream) catalog.StreamID { return r.ID })
	return db.ExecList(s, ids, tables.MarkForPruning(`number IN (...) AND end_offset > 0`))
}
