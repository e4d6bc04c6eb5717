package enginesql

import (
	"context"
	"database/sql"
	"slices"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/meta/internal/db"
	"github.com/pico/pico/meta/internal/tables"
)

func (c engineCatalog) SetPolicy(ctx context.Context, id catalog.StreamID, p catalog.Policy) error {
	return c.db.Write(ctx, func(s *db.Session) {
		s.Journal(db.BeforeReturn)
		if found := tables.SetPolicy(s, `number = $1`, int64(id), tables.EncodePolicy(p)); !found {
			s.Fail(catalog.ErrNotFound)
		}
	})
}

func (c engineCatalog) DueStreams(ctx context.Context, q catalog.DueQuery) ([]catalog.DueStream, error) {
	return db.List(ctx, c.db, func(row db.Row, c *catalog.DueStream) error {
		return scanStream(row, &c.Stream, &c.Due, &c.Cleaning.Offset, &c.Cleaning.DirtySince, &c.Cleaning.TombstonesDue, &c.Bytes)
	}, `
		SELECT `+streamColumns+`, due, clean_offset, dirty_since, tombstones_due, CASE WHEN patience = 0 THEN (
			SELECT coalesce(sum(bytes), 0) FROM extents WHERE stream = streams.number AND extents.start_offset >= streams.start_offset
		) ELSE 0 END
		FROM streams WHERE compacted = $1 AND due IS NOT NULL AND due <= $2 AND (due, number) > ($3, $4) AND `+tables.OwnerOf("streams.number")+` = $6
		ORDER BY due, number LIMIT $5`, q.Compacted, q.By, q.AfterDue, int64(q.AfterID), q.Limit, q.Log)
}

func (c engineCatalog) RecordUpkeep(ctx context.Context, log int64, done []catalog.UpkeepResult) error {
	return c.db.WriteMany(ctx, func(s *db.Session) {
		lockLiveLog(s, log)
		if len(done) == 0 {
			return
		}
		owned := ownedShards(s, log)
		own := slices.DeleteFunc(slices.Clone(done), func(d catalog.UpkeepResult) bool { return !owned[catalog.ShardOf(d.Of.ID)] })
		tables.LockStreams(s, db.Map(own, func(d catalog.UpkeepResult) catalog.StreamID { return d.Of.ID }))
		advance(s, own)
		const unchanged = `number = $1 AND policy = $2 AND applied_log = $3 AND applied_entry = $4 AND start_offset = $5`
		asRead := func(d catalog.UpkeepResult) []any {
			return []any{int64(d.Of.ID), tables.EncodePolicy(d.Of.Policy).Text, d.Of.Applied.Log, d.Of.Applied.Entry, max(d.Start, d.Of.Start)}
		}
		db.ExecEach(s, own, `UPDATE streams SET state = $6, due = $7 /* FROM each */ WHERE `+unchanged, func(d catalog.UpkeepResult) []any {
			return append(asRead(d), d.State, sql.NullInt64{Int64: d.Due, Valid: d.Due != catalog.Never})
		})
		db.ExecEach(s, slices.DeleteFunc(own, func(d catalog.UpkeepResult) bool { return !d.DropsArchive }),
			`DELETE FROM stream_archives /* USING each */ WHERE stream = $1 AND EXISTS (SELECT 1 FROM streams WHERE `+unchanged+`)`, asRead)
	})
}

// advance records how far retention and compaction have come.
func advance(s *db.Session, done []catalog.UpkeepResult) {
	var advanced []catalog.UpkeepResult
	var trimmed, cleaned []catalog.StreamID
	for _, d := range done {
		if d.Start > d.Of.Start || d.Cleaning != d.Of.Cleaning {
			advanced = append(advanced, d)
		}
		if d.Start > d.Of.Start {
			s.Journal(db.BeforeReturn)
			trimmed = append(trimmed, d.Of.ID)
		}
		if d.Cleaning.Offset > max(d.Of.Cleaning.Offset, d.Of.Start) {
			cleaned = append(cleaned, d.Of.ID)
		}
	}
	db.ExecEach(s, advanced, `
		UPDATE streams SET start_offset = CASE WHEN start_offset = $7 AND $7 < $3 THEN $3 ELSE start_offset END,
			clean_offset = $4, dirty_since = $5, tombstones_due = $6 /* FROM each */
		WHERE number = $1 AND policy = $2`, func(d catalog.UpkeepResult) []any {
		policy := tables.EncodePolicy(d.Of.Policy).Text
		return []any{int64(d.Of.ID), policy, d.Start, d.Cleaning.Offset, d.Cleaning.DirtySince, d.Cleaning.TombstonesDue, d.Of.Start}
	})
	db.ExecEach(s, cleaned, `
		DELETE FROM aborted /* USING each */ WHERE stream = $1 AND marker_offset < (SELECT clean_offset FROM streams WHERE number = $1)`,
		func(id catalog.StreamID) []any { return db.OneArgument(int64(id)) })
	db.ExecList(s, trimmed, tables.MarkForPruning(`number IN (...)`))
}

const (
	// One transaction prunes up to pruneStreams streams, and stops after about pruneExtents extents.
	pruneStreams, pruneExtents = 256, 2048
	// A stream is folded after it gains foldAfter extents. A folded row holds from fewestFolded to mostFolded extents.
	foldAfter, fewestFolded, mostFolded = 256, 16, 128
)

// A prunable is a stream that is queued for pruning. A deleted stream starts and ends at [catalog.Never].
type prunable struct {
	id                catalog.StreamID
	start, end, loose int64
}

