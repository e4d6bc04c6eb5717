package enginesql

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/pico/pico/broker/txn"
	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/meta/internal/db"
	"github.com/pico/pico/meta/internal/tables"
)

func (c engineCatalog) Commit(ctx context.Context, cp catalog.Checkpoint) error {
	return c.db.WriteMany(ctx, func(s *db.Session) {
		if done := checkLogs(s, cp); done {
			return
		}
		moved, repeated := moveStreams(s, cp.Streams)
		if !repeated {
			addExtents(s, cp, moved)
			addAborted(s, moved)
			replaceArchives(s, moved)
		}
		if cp.SkipLength > 0 {
			moveGroupsPastSkips(s, moved, cp.SkipLength)
		}
		moveLog(s, cp)
	})
}

// checkLogs locks the rows that guard a checkpoint. It reports done if the log is already where the checkpoint would
// leave it. The log's entries determine everything that a checkpoint does, so it does not matter whether an earlier
// attempt or another node got it there.
func checkLogs(s *db.Session, c catalog.Checkpoint) (done bool) {
	state, checkpoint := lockLog(s, c.Log)
	if c.Final && state == catalog.LogRecovered && checkpoint == c.Through {
		return true
	}
	if c.Log != c.By || state != catalog.LogLive {
		lockLiveLog(s, c.By)
	}
	switch {
	case c.Log != c.By && state != catalog.LogFenced:
		s.Fail(fmt.Errorf("%w: log %d is %s", catalog.ErrConflict, c.Log, state))
	case checkpoint == c.From:
	case checkpoint == c.Through && !c.Final:
		return true
	default:
		s.Fail(fmt.Errorf("%w: log %d is checkpointed through %d, not %d", catalog.ErrConflict, c.Log, checkpoint, c.From))
	}
	return false
}

// moveStreams applies the updates, and returns those whose streams still exist. If all of those streams had already
// been updated, the commit is a repeat.
func moveStreams(s *db.Session, updates []catalog.StreamUpdate) (moved []catalog.StreamUpdate, repeated bool) {
	changed := int(updateStreams(s, updates))
	if changed == len(updates) {
		return updates, false
	}
	positions := map[catalog.StreamID]catalog.Position{}
	s.QueryAll(func(row db.Row) error {
		var id catalog.StreamID
		var at catalog.Position
		err := row.Scan((*int64)(&id), &at.Log, &at.Entry)
		positions[id] = at
		return err
	}, db.ForList(s, idsOf(updates), `SELECT number, applied_log, applied_entry FROM streams WHERE number IN (...)`))
	for _, u := range updates {
		if at, exists := positions[u.ID]; at == u.Applied {
			moved = append(moved, u)
		} else if exists {
			s.Fail(fmt.Errorf("%w: stream %d is not where the checkpoint expects", catalog.ErrConflict, u.ID))
		}
	}
	repeated = changed < len(moved)
	if repeated && changed > 0 {
		s.Fail(fmt.Errorf("%w: another node has checkpointed some of the streams", catalog.ErrConflict))
	}
	return moved, repeated
}

// updateStreams also makes streams due, and queues them for pruning, where needed. It returns how many it changed.
func updateStreams(s *db.Session, updates []catalog.StreamUpdate) (changed int64) {
	const (
		moving    = `UPDATE streams SET end_offset = $2, applied_log = $3, applied_entry = $4, state = $5, loose = loose + $9`
		expected  = ` WHERE number = $1 AND end_offset = $6 AND applied_log = $7 AND applied_entry = $8`
		dueSooner = `(patience IS NOT NULL OR length($5) > 0) AND (due IS NULL OR due > $10 + coalesce(patience, $11))`
	)
	now := s.Now().UnixMilli()
	arguments := func(u catalog.StreamUpdate) []any {
		oldest := now
		if len(u.Extents) > 0 && u.Extents[0].MaxTimestamp >= 0 {
			oldest = min(now, u.Extents[0].MaxTimestamp)
		}
		return []any{
			int64(u.ID), u.End, u.Applied.Log, u.Applied.Entry, u.State, u.ExpectedEnd, u.Expected.Log, u.Expected.Entry,
			len(u.Extents), oldest, tables.MaxUpkeepDelay,
		}
	}
	rest := updates
	// SQLite rewrites an index entry whenever its column is set, so first try an update that leaves due alone.
	if !s.Postgres {
		rest = nil
		plain := moving + expected + ` AND NOT (` + dueSooner + `) AND loose + $9 < ` + strconv.Itoa(foldAfter)
		for _, u := range updates {
			count := s.Exec(plain, arguments(u)...)
			changed += count
			if count == 0 {
				rest = append(rest, u)
			}
		}
	}
	count := db.ExecEach(s, rest,
		moving+`, due = CASE WHEN `+dueSooner+` THEN $10 + coalesce(patience, $11) ELSE due END /* FROM each */`+expected, arguments)
	if count > 0 {
		db.ExecList(s, idsOf(rest), tables.MarkForPruning(`number IN (...) AND loose >= $1`), foldAfter)
	}
	return changed + count
}

