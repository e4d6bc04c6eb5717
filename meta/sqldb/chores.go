package sqldb

import (
	"context"
	"database/sql"
	"encoding/json"
	"slices"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/core"
)

// longestPatience is a day, after which a stream's producers may have expired.
const longestPatience = 24 * 60 * 60 * 1000

// policyColumns is a policy as a stream's row has it.
type policyColumns struct {
	text      string
	patience  sql.NullInt64
	compacted bool
}

func encodePolicy(p core.Policy) policyColumns {
	if p == (core.Policy{}) {
		return policyColumns{}
	}
	text, _ := json.Marshal(p) // its ratio has been checked, and nothing else could fail
	return policyColumns{string(text), sql.NullInt64{Int64: min(catalog.UpkeepDelay(p), longestPatience), Valid: true}, p.Compaction != nil}
}

// setPolicy is for the streams that meet a condition on one number. It makes them due.
func setPolicy(s *session, condition string, number int64, columns policyColumns) (changed int64, _ error) {
	if err := s.lock(`SELECT FROM streams WHERE `+condition+` ORDER BY number`, number); err != nil {
		return 0, err
	}
	return s.exec(`
		UPDATE streams SET policy = $2, patience = $3, compacted = $4, due = 0 WHERE `+condition, number, columns.text, columns.patience, columns.compacted)
}

func (c engineCatalog) SetPolicy(ctx context.Context, id core.StreamID, p core.Policy) error {
	return c.db.write(ctx, func(s *session) error {
		changed, err := setPolicy(s, `number = $1`, int64(id), encodePolicy(p))
		return orElse(changed, err, core.ErrNotFound)
	})
}

func (c engineCatalog) DueStreams(ctx context.Context, q catalog.DueQuery) ([]catalog.DueStream, error) {
	return list(ctx, c.db, func(row scanner, c *catalog.DueStream) error {
		return scanStream(row, &c.Stream, &c.Due, &c.Cleaning.Offset, &c.Cleaning.DirtySince, &c.Cleaning.TombstonesDue, &c.Bytes)
	}, `
		SELECT `+streamColumns+`, due, clean_offset, dirty_since, tombstones_due, CASE WHEN patience = 0 THEN (
			SELECT coalesce(sum(bytes), 0) FROM extents WHERE stream = streams.number AND extents.start_offset >= streams.start_offset
		) ELSE 0 END
		FROM streams WHERE compacted = $1 AND due IS NOT NULL AND due <= $2 AND (due, number) > ($3, $4) AND `+ownerOf("streams.number")+` = $6
		ORDER BY due, number LIMIT $5`, q.Compacted, q.By, q.AfterDue, int64(q.AfterID), q.Limit, q.Log)
}

func (c engineCatalog) RecordUpkeep(ctx context.Context, log int64, done []catalog.UpkeepResult) error {
	return c.db.writeMany(ctx, func(s *session) error {
		if err := lockLiveLog(s, log); err != nil || len(done) == 0 {
			return err
		}
		owned, err := ownedShards(s, log)
		own := slices.DeleteFunc(slices.Clone(done), func(d catalog.UpkeepResult) bool { return !owned[catalog.ShardOf(d.Of.ID)] })
		if err == nil {
			err = lockStreams(s, mapped(own, func(d catalog.UpkeepResult) core.StreamID { return d.Of.ID }))
		}
		if err == nil {
			err = advance(s, own)
		}
		if err != nil {
			return err
		}
		return execEach(s, own, `
			UPDATE streams SET state = $5, due = $6 /* FROM each */
			WHERE number = $1 AND policy = $2 AND applied_log = $3 AND applied_entry = $4 AND start_offset = $7`, func(d catalog.UpkeepResult) []any {
			due := sql.NullInt64{Int64: d.Due, Valid: d.Due != catalog.Never}
			return []any{int64(d.Of.ID), encodePolicy(d.Of.Policy).text, d.Of.Applied.Log, d.Of.Applied.Entry, d.State, due, max(d.Start, d.Of.Start)}
		})
	})
}

// advance records how far retention and compaction have come.
func advance(s *session, done []catalog.UpkeepResult) error {
	var advanced []catalog.UpkeepResult
	var trimmed, cleaned []core.StreamID
	for _, d := range done {
		if d.Start > d.Of.Start || d.Cleaning != d.Of.Cleaning {
			advanced = append(advanced, d)
		}
		if d.Start > d.Of.Start {
			trimmed = append(trimmed, d.Of.ID)
		}
		if d.Cleaning.Offset > max(d.Of.Cleaning.Offset, d.Of.Start) {
			cleaned = append(cleaned, d.Of.ID)
		}
	}
	err := execEach(s, advanced, `
		UPDATE streams SET start_offset = CASE WHEN start_offset = $7 AND $7 < $3 THEN $3 ELSE start_offset END,
			clean_offset = $4, dirty_since = $5, tombstones_due = $6 /* FROM each */
		WHERE number = $1 AND policy = $2`, func(d catalog.UpkeepResult) []any {
		return []any{int64(d.Of.ID), encodePolicy(d.Of.Policy).text, d.Start, d.Cleaning.Offset, d.Cleaning.DirtySince, d.Cleaning.TombstonesDue, d.Of.Start}
	})
	if err == nil {
		err = execEach(s, cleaned, `
			DELETE FROM aborted /* USING each */ WHERE stream = $1 AND marker_offset < (SELECT clean_offset FROM streams WHERE number = $1)`,
			func(id core.StreamID) []any { return only(int64(id)) })
	}
	if err != nil {
		return err
	}
	return execList(s, trimmed, markingUntidy(`number IN (...)`))
}
