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
//
// Statements return no errors. The session records the first failure of the [Work] that it is running, which is a
// statement's error or an error given to [Session.Fail], and then:
//
//   - It runs no more of that work's statements. They change no row and find no row, and COMMIT is never sent.
//   - The call returns that first failure. Work may go on to mistake an empty result for a conflict, but that error is
//     dropped. This matters because callers take a conflict to mean "nothing happened", and a database error to mean
//     "the outcome is unknown".
//
// So work needs no check between statements. It must check [Session.Failed], or use [Session.Do], before it does
// anything that a rollback cannot undo, such as calling its caller's function.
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
	// queue is nil except during a transaction on Postgres.
	queue *queue
	// needs is what the current write asks of the journal.
	needs journalNeeds
	// wait is nil unless a [watchdog] guards the call.
	wait *wait
	// err is the first failure of the current work. databaseFailed is set if the failure was not the work's own.
	err            error
	databaseFailed bool
}

// Fail makes err the result of the work, unless err is nil or the work has already failed.
func (s *Session) Fail(err error) {
	if s.err == nil {
		s.err = err
	}
}

// Failed reports whether the work has failed.
func (s *Session) Failed() bool { return s.err != nil }

// Do runs a step that is not a statement, unless the work has failed. The step's error fails the work.
func (s *Session) Do(step func() error) {
	if !s.Failed() {
		s.Fail(step())
	}
}

