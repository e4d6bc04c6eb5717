package sqldb

import (
	"slices"
	"strconv"
	"strings"

	"github.com/pico/pico/engine/vfs"
	"github.com/pico/pico/meta/internal/db"
	"github.com/pico/pico/meta/internal/postgres"

	"context"
	"fmt"

	"modernc.org/sqlite"
)

// ExtentRows counts them, which no caller can.
func (d *DB) ExtentRows() int { return d.Count(`SELECT count(*) FROM extents`) }

// Setting is one of a Postgres session's.
func (d *DB) Setting(name string) (value string, err error) {
	err = d.db.Read(context.Background(), func(s *db.Session) { s.Row(`SELECT current_setting($1)`, name).Scan(&value) })
	return value, err
}

// AddressOf is where a Postgres URL leads first, and the name that TLS asks for there.
func AddressOf(url string) (address, serverName string) {
	target, err := postgres.Parse(url)
	if err != nil {
		panic(err)
	}
	return fmt.Sprint(target.Config.Host, ":", target.Config.Port), target.Config.TLSConfig.ServerName
}

// Count runs a query for one number.
func (d *DB) Count(query string) (count int) {
	if err := d.db.Read(context.Background(), func(s *db.Session) { s.Row(query).Scan(&count) }); err != nil {
		panic(err)
	}
	return count
}

// A rowText prints the values of a row alike for both databases.
type rowText []string

func (r *rowText) Scan(value any) error {
	switch v := value.(type) {
	case bool:
		value = map[bool]int{true: 1}[v]
	case []byte:
		value = strconv.Quote(string(v))
	}
	*r = append(*r, fmt.Sprint(value))
	return nil
}

// Rows runs a query, and returns each row as text.
func (d *DB) Rows(query string, columns int) (rows []string) {
	err := d.db.Read(context.Background(), func(s *db.Session) {
		s.Query(func(row db.Row) error {
			var text rowText
			err := row.Scan(slices.Repeat([]any{&text}, columns)...)
			rows = append(rows, strings.Join(text, " "))
			return err
		}, query)
	})
	if err != nil {
		panic(err)
	}
	return rows
}

// Exec runs a statement as a write.
func (d *DB) Exec(statement string) {
	if err := d.db.Write(context.Background(), func(s *db.Session) { s.Exec(statement) }); err != nil {
		panic(err)
	}
}

// LargestCommit returns the most rows that one commit changes while work runs. It is 0 on Postgres, where
// writes do not wait for each other. Commits after the first failAfter fail, unless that is 0.
func (d *DB) LargestCommit(failAfter int, work func()) (largest int) {
	rows, commits := 0, 0
	hook := func(update sqlite.PreUpdateHookFn, commit sqlite.CommitHookFn) {
		_ = d.db.Write(context.Background(), func(s *db.Session) {
			_ = s.Raw(func(conn any) error {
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
	largest, commits = 0, 0 // installing the hooks was a commit too
	work()
	failAfter = 0
	hook(nil, nil)
	return largest
}

// crowdedDisk has too little free space for anything new.
type crowdedDisk struct{ vfs.FS }

func (crowdedDisk) Space() (vfs.Space, error) {
	return vfs.Space{Free: 32 << 20, Total: 100 << 30}, nil
}

// CrowdDisk makes the database's disk look nearly full.
func (d *DB) CrowdDisk() { d.db.Disk().Folder = crowdedDisk{d.db.Disk().Folder} }
