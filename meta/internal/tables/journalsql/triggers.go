package journalsql

import (
	"context"
	"fmt"
	"slices"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/meta/internal/db"
)

// In these scripts 1 is the table, and 2 and 3 insert the old key and the new key into the outbox. 4 is the condition that the
// key has changed, 5 that the row has, and 6 is the key. An update that changes nothing is only a way to lock a row.
const (
	createSQLiteTriggers = `
		CREATE TRIGGER journal_%[1]s_insert AFTER INSERT ON %[1]s BEGIN %[3]s; END;
		CREATE TRIGGER journal_%[1]s_delete AFTER DELETE ON %[1]s BEGIN %[2]s; END;
		CREATE TRIGGER journal_%[1]s_update AFTER UPDATE ON %[1]s WHEN %[5]s BEGIN %[2]s; END;
		CREATE TRIGGER journal_%[1]s_move AFTER UPDATE OF %[6]s ON %[1]s WHEN %[4]s BEGIN %[3]s; END;`
	dropSQLiteTriggers = `
		DROP TRIGGER IF EXISTS journal_%[1]s_insert; DROP TRIGGER IF EXISTS journal_%[1]s_delete;
		DROP TRIGGER IF EXISTS journal_%[1]s_update; DROP TRIGGER IF EXISTS journal_%[1]s_move;`

	createPostgresTriggers = `
		CREATE FUNCTION journal_%[1]s() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
			IF TG_OP <> 'INSERT' THEN %[2]s; END IF;
			IF TG_OP <> 'DELETE' AND %[4]s THEN %[3]s; END IF;
			RETURN NULL;
		END $$;
		CREATE TRIGGER journal_insert_or_delete AFTER INSERT OR DELETE ON %[1]s FOR EACH ROW EXECUTE FUNCTION journal_%[1]s();
		CREATE TRIGGER journal_update AFTER UPDATE ON %[1]s FOR EACH ROW WHEN (OLD.* IS DISTINCT FROM NEW.*) EXECUTE FUNCTION journal_%[1]s();`
	dropPostgresTriggers = `DROP FUNCTION IF EXISTS journal_%[1]s() CASCADE;`
)

// CreateTriggers gives each journaled table its triggers, unless that has been done since the last migration.
func (j *Journal) CreateTriggers(ctx context.Context) error {
	var current, postgres bool
	err := j.db.Read(ctx, func(s *db.Session) {
		postgres = s.Postgres
		s.Row(`SELECT triggers_for = (SELECT max(version_id) FROM migrations) FROM journal`).Scan(&current)
	})
	if err != nil || current {
		return err
	}
	found, err := j.readSchema(ctx)
	if err != nil {
		return err
	}
	tables := found.tablesIn(catalog.Journaled)
	perCommit := len(tables)
	if postgres {
		perCommit = 1 // a transaction that locked them all could deadlock with the nodes that are running
	}
	for some := range slices.Chunk(tables, perCommit) {
		err := j.db.WriteUnfollowed(ctx, func(s *db.Session) {
			lockJournal(s)
			for _, t := range some {
				dropTriggers(s, t)
				createTriggers(s, t)
			}
			if some[len(some)-1] == tables[len(tables)-1] {
				// This makes a snapshot due, since a migration's rows in a new table are in no delta.
				s.Exec(`UPDATE journal SET snapshot_began = 0, triggers_for = $1`, found.version)
			} else {
				s.CommitWithoutSync()
			}
		})
		if err != nil {
			return fmt.Errorf("create the journal's triggers: %w", err)
		}
	}
	return nil
}

func createTriggers(s *db.Session, t *table) {
	outboxKey, err := t.outboxKey()
	s.Fail(err)
	insert := func(row string) string {
		return fmt.Sprintf(`INSERT INTO journal_outbox (table_number, %s) VALUES (%d, %s)`, namesOf("", outboxKey), t.number, namesOf(row, t.key()))
	}
	script, isNot := createSQLiteTriggers, "IS NOT" // an older sqlite3 could not read a schema with the standard spelling
	if s.Postgres {
		script, isNot = createPostgresTriggers, "IS DISTINCT FROM"
	}
	differs := func(columns []column) string {
		return fmt.Sprintf(`(%s) %s (%s)`, namesOf("OLD.", columns), isNot, namesOf("NEW.", columns))
	}
	s.Script(fmt.Sprintf(script, t.name, insert("OLD."), insert("NEW."), differs(t.key()), differs(t.columns), namesOf("", t.key())))
}

func dropTriggers(s *db.Session, t *table) {
	script := dropSQLiteTriggers
	if s.Postgres {
		script = dropPostgresTriggers
	}
	s.Script(fmt.Sprintf(script, t.name))
}
