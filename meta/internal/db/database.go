// Package db owns the connections to the metadata database, and its schema. It runs the work that it is given, and
// knows none of the queries. It imports packages postgres and sqlite, and nothing of the broker.
//
// Every write obeys these rules:
//
//   - If the call returns nil, all of the work is durable, unless it has called [Session.CommitWithoutSync]. If the work
//     fails, none of it happens. See [Session].
//   - The journal's followers are told of it. See followers.go.
//   - On SQLite one goroutine makes the writes, and several can share a commit. See writer.go.
//   - On Postgres writes run concurrently, and work that loses a race runs again. So a write first locks the rows that
//     guard it, in the order that package tables gives.
package db

import (
	"context"
	"crypto/rand"
	"database/sql"
	"database/sql/driver"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/meta/internal/postgres"
	"github.com/pico/pico/meta/internal/sqlite"
	"github.com/pico/pico/metrics"
)

// Work is the body of a read or a write. It must not keep the session after it returns.
type Work = func(*Session)

// Reader is the access that a read-only family of queries gets.
type Reader interface {
	// Read runs work outside a transaction, so each query sees its own snapshot.
	Read(ctx context.Context, work Work) error
	// Snapshot runs work in a read-only transaction, so all its queries see one snapshot.
	Snapshot(ctx context.Context, work Work) error
	// ApplyDeferred must come before a read of rows that a [Note] may change.
	ApplyDeferred(ctx context.Context) error
}

// ReadWriter is the access that a family of queries gets. The package comment has the rules for writes.
type ReadWriter interface {
	Reader
	// Write runs work as one transaction.
	Write(ctx context.Context, work Work) error
	// WriteIfRoom is Write for rows that clients can add without limit. See [Session.IfRoom].
	WriteIfRoom(ctx context.Context, work Work) error
	// WriteMany is Write for thousands of rows. On SQLite the work gets a commit to itself, and ordinary writes run
	// between any two such commits, so an ordinary write waits for at most one.
	WriteMany(ctx context.Context, work Work) error
}

// Database is an open database and its connections. It is safe for concurrent use.
type Database struct {
	location string
	handle   *sql.DB
	postgres bool
	// lock keeps other processes out of a SQLite file that this process writes.
	lock io.Closer
	// writer is nil for a database server, whose writes share the main pool with reads.
	writer *writer
	main   *Pool
	// On a server, confirmations, inserts of entries and heartbeats have their own connections, so they never queue
	// behind other calls.
	confirms, inserts, heartbeats *Pool
	// These run writes: through the writer on SQLite, and on the pools on a server.
	write, writeLong, confirm, insert func(context.Context, Work) error

	followers
	calls     atomic.Pointer[metrics.Calls]
	closeOnce sync.Once
	closeErr  error
}

const beginSnapshot = `BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY`

// Read implements [Reader].
func (d *Database) Read(ctx context.Context, work Work) error {
	return d.counted(ctx, "read", d.main.Use, work)
}

// Snapshot implements [Reader].
func (d *Database) Snapshot(ctx context.Context, work Work) error {
	begin := `BEGIN`
	if d.Remote() {
		begin = beginSnapshot
	}
	return d.Read(ctx, func(s *Session) { s.Fail(s.transact(begin, work)) })
}

// Write implements [ReadWriter].
func (d *Database) Write(ctx context.Context, work Work) error {
	return d.followed(ctx, "write", d.write, work)
}

// WriteUnfollowed is Write for the journal's own work, of which its followers are not told.
func (d *Database) WriteUnfollowed(ctx context.Context, work Work) error {
	return d.counted(ctx, "journal", d.write, work)
}

// WriteIfRoom implements [ReadWriter].
func (d *Database) WriteIfRoom(ctx context.Context, work Work) error {
	return d.Write(ctx, func(s *Session) { s.IfRoom(work) })
}

// WriteMany implements [ReadWriter].
func (d *Database) WriteMany(ctx context.Context, work Work) error {
	return d.followed(ctx, "bulk_write", d.writeLong, work)
}

