package db

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"modernc.org/sqlite"
)

// backUp does what the sqlite3 command's .backup does.
func backUp(ctx context.Context, db *Database, path string) error {
	return db.Read(ctx, func(s *Session) {
		s.Fail(s.Raw(func(conn any) error {
			backup, err := conn.(interface {
				NewBackup(string) (*sqlite.Backup, error)
			}).NewBackup(path)
			if err != nil {
				return err
			}
			_, err = backup.Step(-1)
			return errors.Join(err, backup.Finish())
		}))
	})
}

func TestABackupIsNotMixedWithTheLogOfTheDatabaseThatItReplaces(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	// assemble returns the path of a copy of a database file, beside a copy of a log.
	assemble := func(file, log string) string {
		path := filepath.Join(t.TempDir(), "meta.db")
		for from, to := range map[string]string{file: path, log: path + "-wal"} {
			contents, err := os.ReadFile(from)
			check(err)
			check(os.WriteFile(to, contents, 0o600))
		}
		return path
	}
	open := func(path string, wantNotes int) *Database {
		t.Helper()
		db, err := Open(t.Context(), "sqlite:"+path, Options{})
		check(err)
		t.Cleanup(func() { check(db.Close()) })
		db.Exec(`CREATE TABLE IF NOT EXISTS notes (text TEXT)`)
		if got := db.Count(`SELECT count(*) FROM notes`); got != wantNotes {
			t.Fatalf("there are %d notes, want %d", got, wantNotes)
		}
		db.Exec(`INSERT INTO notes VALUES ('one more')`)
		return db
	}

	// The second round begins with a database that was itself restored.
	live := filepath.Join(t.TempDir(), "meta.db")
	for round := range 2 {
		db, backup := open(live, round), filepath.Join(t.TempDir(), "backup")
		check(backUp(t.Context(), db, backup))
		db.Exec(`INSERT INTO notes VALUES ('after the backup')`)
		open(assemble(live, live+"-wal"), round+2) // as a crash leaves it

		live = assemble(backup, live+"-wal")
		for _, options := range []Options{{}, {ReadOnly: true}} {
			if _, err := Open(t.Context(), "sqlite:"+live, options); err == nil || !strings.Contains(err.Error(), "meta.db-wal") {
				t.Fatalf("a backup beside the newer log opened with %v", err)
			}
		}
		check(os.Remove(live + "-wal"))
	}
}
