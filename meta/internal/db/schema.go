package db

import (
	"context"
	"database/sql"
	"embed"
	"fmt"
	"io/fs"
	"strings"

	"github.com/pressly/goose/v3"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/meta/internal/postgres"
)

const selectVersion = `SELECT max(version_id) FROM migrations`

//go:embed migrations/*.sql
var migrationFiles embed.FS

// scripts returns the migration files in the order of their names, which is the order of their versions.
func scripts() []string {
	files, _ := migrationFiles.ReadDir("migrations") // embedded files cannot fail
	return Map(files, func(file fs.DirEntry) string {
		text, _ := migrationFiles.ReadFile("migrations/" + file.Name())
		return string(text)
	})
}

// migrations adapts the scripts to a dialect. In SQLite a table marked "clustered" or "rowid" is one B-tree instead of
// two, and a rowid key compares faster. In Postgres a table marked "roomy" has space to update every row of a page in
// place, one marked "truncated" is not vacuumed or analyzed for its inserts, and text is made to sort by its bytes, as
// it does in SQLite. Only Postgres runs the lines that begin with "-- postgres:".
func migrations(dialect goose.Dialect) (all []*goose.Migration) {
	spelling := strings.NewReplacer("/* clustered */", "WITHOUT ROWID", "BIGINT /* rowid */", "INTEGER")
	if dialect == goose.DialectPostgres {
		spelling = strings.NewReplacer(" TEXT ", ` TEXT COLLATE "C" `, "/* roomy */", "WITH (fillfactor = 45)", "-- postgres: ", "",
			"/* truncated */", "WITH (autovacuum_vacuum_insert_threshold = -1, toast.autovacuum_vacuum_insert_threshold = -1, "+
				"autovacuum_analyze_threshold = 2000000000)")
	}
	for i, text := range scripts() {
		all = append(all, goose.NewGoMigration(int64(i+1), &goose.GoFunc{RunTx: func(ctx context.Context, tx *sql.Tx) error {
			_, err := tx.ExecContext(ctx, spelling.Replace(text))
			if err != nil || dialect != goose.DialectPostgres {
				return err
			}
			return postgres.RevokeWebGrants(ctx, tx, postgres.TablesIn(text))
		}}, nil))
	}
	return all
}

func migrate(ctx context.Context, handle *sql.DB, isPostgres bool) error {
	if !isPostgres {
		return migrateAs(ctx, handle, goose.DialectSQLite3)
	}
	// A schema that is up to date needs no lock, which a frozen node could be holding.
	var stored int
	if err := handle.QueryRowContext(ctx, selectVersion).Scan(&stored); err != nil || stored != len(scripts()) {
		if err := postgres.WithSchemaLock(ctx, handle, func() error { return migrateAs(ctx, handle, goose.DialectPostgres) }); err != nil {
			return err
		}
	}
	return postgres.CloseToWebAPIs(ctx, handle, append(postgres.TablesIn(strings.Join(scripts(), "\n")),
		"migrations", "migrations_id_seq", "journal_outbox_id_seq"))
}

func migrateAs(ctx context.Context, handle *sql.DB, dialect goose.Dialect) error {
	provider, err := goose.NewProvider(dialect, handle, nil,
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

// checkVersions accepts only this Pico's schema, for a database that is read-only and so cannot be migrated.
func checkVersions(s *Session) {
	var stored int64
	err := s.run(func(s *Session) { s.Row(selectVersion).Scan(&stored) })
	switch known := int64(len(scripts())); {
	case err != nil:
		s.Fail(fmt.Errorf("it is not a Pico database: %w", err))
	case stored > known:
		s.Fail(errNewerSchema(stored, known))
	case stored < known:
		s.Fail(fmt.Errorf("its schema is version %d; run pico serve to migrate it to version %d first", stored, known))
	}
	checkFormat(s)
}

func checkFormat(s *Session) {
	var stored int
	s.Row(`SELECT format FROM cluster`).Scan(&stored)
	if stored > catalog.Format {
		s.Fail(fmt.Errorf("its data is in format %d, and this Pico knows only %d; use a newer Pico", stored, catalog.Format))
	}
}