// WriteWithoutCascades is WriteMany with foreign keys turned off. It is only for SQLite.
func (d *Database) WriteWithoutCascades(ctx context.Context, work Work) error {
	return d.followed(ctx, "bulk_write", d.writer.writeWithoutCascades, work)
}

// Confirm runs a log's confirmation. The work must be one statement, because a server runs it outside a transaction.
func (d *Database) Confirm(ctx context.Context, work Work) error {
	return d.counted(ctx, "confirm", d.confirm, work)
}

// Insert runs the insert of a log's entry. The work must be one statement, as for Confirm.
func (d *Database) Insert(ctx context.Context, work Work) error {
	return d.counted(ctx, "log_insert", d.insert, work)
}

// Heartbeat runs work on a server's connection for heartbeats, outside a transaction.
func (d *Database) Heartbeat(ctx context.Context, work Work) error {
	return d.heartbeats.Use(ctx, work)
}

// HeartbeatSnapshot is Snapshot on a server's connection for heartbeats.
func (d *Database) HeartbeatSnapshot(ctx context.Context, work Work) error {
	return d.Heartbeat(ctx, func(s *Session) { s.Fail(s.transact(beginSnapshot, work)) })
}

// Listen is [postgres.Listen] on this database.
func (d *Database) Listen(ctx context.Context, ready func(), heard func(payload string)) error {
	return postgres.Listen(ctx, d.handle, ready, heard)
}

// Remote reports whether the database is a server, which several nodes can share.
func (d *Database) Remote() bool { return d.writer == nil }

// Location returns a path, a URL without its password, or "memory".
func (d *Database) Location() string { return d.location }

// Disk returns nil unless the database is a SQLite file that this process writes.
func (d *Database) Disk() *sqlite.Disk {
	if d.Remote() {
		return nil
	}
	return d.writer.disk
}

// Measure starts counting calls.
func (d *Database) Measure(calls metrics.Calls) { d.calls.Store(&calls) }

// counted runs work, and records the call. An error of work's own does not count as a failure of the database.
func (d *Database) counted(ctx context.Context, kind string, run func(context.Context, Work) error, work Work) error {
	calls := d.calls.Load()
	if calls == nil {
		return run(ctx, work)
	}
	began, rejected := time.Now(), false
	err := run(ctx, func(s *Session) {
		s.databaseFailed = false
		work(s)
		rejected = s.Failed() && !s.databaseFailed
	})
	calls.ObserveResult(began, err != nil && !rejected && !errors.Is(err, context.Canceled), kind)
	return err
}

// Close waits for the calls in progress. Later calls fail.
func (d *Database) Close() error {
	d.closeOnce.Do(func() {
		if d.Remote() {
			d.confirms.Close()
			d.inserts.Close()
			d.heartbeats.Close()
		} else {
			d.writer.close()
		}
		d.main.Close()
		d.closeErr = d.handle.Close()
		if d.lock != nil {
			d.closeErr = errors.Join(d.closeErr, d.lock.Close())
		}
	})
	return d.closeErr
}

// Options changes how [Open] opens a database.
type Options struct {
	// ReadOnly opens an existing database without migrating it or locking other processes out.
	ReadOnly bool
	// CheckConnection is the last step of each new connection to Postgres.
	CheckConnection func(context.Context, *pgx.Conn) error
	// BeforeMigration, if set, can reject the database while its schema is still untouched.
	BeforeMigration func(*sql.DB) error
	// ApplyNotes makes the writes that notes stand for. Without it, [Database.WriteDeferred] must never have been used.
	ApplyNotes func(s *Session, notes []byte)
}