func addExtents(s *db.Session, c catalog.Checkpoint, updates []catalog.StreamUpdate) {
	added := make([]streamExtent, 0, len(updates))
	for _, u := range updates {
		for _, x := range u.Extents {
			added = append(added, streamExtent{u.ID, x})
		}
	}
	publish(s, provenance{log: c.By, generation: c.Generation, hasDeadBytes: c.HasDeadBytes || len(updates) < len(c.Streams)}, c.Objects, added)
}

func idsOf(updates []catalog.StreamUpdate) []catalog.StreamID {
	return db.Map(updates, func(u catalog.StreamUpdate) catalog.StreamID { return u.ID })
}

func moveLog(s *db.Session, c catalog.Checkpoint) {
	if !c.Final {
		s.Exec(`UPDATE logs SET checkpoint = $2 WHERE number = $1`, c.Log, c.Through)
		return
	}
	s.Exec(`UPDATE logs SET checkpoint = $2, state = 'recovered' WHERE number = $1`, c.Log, c.Through)
	if c.Abandoned {
		abandonLog(s, c.Log)
	}
	endWriting(s, c.Log)
	s.Exec(`UPDATE shards SET owner = NULL WHERE owner = $1`, c.Log)
}

func addAborted(s *db.Session, updates []catalog.StreamUpdate) {
	var rows [][]any
	for _, u := range updates {
		for _, a := range u.Aborted {
			rows = append(rows, []any{int64(u.ID), a.Marker, a.First, a.Stable, a.ProducerID})
		}
	}
	db.ExecEach(s, rows, `
		INSERT INTO aborted (stream, marker_offset, first_offset, stable_offset, producer_id) SELECT $1, $2, $3, $4, $5 /* FROM each */`, slices.Clip)
}

func replaceArchives(s *db.Session, updates []catalog.StreamUpdate) {
	for _, u := range updates {
		switch {
		case !u.ReplacesArchive:
		case len(u.Archive) == 0:
			s.Exec(`DELETE FROM stream_archives WHERE stream = $1`, int64(u.ID))
		default:
			s.Exec(`INSERT INTO stream_archives (stream, archive) VALUES ($1, $2) ON CONFLICT (stream) DO UPDATE SET archive = excluded.archive`,
				int64(u.ID), u.Archive)
		}
	}
}

func moveGroupsPastSkips(s *db.Session, updates []catalog.StreamUpdate, skipLength int64) {
	// A closed stream aborts its transactions, and skips nothing.
	skipped := slices.DeleteFunc(slices.Clone(updates), func(u catalog.StreamUpdate) bool { return u.End-u.ExpectedEnd < skipLength })
	db.ExecEach(s, skipped, `
		UPDATE group_offsets SET committed_offset = $3, leader_epoch = -1 /* FROM each */
		WHERE stream = $1 AND committed_offset > $2 AND committed_offset < $3`,
		func(u catalog.StreamUpdate) []any { return []any{int64(u.ID), u.ExpectedEnd, u.End} })
}

// abandonLog is the extra work in the last checkpoint of a log whose entries were lost.
func abandonLog(s *db.Session, log int64) {
	const owned = `% $2 IN (SELECT number FROM shards WHERE owner = $1)`
	// These transactions may have lost records, so they must not commit. Make them time out at once.
	s.Exec(`
		UPDATE transactions SET began = $4, due = 0 WHERE state = $3 AND id IN (SELECT id FROM transaction_streams WHERE stream `+owned+`)`,
		log, catalog.Shards, string(txn.Ongoing), txn.BeganBeforeLoss)
	s.Exec(`
		UPDATE streams SET end_offset = start_offset
		WHERE number IN (SELECT number FROM untidy_streams) AND start_offset > end_offset AND number `+owned, log, catalog.Shards)
}
