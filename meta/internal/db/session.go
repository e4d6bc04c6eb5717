package db

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/pico/pico/meta/internal/postgres"
	"github.com/pico/pico/meta/internal/sqlite"
)

// Session is one connection and its prepared statements. The set of queries is fixed, so none is ever evicted.
type Session struct {
	// Postgres is set if the dialect is Postgres's. Now is the node's clock.
	Postgres bool
	Now      func() time.Time

	conn       *sql.Conn
	statements map[string]*sql.Stmt
	// expanded maps a bulk statement to its text in this dialect.
	expanded map[string]string
	// disk is set on the session that writes a SQLite file.
	disk *sqlite.Disk
	// opened is when conn was opened, and server is the Postgres process at its other end.
	opened time.Time
	server *postgres.Backend

	// ctx belongs to the current call. answered is set once that call has had a response.
	ctx      context.Context
	answered bool
	// wait is nil unless a [watchdog] guards the call.
	wait *wait
	// failed is set when the database fails a statement.
	failed bool
}

func (s *Session) note(err error) error {
	s.failed = s.failed || err != nil
	return err
}

func (s *Session) connect(ctx context.Context, handle *sql.DB) (err error) {
	if s.conn, err = handle.Conn(ctx); err == nil {
		s.ctx, s.opened, s.server = ctx, time.Now(), postgres.BackendOf(s.conn)
	}
	return err
}

func (s *Session) disconnect() {
	for _, statement := range s.statements {
		_ = statement.Close() // nothing is pending on it
	}
	s.abandon()
}

// abandon closes the connection without waiting for the server, which frees the statements itself.
func (s *Session) abandon() {
	clear(s.statements)
	if s.conn != nil {
		_ = s.conn.Close()
		s.conn = nil
	}
}

// prepared returns the prepared statement, and tells the watchdog that a response is now expected.
func (s *Session) prepared(query string) (*sql.Stmt, error) {
	s.wait.begin()
	if statement := s.statements[query]; statement != nil {
		return statement, nil
	}
	statement, err := s.conn.PrepareContext(s.ctx, query)
	if err == nil {
		s.statements[query] = statement
	}
	return statement, s.note(err)
}

// Exec runs a statement.
func (s *Session) Exec(query string, args ...any) error { return s.ExecOr(nil, query, args...) }

// ExecOr runs a statement, and returns none if it changed no row.
func (s *Session) ExecOr(none error, query string, args ...any) error {
	if changed, err := s.ExecCount(query, args...); err != nil || changed > 0 {
		return err
	}
	return none
}

// ExecCount runs a statement, and returns how many rows it changed.
func (s *Session) ExecCount(query string, args ...any) (int64, error) {
	defer s.wait.end()
	statement, err := s.prepared(query) //nolint:sqlclosecheck // the pool closes it
	if err != nil {
		return 0, err
	}
	result, err := statement.ExecContext(s.ctx, args...)
	if s.note(err) != nil {
		return 0, err
	}
	s.answered = true
	return result.RowsAffected()
}

// Lock locks the rows that a query selects, in the query's order. Readers and foreign keys are not blocked. It does
// nothing on SQLite, which has only one writer.
func (s *Session) Lock(query string, args ...any) error {
	if !s.Postgres {
		return nil
	}
	return s.Exec(query+` FOR NO KEY UPDATE`, args...)
}

// Row is a row of a result.
type Row interface{ Scan(dest ...any) error }

type failedRow struct{ err error }

func (r failedRow) Scan(...any) error { return r.err }

// Row runs a query for one row. The caller must call Scan, which returns [sql.ErrNoRows] if there is none.
func (s *Session) Row(query string, args ...any) Row {
	statement, err := s.prepared(query) //nolint:sqlclosecheck // the pool closes it
	if err != nil {
		return failedRow{err}
	}
	row := statement.QueryRowContext(s.ctx, args...)
	s.answered = s.note(row.Err()) == nil || s.answered
	return row
}