// note records a result of the database.
func (s *Session) note(err error) {
	s.databaseFailed = s.databaseFailed || err != nil
	s.Fail(err)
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

// prepared runs the queued statements, and returns the prepared statement that is to follow them, or nil if the work has
// failed. It tells the watchdog to expect a response.
func (s *Session) prepared(query string) *sql.Stmt {
	s.Flush()
	if s.Failed() {
		return nil
	}
	s.wait.begin()
	if s.statements[query] == nil {
		statement, err := s.conn.PrepareContext(s.ctx, query) //nolint:sqlclosecheck // the pool closes it
		if err != nil {
			s.note(err)
			return nil
		}
		s.statements[query] = statement
	}
	return s.statements[query]
}

// Exec runs a statement, and returns how many rows it changed.
func (s *Session) Exec(query string, args ...any) (changed int64) {
	defer s.wait.end()
	statement := s.prepared(query) //nolint:sqlclosecheck // the pool closes it
	if statement == nil {
		return 0
	}
	result, err := statement.ExecContext(s.ctx, args...)
	if err == nil {
		s.answered = true
		changed, err = result.RowsAffected()
	}
	s.note(err)
	return changed
}

// Script runs statements that have no arguments, and does not prepare them.
func (s *Session) Script(statements string) {
	s.Flush()
	if s.Failed() {
		return
	}
	s.wait.begin()
	defer s.wait.end()
	_, err := s.conn.ExecContext(s.ctx, statements)
	s.answered = s.answered || err == nil
	s.note(err)
}

// ExecOr runs a statement, and fails with none if it changed no row.
func (s *Session) ExecOr(none error, query string, args ...any) {
	if s.Exec(query, args...) == 0 {
		s.Fail(none)
	}
}

// Lock locks the rows that a query selects, in the query's order. Readers and foreign keys are not blocked. It does
// nothing on SQLite, which has only one writer.
func (s *Session) Lock(query string, args ...any) {
	if s.Postgres {
		s.Exec(query+` FOR NO KEY UPDATE`, args...)
	}
}

// CommitWithoutSync lets Postgres commit the transaction without waiting for its disk or its standby, so a crash can
// undo the commit. Postgres's log is ordered, so any later ordinary write makes this commit durable too. It does nothing
// on SQLite.
func (s *Session) CommitWithoutSync() {
	if s.Postgres {
		s.Queue(nil, `SET LOCAL synchronous_commit = off`)
	}
}

// Row is a row of a result.
type Row interface{ Scan(dest ...any) error }

// ErrEnough is what a visitor returns to end a query early. It is not a failure.
var ErrEnough = errors.New("no more rows are needed")

// Query runs a query, and calls visit on every row. An error from visit fails the work.
func (s *Session) Query(visit func(Row) error, query string, args ...any) {
	defer s.wait.end()
	statement := s.prepared(query) //nolint:sqlclosecheck // the pool closes it
	if statement == nil {
		return
	}
	rows, err := statement.QueryContext(s.ctx, args...)
	if err != nil {
		s.note(err)
		return
	}
	defer func() { _ = rows.Close() }()
	s.answered = true
	for rows.Next() {
		if err := visit(rows); err != nil {
			if !errors.Is(err, ErrEnough) {
				s.Fail(err)
			}
			return
		}
		s.wait.begin()
	}
	s.note(rows.Err())
}

// RowQuery is a query for at most one row. It runs when it is scanned.
type RowQuery struct {
	s     *Session
	query string
	args  []any
}

// Row returns a query for at most one row.
func (s *Session) Row(query string, args ...any) RowQuery { return RowQuery{s, query, args} }

// Find scans the row, and reports whether there is a row and the work has not failed.
func (q RowQuery) Find(dest ...any) (found bool) {
	q.s.Query(func(row Row) error {
		found = true
		return row.Scan(dest...)
	}, q.query, q.args...)
	return found && !q.s.Failed()
}

// ScanOr scans the row, and fails with none if there is no row.
func (q RowQuery) ScanOr(none error, dest ...any) {
	if found := q.Find(dest...); !found {
		q.s.Fail(none)
	}
}

// Scan scans a row that must exist.
func (q RowQuery) Scan(dest ...any) { q.ScanOr(sql.ErrNoRows, dest...) }

// run runs work as if nothing had failed before it, and returns its first failure. That does not fail the enclosing work.
func (s *Session) run(work Work) error {
	enclosing := s.err
	defer func() { s.err = enclosing }()
	s.err = nil
	work(s)
	return s.err
}

// runStatement is run for one statement.
func (s *Session) runStatement(query string) error {
	return s.run(func(s *Session) { s.Exec(query) })
}

func (s *Session) transact(begin string, work Work) error {
	if s.Postgres {
		s.queue = &queue{}
		defer func() { s.queue = nil }()
	}
	if err := s.run(func(s *Session) { s.Queue(nil, begin) }); err != nil {
		return err
	}
	err := s.run(func(s *Session) {
		work(s)
		s.Queue(nil, `COMMIT`) // skipped, like any statement, if work has failed
		s.Flush()
	})
	if err != nil {
		_ = s.runStatement(`ROLLBACK`) // some errors have rolled back already
	}
	return err
}

// farFromFull is how many margins of free space make growth not worth measuring.
const farFromFull = 12

// IfRoom runs work, and fails with ENOSPC if work has grown a SQLite file by more than its disk has room for. Work that
// needs no new page, for example because it reuses the pages of deleted rows, always passes.
func (s *Session) IfRoom(work Work) {
	if s.disk == nil || !s.disk.HasLessFree(farFromFull) {
		work(s)
		return
	}
	const selectSize = `SELECT page_count * page_size FROM pragma_page_count, pragma_page_size`
	var before, after int64
	s.Row(selectSize).Scan(&before)
	work(s)
	s.Row(selectSize).Scan(&after)
	if !s.Failed() && after != before {
		s.Fail(s.disk.Allow(before, after))
	}
}

// Raw lends the driver's connection, so that a test can install SQLite's hooks.
func (s *Session) Raw(use func(driverConn any) error) error { return s.conn.Raw(use) }

// Collect runs a query, and returns what scan makes of each row. It returns nil if the work has failed.
func Collect[T any](s *Session, scan func(Row, *T) error, query string, args ...any) (all []T) {
	s.Query(AppendTo(&all, scan), query, args...)
	if s.Failed() {
		return nil
	}
	return all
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

// Get returns the result of work, or the zero value with an error. call is a method such as [Reader.Read].
func Get[T any](ctx context.Context, call func(context.Context, Work) error, work func(*Session) T) (result T, _ error) {
	if err := call(ctx, func(s *Session) { result = work(s) }); err != nil {
		return *new(T), err
	}
	return result, nil
}

// List is [Collect] in a read of its own.
func List[T any](ctx context.Context, r Reader, scan func(Row, *T) error, query string, args ...any) ([]T, error) {
	return Get(ctx, r.Read, func(s *Session) []T { return Collect(s, scan, query, args...) })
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
