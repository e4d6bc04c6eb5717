package sqldb

import (
	"context"
	"errors"
	"slices"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/core"
)

const (
	// rowsPerCommit is the size of a step, for work that would otherwise keep SQLite's one writer for long.
	rowsPerCommit = 4096
	// One transaction tidies up to tidyStreams, and stops after about tidyExtents.
	tidyStreams, tidyExtents = 256, 2048
	// A stream is folded after adding foldAfter extents. A row takes from fewestFolded to mostFolded.
	foldAfter, fewestFolded, mostFolded = 256, 16, 128
)

// markingUntidy is the statement that marks the streams that meet a condition, and are locked.
func markingUntidy(condition string) string {
	return `INSERT INTO untidy_streams SELECT number FROM streams WHERE ` + condition + ` ON CONFLICT DO NOTHING`
}

// An untidy stream that has been deleted starts and ends at [catalog.Never].
type untidy struct {
	id                core.StreamID
	start, end, loose int64
}

// PruneExtents has no row to lock of a deleted stream, but then only its shard's owner touches that.
func (c engineCatalog) PruneExtents(ctx context.Context, log int64, from core.StreamID) (next core.StreamID, err error) {
	if from == 1 {
		if err := c.db.finishDefaults(ctx); err != nil {
			return 0, err
		}
	}
	// An idle node should not take the writer.
	waiting, err := list(ctx, c.db, scanValue[int64],
		`SELECT number FROM untidy_streams AS u WHERE number >= $1 AND `+ownerOf("u.number")+` = $2 ORDER BY number LIMIT $3`, int64(from), log, tidyStreams)
	if err != nil || len(waiting) == 0 {
		return 0, err
	}
	err = c.db.writeMany(ctx, func(s *session) error {
		next = core.StreamID(waiting[len(waiting)-1] + 1)
		streams, err := lockUntidy(s, log, mapped(waiting, func(number int64) core.StreamID { return core.StreamID(number) }))
		t := &tidier{s: s, lost: ledger{}, budget: tidyExtents}
		for i := 0; i < len(streams) && t.budget > 0 && err == nil; i++ {
			var done bool
			if done, err = t.tidy(streams[i]); errors.Is(err, core.ErrDamaged) {
				done, err = true, nil // its readers and pico fsck say so, and the others must go on
			}
			if next = streams[i].id; done {
				next++
			}
		}
		if err != nil {
			return err
		}
		return t.lost.settle(s)
	})
	return next, err
}

// lockUntidy reads those of the streams that are still untidy, and the log's.
func lockUntidy(s *session, log int64, ids []core.StreamID) (streams []untidy, _ error) {
	if err := lockLiveLog(s, log); err != nil {
		return nil, err
	}
	if err := lockStreams(s, ids); err != nil {
		return nil, err
	}
	err := s.eachOfAll(appendTo(&streams, func(row scanner, u *untidy) error { return row.Scan((*int64)(&u.id), &u.start, &u.end, &u.loose) }), overList(s, ids, `
		SELECT u.number, coalesce(start_offset, $2), coalesce(end_offset, $2), coalesce(loose, 0)
		FROM untidy_streams AS u LEFT JOIN streams ON streams.number = u.number
		WHERE u.number IN (...) AND `+ownerOf("u.number")+` = $1 ORDER BY u.number`, log, int64(catalog.Never)))
	return streams, err
}

type tidier struct {
	s      *session
	lost   ledger
	budget int
}

// tidy reports false if the budget ended first.
func (t *tidier) tidy(u untidy) (done bool, err error) {
	if done, err = t.dropTrimmed(u); done && err == nil && u.loose >= foldAfter {
		done, err = t.fold(u.id)
	}
	if done && err == nil {
		done, err = t.dropSome(`
			DELETE FROM aborted WHERE stream = $1 AND marker_offset IN (
				SELECT marker_offset FROM aborted WHERE stream = $1 AND marker_offset < $2 ORDER BY marker_offset LIMIT $3)`, int64(u.id), u.start)
	}
	// Only on SQLite can offsets outlast their stream: see [topics.remove].
	if done && err == nil && u.end == catalog.Never && !t.s.postgres {
		done, err = t.dropSome(`DELETE FROM group_offsets WHERE rowid IN (SELECT rowid FROM group_offsets WHERE stream = $1 LIMIT $2)`, int64(u.id))
	}
	// A start can pass the checkpointed end, and then extents to drop are yet to come.
	if done && err == nil && u.start <= u.end {
		_, err = t.s.exec(`DELETE FROM untidy_streams WHERE number = $1`, int64(u.id))
	}
	return done, err
}

// dropSome runs a DELETE whose last parameter is the most rows that it may delete.
func (t *tidier) dropSome(statement string, args ...any) (done bool, _ error) {
	limit := max(t.budget, 1)
	dropped, err := t.s.exec(statement, append(args, limit)...)
	t.budget -= int(dropped)
	return int(dropped) < limit, err
}

func (t *tidier) dropTrimmed(u untidy) (done bool, _ error) {
	const rowsAtOnce = 8
	for t.budget > 0 {
		rows, err := extentRows(t.s, u.id, -1, rowsAtOnce)
		if rows = slices.DeleteFunc(rows, func(r extentRow) bool { return r[0].Start >= u.start }); err != nil || len(rows) == 0 {
			return true, err
		}
		all := slices.Concat(rows...)
		gone := len(all)
		if kept := slices.IndexFunc(all, func(x extent) bool { return x.End > u.start }); kept >= 0 {
			if gone = kept; all[kept].Start < u.start {
				t.lost.spoil(all[kept])
			}
		}
		if gone > 0 {
			t.lost.release(all[:gone]...)
			t.budget -= gone
			err = replaceRows(t.s, u.id, rows, all[gone:])
		}
		if err != nil || gone < len(all) || len(rows) < rowsAtOnce {
			return true, err
		}
	}
	return false, nil
}

// fold leaves the extents that a merge will replace.
func (t *tidier) fold(id core.StreamID) (done bool, _ error) {
	rows, err := collect(t.s, scanOnlyExtents, `
		SELECT `+extentColumns+` FROM extents JOIN objects ON objects.number = object
		WHERE stream = $1 AND settled ORDER BY end_offset LIMIT $2`, int64(id), tidyExtents)
	more, folded := len(rows) == tidyExtents, false
	for t.budget -= len(rows); len(rows) > 0 && err == nil; {
		count := 1
		for count < min(len(rows), mostFolded) && rows[count][0].Start == rows[count-1].end() {
			count++
		}
		if count >= fewestFolded {
			folded, err = true, replaceRows(t.s, id, rows[:count], slices.Concat(rows[:count]...))
		}
		rows = rows[count:]
	}
	if err != nil || more && folded {
		return false, err
	}
	_, err = t.s.exec(`UPDATE streams SET loose = 0 WHERE number = $1`, int64(id))
	return true, err
}
