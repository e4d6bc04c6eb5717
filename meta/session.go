package meta

import (
	"context"
	"database/sql"
	"errors"
)

var errClosed = errors.New("the database is closed")

// A session is one connection, with the statements that it has prepared. Queries
// are constants, so there are few.
//
// Statements are not interrupted: they are short, and SQLite's driver discards a
// connection after that, which in memory is the whole database.
type session struct {
	conn       *sql.Conn
	statements map[string]*sql.Stmt
}

// A pool lends sessions, and opens each when it is first needed.
type pool struct {
	sql  *sql.DB
	idle chan *session
}

func newPool(handle *sql.DB, size int) *pool {
	p := &pool{sql: handle, idle: make(chan *session, size)}
	for range size {
		p.idle <- &session{statements: map[string]*sql.Stmt{}}
	}
	return p
}

func (p *pool) use(ctx context.Context, work func(*session) error) (err error) {
	if err := ctx.Err(); err != nil {
		return err
	}
	var s *session
	select {
	case s = <-p.idle:
	case <-ctx.Done():
		return ctx.Err()
	}
	if s == nil {
		return errClosed
	}
	defer func() { p.idle <- s }()
	if s.conn == nil {
		if s.conn, err = p.sql.Conn(context.WithoutCancel(ctx)); err != nil {
			return err
		}
	}
	return work(s)
}

// close waits for every session to come back.
func (p *pool) close() {
	for range cap(p.idle) {
		s := <-p.idle
		for _, statement := range s.statements {
			_ = statement.Close() // nothing is pending on it
		}
		if s.conn != nil {
			_ = s.conn.Close()
		}
	}
	close(p.idle)
}

func (s *session) prepared(query string) (*sql.Stmt, error) {
	if statement := s.statements[query]; statement != nil {
		return statement, nil
	}
	statement, err := s.conn.PrepareContext(context.Background(), query)
	if err == nil {
		s.statements[query] = statement
	}
	return statement, err
}

// exec returns how many rows the statement changed.
func (s *session) exec(query string, args ...any) (int64, error) {
	statement, err := s.prepared(query) //nolint:sqlclosecheck // the pool closes it
	if err != nil {
		return 0, err
	}
	result, err := statement.ExecContext(context.Background(), args...)
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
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
	return statement.QueryRowContext(context.Background(), args...)
}

// each runs a query, and calls visit on every row.
func (s *session) each(visit func(scanner) error, query string, args ...any) error {
	statement, err := s.prepared(query) //nolint:sqlclosecheck // the pool closes it
	if err != nil {
		return err
	}
	rows, err := statement.QueryContext(context.Background(), args...)
	if err != nil {
		return err
	}
	defer func() { _ = rows.Close() }()
	for rows.Next() {
		if err := visit(rows); err != nil {
			return err
		}
	}
	return rows.Err()
}

// collect runs a query, and returns what scan makes of each row.
func collect[T any](s *session, scan func(scanner, *T) error, query string, args ...any) ([]T, error) {
	var all []T
	err := s.each(func(row scanner) error {
		var item T
		err := scan(row, &item)
		all = append(all, item)
		return err
	}, query, args...)
	if err != nil {
		return nil, err
	}
	return all, nil
}

// list is [collect] as a read of its own.
func list[T any](ctx context.Context, db *DB, scan func(scanner, *T) error, query string, args ...any) (all []T, err error) {
	err = db.read(ctx, func(s *session) error {
		all, err = collect(s, scan, query, args...)
		return err
	})
	return all, err
}

func scanText(row scanner, text *string) error { return row.Scan(text) }

// A query's list of numbers has one length, so that one prepared statement serves.
const (
	listLength = 64
	numberList = `$1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19, $20, $21, $22, $23, $24, $25, $26,
		$27, $28, $29, $30, $31, $32, $33, $34, $35, $36, $37, $38, $39, $40, $41, $42, $43, $44, $45, $46, $47, $48, $49, $50,
		$51, $52, $53, $54, $55, $56, $57, $58, $59, $60, $61, $62, $63, $64`
)

// padded is the arguments of [numberList], with the last item repeated to fill it.
func padded[T any](items []T, number func(T) int64) []any {
	args := make([]any, listLength)
	for i := range args {
		args[i] = number(items[min(i, len(items)-1)])
	}
	return args
}
