package sqldb

import (
	"context"
	"database/sql"
	"time"
)

// A session is one connection, with the statements that it has prepared. Queries
// are constants, so there are few.
type session struct {
	conn       *sql.Conn
	postgres   bool
	now        func() time.Time
	statements map[string]*sql.Stmt
	// opened is when conn was, and backend is its other end.
	opened  time.Time
	backend *backend

	// ctx is of the present loan, and answered is set once that has heard from the database.
	ctx      context.Context
	answered bool
	// wait is nil unless a [watchdog] guards the loan.
	wait *wait
	// failed is set by a statement that the database has failed.
	failed bool
}

func (s *session) note(err error) error {
	s.failed = s.failed || err != nil
	return err
}

func (s *session) connect(ctx context.Context, handle *sql.DB) (err error) {
	if s.conn, err = handle.Conn(ctx); err == nil {
		s.ctx, s.opened, s.backend = ctx, time.Now(), backendOf(s.conn)
	}
	return err
}

func (s *session) disconnect() {
	for _, statement := range s.statements {
		_ = statement.Close() // nothing is pending on it
	}
	s.abandon()
}

// abandon closes a connection to a server without waiting for an answer. The server frees the statements.
func (s *session) abandon() {
	if clear(s.statements); s.conn != nil {
		_ = s.conn.Close()
		s.conn = nil
	}
}

// prepared begins the wait for a statement's answer.
func (s *session) prepared(query string) (*sql.Stmt, error) {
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

// exec returns how many rows the statement changed.
func (s *session) exec(query string, args ...any) (int64, error) {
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

// lock locks the rows that a query selects, in its order, against all but readers and
// references. SQLite has one writer, which has them already.
func (s *session) lock(query string, args ...any) (err error) {
	if s.postgres {
		_, err = s.exec(query+` FOR NO KEY UPDATE`, args...)
	}
	return err
}

// scanner is a row of a result.
type scanner interface{ Scan(dest ...any) error }

type failedRow struct{ err error }

func (r failedRow) Scan(...any) error { return r.err }

// row runs a query for one row, or [sql.ErrNoRows]. The caller must scan it.
func (s *session) row(query string, args ...any) scanner {
	statement, err := s.prepared(query) //nolint:sqlclosecheck // the pool closes it
	if err != nil {
		return failedRow{err}
	}
	row := statement.QueryRowContext(s.ctx, args...)
	s.answered = s.note(row.Err()) == nil || s.answered
	return row
}

// each runs a query, and calls visit on every row.
func (s *session) each(visit func(scanner) error, query string, args ...any) error {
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
	for s.answered = true; rows.Next(); s.wait.begin() {
		if err := visit(rows); err != nil {
			return err
		}
	}
	return s.note(rows.Err())
}

// collect runs a query, and returns what scan makes of each row.
func collect[T any](s *session, scan func(scanner, *T) error, query string, args ...any) (all []T, _ error) {
	if err := s.each(appendTo(&all, scan), query, args...); err != nil {
		return nil, err
	}
	return all, nil
}

func appendTo[T any](all *[]T, scan func(scanner, *T) error) func(scanner) error {
	return func(row scanner) error {
		*all = append(*all, *new(T))
		return scan(row, &(*all)[len(*all)-1])
	}
}

// list is [collect] as a read of its own.
func list[T any](ctx context.Context, db *DB, scan func(scanner, *T) error, query string, args ...any) (all []T, err error) {
	err = db.read(ctx, func(s *session) error {
		all, err = collect(s, scan, query, args...)
		return err
	})
	return all, err
}

func scanValue[T string | int | int64](row scanner, value *T) error { return row.Scan(value) }
