package enginesql

import (
	"context"
	"fmt"
	"slices"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/meta/internal/db"
	"github.com/pico/pico/meta/internal/postgres"
)

const (
	// pruneLockTimeout keeps inserts from queueing behind a truncate that itself waits for a pg_dump.
	pruneLockTimeout = `SET LOCAL lock_timeout = '50ms'`
	// entriesPerDelete keeps a delete of the largest entries well inside Postgres's statement timeout.
	entriesPerDelete = 1000
)

// A tableUse says whether a table has any entries, and whether any of them is not yet checkpointed.
type tableUse struct{ hasEntries, needed bool }

func readUse(s *db.Session, table string) (use tableUse) {
	s.Row(`
		SELECT (SELECT min(log) FROM `+table+`) IS NOT NULL, EXISTS (
			SELECT 1 FROM logs WHERE state <> 'recovered' AND checkpoint < (SELECT max(entry) FROM `+table+` WHERE log = logs.number))`,
	).Scan(&use.hasEntries, &use.needed)
	return use
}

func (c engineCatalog) PruneEntries(ctx context.Context) (result catalog.Pruned, _ error) {
	var uses [entryTables]tableUse
	err := c.db.Read(ctx, func(s *db.Session) {
		s.Row(selectTurn).Scan(&result.Turn)
		for i := range uses {
			uses[i] = readUse(s, entryTable(i))
		}
	})
	for i := 0; i < entryTables && err == nil; i++ {
		if uses[i].hasEntries && !uses[i].needed {
			err = c.db.Write(ctx, func(s *db.Session) { uses[i].hasEntries = !truncateUnlessNeeded(s, entryTable(i)) })
		}
		if postgres.LockTimedOut(err) {
			result.Blocked, uses[i].hasEntries, err = true, true, nil
		}
	}
	current := result.Turn % entryTables
	empty := slices.IndexFunc(uses[:], func(use tableUse) bool { return !use.hasEntries })
	result.NoTableFree = empty < 0
	if err != nil || result.NoTableFree || !uses[current].hasEntries {
		return result, err
	}
	return result, c.db.Write(ctx, func(s *db.Session) {
		s.Exec(`UPDATE counters SET last = $2 WHERE name = 'entry_table' AND last = $1`, result.Turn, result.Turn-current+entryTables+int64(empty))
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

// DeleteEntries leaves space that autovacuum makes usable again.
func (c engineCatalog) DeleteEntries(ctx context.Context) error {
	for i := range entryTables {
		statement := fmt.Sprintf(`
			DELETE FROM %s WHERE (log, entry) IN (SELECT log, entry FROM %[1]s
				WHERE NOT EXISTS (SELECT 1 FROM logs WHERE number = log AND state <> 'recovered' AND checkpoint < entry) LIMIT $1)`, entryTable(i))
		for deleted := int64(entriesPerDelete); deleted == entriesPerDelete; {
			if err := c.db.Write(ctx, func(s *db.Session) { deleted = s.Exec(statement, entriesPerDelete) }); err != nil {
				return err
			}
		}
	}
	return nil
}
