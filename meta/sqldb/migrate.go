package sqldb

import (
	"context"
	"database/sql"
	"embed"
	"fmt"
	"strings"

	"github.com/pressly/goose/v3"
)

//go:embed migrations/*.sql
var migrationFiles embed.FS

// migrations are numbered in the order of their names. A table that is marked as
// clustered is one tree in SQLite, where it would be two, and so is one with a rowid, whose key it
// compares faster. One that is roomy lets Postgres update all of a page's rows in place. Text sorts by its bytes in both.
func migrations(dialect goose.Dialect) (all []*goose.Migration) {
	spelling := strings.NewReplacer("/* clustered */", "WITHOUT ROWID", "BIGINT /* rowid */", "INTEGER")
	if dialect == goose.DialectPostgres {
		spelling = strings.NewReplacer(" TEXT ", ` TEXT COLLATE "C" `, "/* roomy */", "WITH (fillfactor = 45)")
	}
	files, _ := migrationFiles.ReadDir("migrations") // they are embedded
	for i, file := range files {
		text, _ := migrationFiles.ReadFile("migrations/" + file.Name())
		all = append(all, goose.NewGoMigration(int64(i+1), &goose.GoFunc{RunTx: func(ctx context.Context, tx *sql.Tx) error {
			_, err := tx.ExecContext(ctx, spelling.Replace(string(text)))
			if err != nil || dialect != goose.DialectPostgres {
				return err
			}
			return revokeWebGrants(ctx, tx, tablesIn(string(text)))
		}}, nil))
	}
	return all
}

func (db *DB) migrate(ctx context.Context) error {
	if db.postgres == nil {
		return db.migrateAs(ctx, goose.DialectSQLite3)
	}
	if err := db.migratePostgres(ctx); err != nil {
		return err
	}
	return closeToWebAPIs(ctx, db.sql, allTables())
}

// allTables names those that the migrations create, and goose's own.
func allTables() []string {
	tables := []string{"migrations", "migrations_id_seq"}
	files, _ := migrationFiles.ReadDir("migrations") // they are embedded
	for _, file := range files {
		text, _ := migrationFiles.ReadFile("migrations/" + file.Name())
		tables = append(tables, tablesIn(string(text))...)
	}
	return tables
}

func (db *DB) migratePostgres(ctx context.Context) error {
	var stored int
	if db.sql.QueryRowContext(ctx, `SELECT max(version_id) FROM migrations`).Scan(&stored) == nil && stored == len(migrations(goose.DialectPostgres)) {
		return nil // with no lock, which a frozen node could have
	}
	return withSchemaLock(ctx, db.sql, func() error { return db.migrateAs(ctx, goose.DialectPostgres) })
}

func (db *DB) migrateAs(ctx context.Context, dialect goose.Dialect) error {
	provider, err := goose.NewProvider(dialect, db.sql, nil,
		goose.WithGoMigrations(migrations(dialect)...), goose.WithTableName("migrations"), goose.WithDisableGlobalRegistry(true))
	if err != nil {
		return err
	}
	stored, known, err := provider.GetVersions(ctx)
	switch {
	case err != nil:
		return err
	case stored > known:
		return errNewerSchema(stored, known)
	case stored < known:
		_, err = provider.Up(ctx)
	}
	return err
}

func errNewerSchema(stored, known int64) error {
	return fmt.Errorf("its schema is version %d, and this Pico knows only %d; use a newer Pico", stored, known)
}

// checkVersions is for a database that cannot be migrated.
func (db *DB) checkVersions(ctx context.Context) error {
	return db.read(ctx, func(s *session) error {
		var stored int64
		switch err, known := s.row(`SELECT max(version_id) FROM migrations`).Scan(&stored), int64(len(migrations(goose.DialectSQLite3))); {
		case err != nil:
			return fmt.Errorf("it is not Pico's: %w", err)
		case stored > known:
			return errNewerSchema(stored, known)
		case stored < known:
			return fmt.Errorf("its schema is version %d; let pico serve bring it to %d first", stored, known)
		}
		return checkFormat(s)
	})
}
