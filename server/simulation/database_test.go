package simulation

import (
	"context"
	"database/sql/driver"
	"errors"
	"io"
	"regexp"
	"slices"
	"sync/atomic"
	"time"

	"modernc.org/sqlite"
)

// A database imitates a Postgres server with a SQLite file. It has one lock for all writers, where Postgres has one
// for each row. Readers see only committed data.
type database struct {
	writer, reader *backend
	// skew is how far its clock is ahead.
	skew     atomic.Int64
	sessions atomic.Int64
	// failovers counts silent failovers. A connection opened before the latest failover never responds.
	failovers atomic.Int64
	// destroyed is set once the database is gone for good. If silent is set too, calls hang and are not refused.
	destroyed, silent atomic.Bool
}

// postgresClock matches the only part of a cluster's SQL that SQLite cannot run.
var postgresClock = regexp.MustCompile(`\(extract\(epoch FROM clock_timestamp\(\)\) \* 1000\)::BIGINT`)

// A backend is a connection to the SQLite file. One session at a time may use it.
type backend struct {
	*database
	turn       chan struct{}
	conn       driver.Conn
	statements map[string]backendStatement
}

type backendStatement interface {
	driver.Stmt
	driver.StmtExecContext
	driver.StmtQueryContext
}

func openDatabase(path string) (*database, error) {
	db := &database{}
	for _, b := range []**backend{&db.writer, &db.reader} {
		conn, err := (&sqlite.Driver{}).Open("file:" + path + "?_pragma=foreign_keys(1)&_pragma=synchronous(OFF)&_pragma=journal_mode(WAL)")
		if err != nil {
			return nil, err
		}
		*b = &backend{db, make(chan struct{}, 1), conn, map[string]backendStatement{}}
	}
	return db, nil
}

// backUp copies what is committed to a new file.
func (db *database) backUp(ctx context.Context, path string) error {
	_, err := runAlone(ctx, db.reader, call{query: `VACUUM INTO $1`, args: []driver.NamedValue{{Ordinal: 1, Value: path}}})
	return err
}

func (db *database) close() (err error) {
	for _, b := range []*backend{db.writer, db.reader} {
		for _, s := range b.statements {
			err = errors.Join(err, s.Close())
		}
		err = errors.Join(err, b.conn.Close())
	}
	return err
}

func (b *backend) acquire(ctx context.Context) error {
	select {
	case b.turn <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (b *backend) release() { <-b.turn }

// end commits or rolls back, and releases the backend.
func (b *backend) end(how string) error {
	defer b.release()
	_, err := b.run(call{query: how})
	return err
}

type call struct {
	query     string
	args      []driver.NamedValue
	wantsRows bool
}

func (b *backend) run(c call) (*answer, error) {
	s := b.statements[c.query]
	if s == nil {
		prepared, err := b.conn.Prepare(postgresClock.ReplaceAllString(c.query, "@now"))
		if err != nil {
			return nil, err
		}
		s = prepared.(backendStatement)
		b.statements[c.query] = s
	}
	args := append(slices.Clip(c.args), driver.NamedValue{Name: "now", Value: time.Now().Add(time.Duration(b.skew.Load())).UnixMilli()})
	if !c.wantsRows {
		result, err := s.ExecContext(context.Background(), args)
		return &answer{Result: result}, err
	}
	rows, err := s.QueryContext(context.Background(), args)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for a := (&answer{columns: rows.Columns()}); ; {
		row := make([]driver.Value, len(a.columns))
		if err := rows.Next(row); errors.Is(err, io.EOF) {
			return a, nil
		} else if err != nil {
			return nil, err
		}
		a.rows = append(a.rows, row)
	}
}

// An answer holds a copy of all its rows, so that the backend can be released before they are read.
type answer struct {
	driver.Result
	columns []string
	rows    [][]driver.Value
}

func (a *answer) Columns() []string { return a.columns }
func (a *answer) Close() error      { return nil }

func (a *answer) Next(into []driver.Value) error {
	if len(a.rows) == 0 {
		return io.EOF
	}
	copy(into, a.rows[0])
	a.rows = a.rows[1:]
	return nil
}
