package enginesql

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/meta/internal/db"
	"github.com/pico/pico/meta/internal/postgres"
)

// The entries of all logs share a few tables, which take turns. A table is emptied only under an exclusive lock, and
// only if every entry in it is checkpointed. So it is safe to insert into any table, and the turns serve only to let
// the other tables' entries become checkpointed. A node learns whose turn it is from the result of each insert.
const entryTables = 4

const (
	entriesPerRead = 20_000
	// pruneLockTimeout keeps inserts from queueing behind a truncate that itself waits for a pg_dump.
	pruneLockTimeout = `SET LOCAL lock_timeout = '50ms'`
	selectTurn       = `SELECT last FROM counters WHERE name = 'entry_table'`
)

func entryTable(index int) string { return "log_entries_" + strconv.Itoa(index) }

func addLocks(s *db.Session, log int64) {
	slots := make([]int, catalog.ConcurrentInserts)
	for slot := range slots {
		slots[slot] = slot
	}
	db.ExecEach(s, slots, `INSERT INTO log_locks (log, slot) `+s.ValuesOfEach(`$1, $2`), func(slot int) []any { return []any{log, slot} })
}

// InsertEntry updates the row on a repeat, so that the statement returns a row then too.
func (c engineCatalog) InsertEntry(ctx context.Context, log int64, e catalog.EntryRow) error {
	return c.db.Insert(ctx, func(s *db.Session) {
		var lock string
		if s.Postgres {
			lock = `FOR SHARE`
		}
		turn := c.turn.Load()
		s.Row(`
			INSERT INTO `+entryTable(int(turn))+` (log, entry, frame) SELECT log, $2, $3 FROM log_locks WHERE log = $1 AND slot = $4 `+lock+`
			ON CONFLICT (log, entry) DO UPDATE SET entry = excluded.entry RETURNING (`+selectTurn+`)`,
			log, e.Number, e.Frame, e.Number%catalog.ConcurrentInserts).ScanOr(catalog.ErrFenced, &turn)
		c.turn.Store(turn)
	})
}

func (c engineCatalog) ReadEntries(ctx context.Context, log, after, maxBytes int64) ([]catalog.EntryRow, error) {
	parts := make([]string, entryTables)
	for i := range parts {
		parts[i] = `SELECT entry, frame FROM ` + entryTable(i) + ` WHERE log = $1 AND entry > $2 AND entry <= $2 + $3`
	}
	rows, err := db.List(ctx, c.db, func(row db.Row, e *catalog.EntryRow) error { return row.Scan(&e.Number, &e.Frame) }, `
		SELECT entry, frame FROM (
			SELECT entry, frame, sum(length(frame)) OVER (ORDER BY entry ROWS UNBOUNDED PRECEDING) - length(frame) AS earlier_bytes
			FROM (`+strings.Join(parts, ` UNION ALL `)+`) AS found
		) AS summed WHERE earlier_bytes < $4 ORDER BY entry`, log, after, entriesPerRead, maxBytes)
	// An insert that was repeated after the turn had passed has left its entry in two tables.
	return slices.CompactFunc(rows, func(a, b catalog.EntryRow) bool { return a.Number == b.Number }), err
}

// A tableUse says whether a table has any entries, and whether any of them is not yet checkpointed.
type tableUse struct{ hasEntries, needed bool }

func readUse(s *db.Session, table string) (use tableUse) {
	s.Row(`
		SELECT (SELECT min(log) FROM `+table+`) IS NOT NULL, EXISTS (
			SELECT 1 FROM logs WHERE state <> 'recovered' AND checkpoint < (SELECT max(entry) FROM `+table+` WHERE log = logs.number))`,
	).Scan(&use.hasEntries, &use.needed)
	return use
}

func (c engineCatalog) PruneEntries(ctx context.Context) (blocked bool, _ error) {
	var turn int
	var uses [entryTables]tableUse
	err := c.db.Read(ctx, func(s *db.Session) {
		s.Row(selectTurn).Scan(&turn)
		for i := range uses {
			uses[i] = readUse(s, entryTable(i))
		}
	})
	for i := 0; i < entryTables && err == nil; i++ {
		if uses[i].hasEntries && !uses[i].needed {
			err = c.db.Write(ctx, func(s *db.Session) { uses[i].hasEntries = !truncateUnlessNeeded(s, entryTable(i)) })
		}
		if postgres.LockTimedOut(err) {
			blocked, uses[i].hasEntries, err = true, true, nil
		}
	}
	if err != nil || !uses[turn].hasEntries {
		return blocked, err
	}
	return blocked, c.db.Write(ctx, func(s *db.Session) {
		if empty := slices.IndexFunc(uses[:], func(use tableUse) bool { return !use.hasEntries }); empty >= 0 {
			s.Exec(`UPDATE counters SET last = $2 WHERE name = 'entry_table' AND last = $1`, turn, empty)
		} else {
			deleteBehindStuckLog(s, entryTable(turn))
		}
	})
}

func truncateUnlessNeeded(s *db.Session, table string) (truncated bool) {
	truncate := `DELETE FROM `
	if s.Postgres {
		truncate = `TRUNCATE `
		s.Exec(pruneLockTimeout)
		s.Exec(`LOCK TABLE ` + table)
	}
	if readUse(s, table).needed {
		return false
	}
	s.Exec(truncate + table)
	return true
}

// deleteBehindStuckLog is for a log that is fenced and cannot be recovered. Its entries can keep every table from being
// truncated for as long as the operator takes. Deleted rows at least leave space that autovacuum makes usable again.
func deleteBehindStuckLog(s *db.Session, table string) {
	s.Exec(fmt.Sprintf(`
		DELETE FROM %s WHERE EXISTS (SELECT 1 FROM logs WHERE state = 'fenced')
			AND NOT EXISTS (SELECT 1 FROM logs WHERE number = log AND state <> 'recovered' AND checkpoint < entry)`, table))
}