// Query runs a query, and calls visit on every row.
func (s *Session) Query(visit func(Row) error, query string, args ...any) error {
	defer s.wait.end()
	statement, err := s.prepared(query) //nolint:sqlclosecheck // the pool closes it
	if err != nil {
		return err
	}
	rows, err := statement.QueryContext(s.ctx, args...)
	if s.note(err) != nil {
		return err
	}
	defer func() { _ = rows.Close() }()
	s.answered = true
	for rows.Next() {
		if err := visit(rows); err != nil {
			return err
		}
		s.wait.begin()
	}
	return s.note(rows.Err())
}

// ExecSeries runs statements that take the same arguments, and stops at the first error.
func (s *Session) ExecSeries(statements []string, args ...any) error {
	for _, statement := range statements {
		if err := s.Exec(statement, args...); err != nil {
			return err
		}
	}
	return nil
}

func (s *Session) transact(begin string, work Work) error {
	if err := s.Exec(begin); err != nil {
		return err
	}
	err := work(s)
	if err == nil {
		err = s.Exec(`COMMIT`)
	}
	if err != nil {
		_ = s.Exec(`ROLLBACK`) // some errors have rolled back already
	}
	return err
}

// IfRoom runs work, and returns ENOSPC if work has grown a SQLite file by more than its disk has room for. Work that
// needs no new page, for example because it reuses the pages of deleted rows, always passes.
func (s *Session) IfRoom(work Work) error {
	const farFromFull = 12 // with this many margins free, growth is not worth measuring
	if s.disk == nil || !s.disk.HasLessFree(farFromFull) {
		return work(s)
	}
	const selectSize = `SELECT page_count * page_size FROM pragma_page_count, pragma_page_size`
	var before, after int64
	if err := s.Row(selectSize).Scan(&before); err != nil {
		return err
	}
	if err := work(s); err != nil {
		return err
	}
	if err := s.Row(selectSize).Scan(&after); err != nil || after == before {
		return err
	}
	return s.disk.Allow(before, after)
}

// Raw lends the driver's connection, so that a test can install SQLite's hooks.
func (s *Session) Raw(use func(driverConn any) error) error { return s.conn.Raw(use) }

// Collect runs a query, and returns what scan makes of each row.
func Collect[T any](s *Session, scan func(Row, *T) error, query string, args ...any) (all []T, _ error) {
	if err := s.Query(AppendTo(&all, scan), query, args...); err != nil {
		return nil, err
	}
	return all, nil
}

// AppendTo returns a visitor that scans each row into a new element of all.
func AppendTo[T any](all *[]T, scan func(Row, *T) error) func(Row) error {
	return func(row Row) error {
		*all = append(*all, *new(T))
		return scan(row, &(*all)[len(*all)-1])
	}
}

// PutInto returns a visitor that adds each row of two columns to a map.
func PutInto[K comparable, V any](m map[K]V) func(Row) error {
	return func(row Row) error {
		var key K
		var value V
		err := row.Scan(&key, &value)
		m[key] = value
		return err
	}
}

// Get returns the result of work, which call runs. call is a method such as [Reader.Read] or [ReadWriter.Write].
func Get[T any](ctx context.Context, call func(context.Context, Work) error, work func(*Session) (T, error)) (result T, err error) {
	err = call(ctx, func(s *Session) error {
		result, err = work(s)
		return err
	})
	return result, err
}

// List is [Collect] in a read of its own.
func List[T any](ctx context.Context, r Reader, scan func(Row, *T) error, query string, args ...any) ([]T, error) {
	return Get(ctx, r.Read, func(s *Session) ([]T, error) { return Collect(s, scan, query, args...) })
}

// ScanValue scans a row of one column.
func ScanValue[T any](row Row, value *T) error { return row.Scan(value) }

// Millis scans a column of milliseconds into a duration.
type Millis time.Duration

// Scan implements [sql.Scanner].
func (m *Millis) Scan(value any) error {
	var count sql.NullInt64
	err := count.Scan(value)
	*m = Millis(time.Duration(count.Int64) * time.Millisecond)
	return err
}

// IfNoRow returns none if a query found no row.
func IfNoRow(err, none error) error {
	if errors.Is(err, sql.ErrNoRows) {
		return none
	}
	return err
}
