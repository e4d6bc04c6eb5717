// Package meta keeps Pico's metadata in SQL. It has all the queries, written so
// that SQLite and Postgres both run them, with a file for each family of tables.
package meta

import (
	"context"
	"crypto/rand"
	"database/sql"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"

	"github.com/pico/pico/engine"
)

// format is the newest version of the stored formats that this Pico knows.
const format = 1

// DB is an open database. It is safe for concurrent use.
type DB struct {
	location string
	sql      *sql.DB
	// lock keeps other processes out, if they could get in.
	lock io.Closer
	// In memory there is one connection, and these are one pool.
	readers, writers *pool

	writes chan *write
	// closing ends the writer, which then closes closed.
	closing, closed chan struct{}
	close           func() error
}

// Open opens a database and brings its schema up to date. The URL is
// sqlite:PATH, which is created if need be, or sqlite::memory:.
func Open(ctx context.Context, url string) (*DB, error) { return open(ctx, url, false) }

// OpenReadOnly opens a database that exists, with this Pico's schema, and that another
// process may have open. Every write to it fails.
func OpenReadOnly(ctx context.Context, url string) (*DB, error) { return open(ctx, url, true) }

func open(ctx context.Context, url string, readOnly bool) (*DB, error) {
	scheme, path, _ := strings.Cut(strings.TrimSpace(url), ":")
	switch strings.ToLower(scheme) {
	case "sqlite":
	case "postgres", "postgresql":
		return nil, errors.New("this version of Pico cannot use Postgres; use sqlite:PATH")
	default:
		// The URL is not echoed, as it may hold a password.
		return nil, errors.New("the database URL must be sqlite:PATH or sqlite::memory:") //nolint:revive,staticcheck // the colon is part of it
	}
	connect, prepare := openSQLite, (*DB).prepare
	if readOnly {
		connect, prepare = openSQLiteReadOnly, (*DB).checkVersions
	}
	db, err := connect(ctx, strings.TrimPrefix(path, "//"))
	if err != nil {
		return nil, err
	}
	db.writes, db.closing, db.closed = make(chan *write), make(chan struct{}), make(chan struct{})
	db.close = sync.OnceValue(db.shut)
	go db.commitWrites()
	if err := prepare(db, ctx); err != nil {
		_ = db.Close()
		return nil, fmt.Errorf("open the database %s: %w", db.location, err)
	}
	return db, nil
}

func (db *DB) prepare(ctx context.Context) error {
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

// Location says where the database is, with no secret: a path, or "memory".
func (db *DB) Location() string { return db.location }

// Catalog is the engine's tables.
func (db *DB) Catalog() engine.Catalog { return catalog{db} }

// Close waits for the calls under way, and fails later ones.
func (db *DB) Close() error { return db.close() }

func (db *DB) shut() error {
	close(db.closing)
	<-db.closed
	db.readers.close()
	if db.writers != db.readers {
		db.writers.close()
	}
	err := db.sql.Close()
	if db.lock != nil {
		err = errors.Join(err, db.lock.Close())
	}
	return err
}