// PruneExtents cannot lock a deleted stream, which has no row. That is safe: only its shard's owner touches its
// extents.
func (c engineCatalog) PruneExtents(ctx context.Context, log int64, from catalog.StreamID) (next catalog.StreamID, err error) {
	if from == 1 {
		if err := c.finishDefaults(ctx); err != nil {
			return 0, err
		}
	}
	// An idle node should not take the writer.
	waiting, err := db.List(ctx, c.db, db.ScanValue[catalog.StreamID],
		`SELECT number FROM untidy_streams AS u WHERE number >= $1 AND `+tables.OwnerOf("u.number")+` = $2 ORDER BY number LIMIT $3`,
		int64(from), log, pruneStreams)
	if err != nil || len(waiting) == 0 {
		return 0, err
	}
	err = c.db.WriteMany(ctx, func(s *db.Session) {
		next = waiting[len(waiting)-1] + 1
		streams := lockPrunable(s, log, waiting)
		p := &pruner{s: s, lost: losses{}, budget: pruneExtents}
		for i := 0; i < len(streams) && p.budget > 0 && !s.Failed(); i++ {
			next = streams[i].id
			if done := p.prune(streams[i]); done {
				next++
			}
		}
		p.lost.save(s)
	})
	return next, err
}

// lockPrunable locks the streams, and returns those that are still queued and still belong to the log.
func lockPrunable(s *db.Session, log int64, ids []catalog.StreamID) (streams []prunable) {
	lockLiveLog(s, log)
	tables.LockStreams(s, ids)
	scan := func(row db.Row, u *prunable) error { return row.Scan((*int64)(&u.id), &u.start, &u.end, &u.loose) }
	s.QueryAll(db.AppendTo(&streams, scan), db.ForList(s, ids, `
		SELECT u.number, coalesce(start_offset, $2), coalesce(end_offset, $2), coalesce(loose, 0)
		FROM untidy_streams AS u LEFT JOIN streams ON streams.number = u.number
		WHERE u.number IN (...) AND `+tables.OwnerOf("u.number")+` = $1 ORDER BY u.number`, log, int64(catalog.Never)))
	return streams
}

type pruner struct {
	s      *db.Session
	lost   losses
	budget int
}

// prune reports false if the budget ran out before the stream was finished.
func (p *pruner) prune(u prunable) (done bool) {
	done, damaged := p.dropTrimmed(u)
	if damaged {
		return true // skip the stream; its readers and pico fsck report the damage
	}
	if done && u.loose >= foldAfter {
		done = p.fold(u.id)
	}
	if done {
		done = p.dropSome(`
			DELETE FROM aborted WHERE stream = $1 AND marker_offset IN (
				SELECT marker_offset FROM aborted WHERE stream = $1 AND marker_offset < $2 ORDER BY marker_offset LIMIT $3)`, int64(u.id), u.start)
	}
	// Only on SQLite can committed offsets outlive their stream: see how package topicsql deletes a topic.
	if done && u.end == catalog.Never && !p.s.Postgres {
		done = p.dropSome(`DELETE FROM group_offsets WHERE rowid IN (SELECT rowid FROM group_offsets WHERE stream = $1 LIMIT $2)`, int64(u.id))
	}
	// If the start is past the checkpointed end, more extents will need dropping later, so the stream stays queued.
	if done && u.start <= u.end {
		p.s.Exec(`DELETE FROM untidy_streams WHERE number = $1`, int64(u.id))
	}
	return done
}

// dropSome runs a DELETE whose last parameter is the most rows that it may delete.
func (p *pruner) dropSome(statement string, args ...any) (done bool) {
	limit := max(p.budget, 1)
	dropped := int(p.s.Exec(statement, append(args, limit)...))
	p.budget -= dropped
	return dropped < limit
}

// dropTrimmed deletes the extents that end at or before the stream's start.
func (p *pruner) dropTrimmed(u prunable) (done, damaged bool) {
	const rowsAtOnce = 8
	for p.budget > 0 {
		rows, damaged := firstRows(p.s, u.id, rowsAtOnce)
		if damaged {
			return false, true
		}
		rows = slices.DeleteFunc(rows, func(r extentRow) bool { return r[0].Start >= u.start })
		all := slices.Concat(rows...)
		gone := len(all)
		if kept := slices.IndexFunc(all, func(x extent) bool { return x.End > u.start }); kept >= 0 {
			gone = kept
			if all[kept].Start < u.start {
				p.lost.addDeadBytes(all[kept])
			}
		}
		if gone > 0 {
			p.lost.release(all[:gone]...)
			p.budget -= gone
			replaceRows(p.s, u.id, rows, all[gone:])
		}
		if gone < len(all) || len(rows) < rowsAtOnce {
			return true, false
		}
	}
	return false, false
}

// fold packs consecutive extents into single rows. It skips objects that are not full-sized, which a merge will replace.
func (p *pruner) fold(id catalog.StreamID) (done bool) {
	rows := db.Collect(p.s, func(row db.Row, into *extentRow) error { return scanExtents(row, into) }, `
		SELECT `+extentColumns+` FROM extents JOIN objects ON objects.number = object
		WHERE stream = $1 AND settled ORDER BY end_offset LIMIT $2`, int64(id), pruneExtents)
	more, folded := len(rows) == pruneExtents, false
	p.budget -= len(rows)
	for len(rows) > 0 {
		count := 1
		for count < min(len(rows), mostFolded) && rows[count][0].Start == rows[count-1].end() {
			count++
		}
		if count >= fewestFolded {
			replaceRows(p.s, id, rows[:count], slices.Concat(rows[:count]...))
			folded = true
		}
		rows = rows[count:]
	}
	if more && folded {
		return false
	}
	p.s.Exec(`UPDATE streams SET loose = 0 WHERE number = $1`, int64(id))
	return true
}