// Open opens a database and migrates its schema. The caller has checked the URL.
func Open(ctx context.Context, url string, o Options) (d *Database, err error) {
	if postgres.IsURL(url) {
		d, err = openPostgres(ctx, url, o)
	} else {
		d, err = openSQLite(ctx, sqlite.Path(url), o.ReadOnly)
	}
	if err != nil {
		return nil, err
	}
	if o.BeforeMigration != nil {
		if err := o.BeforeMigration(d.handle); err != nil {
			_ = d.Close()
			return nil, err
		}
	}
	if o.ReadOnly {
		err = d.Read(ctx, checkVersions)
	} else {
		if !d.Remote() && o.ApplyNotes != nil {
			d.writer.deferred.apply = o.ApplyNotes
			d.writer.deferred.pending.Store(true)
		}
		err = d.prepare(ctx)
	}
	if err != nil {
		_ = d.Close()
		return nil, fmt.Errorf("open the database %s: %w", d.location, err)
	}
	return d, nil
}

func openPostgres(ctx context.Context, url string, o Options) (*Database, error) {
	target, err := postgres.Parse(url)
	if err != nil {
		return nil, err
	}
	handle, err := target.Connect(ctx, o.ReadOnly, o.CheckConnection)
	if err != nil {
		return nil, err
	}
	return newRemote(target.Location, handle, target.Connections, Session{Postgres: true, Now: time.Now}), nil
}

// OpenDriver uses a driver as a database server that speaks SQLite's dialect and already has the schema.
func OpenDriver(connector driver.Connector, now func() time.Time) *Database {
	handle := sql.OpenDB(connector)
	handle.SetMaxIdleConns(0)
	return newRemote("simulation", handle, postgres.DefaultConnections, Session{Now: now})
}

func newRemote(location string, handle *sql.DB, connections int, like Session) *Database {
	d := &Database{location: location, handle: handle, postgres: like.Postgres}
	guard := &watchdog{sql: handle, onCut: func() {
		if calls := d.calls.Load(); calls != nil {
			calls.CountError("hung")
		}
	}}
	d.main = newPool(handle, guard, connections, like)
	d.confirms, d.heartbeats = newPool(handle, guard, 1, like), newPool(handle, guard, 1, like)
	d.inserts = newPool(handle, guard, catalog.InsertConnections, like)
	d.write, d.writeLong, d.confirm, d.insert = d.main.write, d.main.write, d.confirms.Use, d.inserts.Use
	return d
}

func openSQLite(ctx context.Context, path string, readOnly bool) (*Database, error) {
	const readers = 4
	open := sqlite.Open
	if readOnly {
		open = sqlite.OpenReadOnly
	}
	f, err := open(ctx, path)
	if err != nil {
		return nil, err
	}
	d := &Database{location: f.Location, handle: f.Handle, lock: f.Lock}
	writing := newPool(f.Handle, nil, 1, Session{Now: time.Now, disk: f.Disk})
	d.writer, d.main = startWriter(writing, f.Disk), writing
	d.write, d.writeLong, d.confirm, d.insert = d.writer.write, d.writer.writeLong, d.writer.write, d.writer.write
	if !f.InMemory { // in memory, a second connection would be a second database
		d.main = newPool(f.Handle, nil, readers, Session{Now: time.Now})
	}
	return d, nil
}

// prepare migrates the schema, and gives a new database its cluster id.
func (d *Database) prepare(ctx context.Context) error {
	if d.Disk() != nil {
		if err := sqlite.MarkLive(ctx, d.handle); err != nil {
			return err
		}
	}
	if err := migrate(ctx, d.handle, d.postgres); err != nil {
		return err
	}
	var random [16]byte
	_, _ = rand.Read(random[:]) // it cannot fail
	random[0] &= 0x7f           // so that the id, like Kafka's, never starts with a dash
	return d.Write(ctx, func(s *Session) {
		created := s.Exec(`INSERT INTO cluster (only_row, id, format) VALUES (1, $1, $2) ON CONFLICT DO NOTHING`,
			base64.RawURLEncoding.EncodeToString(random[:]), catalog.Format)
		if created > 0 {
			s.Exec(`DELETE FROM allowed_formats WHERE format < $1`, catalog.Format)
		}
		checkFormat(s)
	})
}
