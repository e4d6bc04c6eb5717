// Package sqldb keeps Pico's metadata in SQL. It has all the queries, written so
// that SQLite and Postgres both run them, with a file for each family of tables.
package sqldb

import (
	"context"
	"crypto/rand"
	"database/sql"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/jackc/pgx/v5"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/metrics"
)

// format is the newest version of the stored formats that this Pico knows.
const format = 1

// DB is an open database. It is safe for concurrent use.
type DB struct {
	location string
	sql      *sql.DB
	// lock keeps other processes out, if they could get in.
	lock io.Closer
	// In memory there is one connection, and on Postgres many, and then these are one pool.
	readers, writers *pool

	// disk is nil unless the database is a file that this process writes.
	disk *disk

	calls atomic.Pointer[metrics.Calls]

	// postgres is nil for SQLite. Confirmations and heartbeats have a connection each, so that
	// they wait for nothing else.
	postgres             *pgx.ConnConfig
	confirmers, watchers *pool
	lastBeat             atomic.Pointer[beat]

	writes, longWrites chan *write
	// closing ends the writer, which then closes closed.
	closing, closed chan struct{}
	close           func() error
}

// Open opens a database and brings its schema up to date. The URL is
// sqlite:PATH, which is created if need be, sqlite::memory: or postgres://....
func Open(ctx context.Context, url string) (*DB, error) { return open(ctx, url, false, nil) }

// OpenChecked is [Open] for a node. Check can refuse the database's settings before any
// migration, so that the release which wrote the database can still start on it.
func OpenChecked(ctx context.Context, url string, check func(auth.Settings) error) (*DB, error) {
	return open(ctx, url, false, check)
}

// OpenReadOnly opens a database that exists, with this Pico's schema, and that another
// process may have open. Every write to it fails.
func OpenReadOnly(ctx context.Context, url string) (*DB, error) { return open(ctx, url, true, nil) }

// IsPostgres reports whether a URL names a Postgres database.
func IsPostgres(url string) bool {
	scheme, _, _ := strings.Cut(strings.ToLower(strings.TrimSpace(url)), ":")
	return scheme == "postgres" || scheme == "postgresql"
}

// CheckURL returns the error that [Open] would for a URL that cannot work, and makes no file.
// It does not echo the URL, as that may hold a password.
func CheckURL(url string) error {
	if IsPostgres(url) {
		_, err := parsePostgres(url)
		return err
	}
	path := sqlitePath(url)
	if path == "" {
		return errors.New("the database must be a SQLite file or Postgres; use sqlite:PATH, such as sqlite:./data/meta.db, or postgres://HOST/DATABASE")
	}
	switch info, err := os.Stat(path); {
	case strings.EqualFold(path, inMemory):
	case err == nil && info.IsDir():
		return fmt.Errorf("%q is a directory; name a file, as in sqlite:./data/meta.db", path)
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("%w; choose a path that this user can write to", err)
	}
	return nil
}

func open(ctx context.Context, url string, readOnly bool, check func(auth.Settings) error) (db *DB, err error) {
	var disk *disk
	switch err = CheckURL(url); {
	case err != nil:
	case IsPostgres(url):
		db, err = openPostgres(ctx, url, readOnly)
	case readOnly:
		db, err = openSQLiteReadOnly(ctx, sqlitePath(url))
	default:
		disk = openDisk(sqlitePath(url))
		db, err = openSQLite(ctx, sqlitePath(url))
	}
	if err != nil {
		return nil, err
	}
	db.disk = disk
	prepare := (*DB).prepare
	if readOnly {
		prepare = (*DB).checkVersions
	}
	db.start()
	if check != nil {
		if err := check(db.settingsBeforeMigration(ctx)); err != nil {
			_ = db.Close()
			return nil, err
		}
	}
	if err := prepare(db, ctx); err != nil {
		_ = db.Close()
		return nil, fmt.Errorf("open the database %s: %w", db.location, err)
	}
	return db, nil
}

func (db *DB) start() {
	db.writes, db.longWrites = make(chan *write), make(chan *write)
	db.closing, db.closed = make(chan struct{}), make(chan struct{})
	db.close = sync.OnceValue(db.shut)
	go db.commitWrites()
}

func (db *DB) prepare(ctx context.Context) error {
	if db.disk != nil {
		if err := markLive(ctx, db.sql); err != nil {
			return err
		}
	}
	if err := db.migrate(ctx); err != nil {
		return err
	}
	var random [16]byte
	_, _ = rand.Read(random[:]) // it cannot fail
	random[0] &= 0x7f           // so that, like Kafka's, it never starts with a dash
	return db.write(ctx, func(s *session) error {
		_, err := s.exec(`INSERT INTO cluster (only_row, id, format) VALUES (1, $1, $2) ON CONFLICT DO NOTHING`,
			base64.RawURLEncoding.EncodeToString(random[:]), format)
		if err != nil {
			return err
		}
		return checkFormat(s)
	})
}

func checkFormat(s *session) error {
	var stored int
	err := s.row(`SELECT format FROM cluster`).Scan(&stored)
	if stored > format {
		return fmt.Errorf("its data is in format %d, and this Pico knows only %d; use a newer Pico", stored, format)
	}
	return err
}

// Location says where the database is, with no secret: a path, a URL or "memory".
func (db *DB) Location() string { return db.location }

// Catalog is the engine's tables.
func (db *DB) Catalog() catalog.Catalog { return engineCatalog{db} }

// Close waits for the calls under way, and fails later ones.
func (db *DB) Close() error { return db.close() }

func (db *DB) shut() error {
	close(db.closing)
	<-db.closed
	for _, p := range slices.Compact([]*pool{db.readers, db.writers, db.confirmers, db.watchers}) {
		if p != nil {
			p.close()
		}
	}
	err := db.sql.Close()
	if db.lock != nil {
		err = errors.Join(err, db.lock.Close())
	}
	return err
}
