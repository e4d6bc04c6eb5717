package sqldb

import (
	"context"
	"fmt"

	"modernc.org/sqlite"
)

// ExtentRows counts them, which no caller can.
func (db *DB) ExtentRows() (count int) {
	err := db.read(context.Background(), func(s *session) error { return s.row(`SELECT count(*) FROM extents`).Scan(&count) })
	if err != nil {
		panic(err)
	}
	return count
}

// Setting is one of a Postgres session's.
func (db *DB) Setting(name string) (value string, err error) {
	err = db.read(context.Background(), func(s *session) error { return s.row(`SELECT current_setting($1)`, name).Scan(&value) })
	return value, err
}

// AddressOf is where a Postgres URL leads first, and the name that TLS asks for there.
func AddressOf(url string) (address, serverName string) {
	place, err := parsePostgres(url)
	if err != nil {
		panic(err)
	}
	return fmt.Sprint(place.config.Host, ":", place.config.Port), place.config.TLSConfig.ServerName
}

// Count runs a query for one number.
func (db *DB) Count(query string) (count int) {
	if err := db.read(context.Background(), func(s *session) error { return s.row(query).Scan(&count) }); err != nil {
		panic(err)
	}
	return count
}

// Exec runs a statement as a write.
func (db *DB) Exec(statement string) {
	if err := db.write(context.Background(), func(s *session) error { _, err := s.exec(statement); return err }); err != nil {
		panic(err)
	}
}

// LargestCommit returns the most rows that one commit changes while work runs. It is 0 on Postgres, where
// writes do not wait for each other. Commits after the first failAfter fail, unless that is 0.
func (db *DB) LargestCommit(failAfter int, work func()) (largest int) {
	rows, commits := 0, 0
	hook := func(update sqlite.PreUpdateHookFn, commit sqlite.CommitHookFn) {
		_ = db.writers.use(context.Background(), func(s *session) error {
			return s.conn.Raw(func(conn any) error {
				if hooks, isSQLite := conn.(sqlite.HookRegisterer); isSQLite {
					hooks.RegisterPreUpdateHook(update)
					hooks.RegisterCommitHook(commit)
				}
				return nil
			})
		})
	}
	hook(func(sqlite.SQLitePreUpdateData) { rows++ }, func() (refusal int32) {
		largest, rows, commits = max(largest, rows), 0, commits+1
		if failAfter > 0 && commits > failAfter {
			return 1
		}
		return 0
	})
	work()
	hook(nil, nil)
	return largest
}
