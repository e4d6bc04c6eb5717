// Package meta keeps an engine's metadata in SQLite or Postgres. It is the part of
// package sqldb that Pico promises to other programs, and has no logic of its own.
package meta

import (
	"context"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/meta/sqldb"
)

// DB is an open database. It is safe for concurrent use.
type DB struct{ db *sqldb.DB }

// Open opens a database and migrates its schema. The URL is sqlite:PATH, sqlite::memory: or postgres://.... A SQLite
// file is created if necessary.
func Open(ctx context.Context, url string) (*DB, error) { return wrap(sqldb.Open(ctx, url)) }

// OpenReadOnly opens an existing database that has this Pico's schema. Another process may have it open. Writes fail.
func OpenReadOnly(ctx context.Context, url string) (*DB, error) {
	return wrap(sqldb.OpenReadOnly(ctx, url))
}

func wrap(db *sqldb.DB, err error) (*DB, error) {
	if err != nil {
		return nil, err
	}
	return &DB{db}, nil
}

// CheckURL returns the error that [Open] would return for an unusable URL, without creating a file.
func CheckURL(url string) error { return sqldb.CheckURL(url) }

// Catalog returns the tables that an engine is opened on.
func (db *DB) Catalog() catalog.Catalog { return db.db.Catalog() }

// Location returns a path, a URL without its password, or "memory".
func (db *DB) Location() string { return db.db.Location() }

// Close waits for the calls in progress. Later calls fail.
func (db *DB) Close() error { return db.db.Close() }

// Store keeps objects in a Postgres table. It is meant for an engine's write-ahead log.
type Store = sqldb.Store

// OpenStore opens the [Store] in the Postgres database at url.
func OpenStore(ctx context.Context, url string) (*Store, error) { return sqldb.OpenStore(ctx, url) }
