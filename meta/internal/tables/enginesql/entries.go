package enginesql

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/meta/internal/db"
)

// The entries of all logs share a few tables, which take turns. A table is emptied only under an exclusive lock, and
// only if every entry in it is checkpointed. So it is safe to insert into any table, and the turns serve only to let
// the other tables' entries become checkpointed. A node learns whose turn it is from the result of each insert.
const entryTables = 4

const (
	entriesPerRead = 20_000
	selectTurn     = `SELECT last FROM counters WHERE name = 'entry_table'`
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
			INSERT INTO `+entryTable(int(turn%entryTables))+` (log, entry, frame) SELECT log, $2, $3 FROM log_locks WHERE log = $1 AND slot = $4 `+lock+`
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
