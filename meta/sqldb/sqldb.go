// Package sqldb opens the metadata database, SQLite or Postgres, and hands out the stores that the engine and the
// broker declare. It only wires the connections of meta/internal/db to the queries under meta/internal/tables. It also
// has [Store], which keeps a write-ahead log in Postgres. It is Pico's own, and not a promised API.
package sqldb

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/cluster"
	"github.com/pico/pico/broker/group"
	"github.com/pico/pico/broker/txn"
	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/meta/internal/db"
	"github.com/pico/pico/meta/internal/postgres"
	"github.com/pico/pico/meta/internal/sqlite"
	"github.com/pico/pico/meta/internal/tables/authsql"
	"github.com/pico/pico/meta/internal/tables/enginesql"
	"github.com/pico/pico/meta/internal/tables/groupsql"
	"github.com/pico/pico/meta/internal/tables/journalsql"
	"github.com/pico/pico/meta/internal/tables/metricsql"
	"github.com/pico/pico/meta/internal/tables/nodesql"
	"github.com/pico/pico/meta/internal/tables/topicsql"
	"github.com/pico/pico/meta/internal/tables/txnsql"
	"github.com/pico/pico/metrics"
)

// DB is an open database. It is safe for concurrent use.
type DB struct {
	db      *db.Database
	beats   *nodesql.Beats
	lock    *nodesql.Lock
	journal *journalsql.Journal
}

// Open opens a database and migrates its schema. The URL is sqlite:PATH, sqlite::memory: or postgres://.... A SQLite
// file is created if necessary.
func Open(ctx context.Context, url string) (*DB, error) { return open(ctx, url, db.Options{}) }

// OpenChecked is [Open] for a node. check can reject the database's settings before any migration runs, so that the
// release which wrote the database can still start on it.
func OpenChecked(ctx context.Context, url string, check func(auth.Settings) error) (*DB, error) {
	var o db.Options
	if check != nil {
		o.BeforeMigration = func(handle *sql.DB) error { return check(authsql.SettingsBeforeMigration(ctx, handle)) }
	}
	return open(ctx, url, o)
}

// OpenToRestore is [Open], but does not migrate a database that another cluster has used.
func OpenToRestore(ctx context.Context, url, clusterID string) (*DB, error) {
	return open(ctx, url, db.Options{BeforeMigration: func(handle *sql.DB) error {
		var id string
		err := handle.QueryRowContext(ctx, `SELECT id FROM cluster, counters WHERE name = 'log' AND last > 0`).Scan(&id)
		if err != nil || id == clusterID {
			return nil //nolint:nilerr // the database is new, or its migration reports what is wrong
		}
		return fmt.Errorf("%w: the storage holds cluster %q, and the database is in use by cluster %q; check both URLs",
			catalog.ErrForeign, clusterID, id)
	}})
}

// OpenReadOnly opens an existing database that has this Pico's schema. Another process may have it open. Writes fail.
func OpenReadOnly(ctx context.Context, url string) (*DB, error) {
	return open(ctx, url, db.Options{ReadOnly: true})
}

// OpenConnector opens a database through the caller's driver, which lets the simulation stand in for a server. The
// driver takes SQLite's SQL and already has the schema. It is treated like Postgres: shared by several nodes, over
// connections that can be lost. now is the node's clock.
func OpenConnector(connector driver.Connector, now func() time.Time) *DB {
	opened := db.OpenDriver(connector, now)
	return &DB{opened, &nodesql.Beats{}, &nodesql.Lock{}, journalsql.New(opened)}
}

func open(ctx context.Context, url string, o db.Options) (*DB, error) {
	if err := CheckURL(url); err != nil {
		return nil, err
	}
	beats, lock := &nodesql.Beats{}, &nodesql.Lock{}
	o.CheckConnection = func(ctx context.Context, conn *pgx.Conn) error {
		if err := beats.Check(ctx, conn); err != nil {
			return err
		}
		return lock.Share(ctx, conn)
	}
	o.ApplyNotes = groupsql.ApplyNotes
	opened, err := db.Open(ctx, url, o)
	if err != nil {
		return nil, err
	}
	d := &DB{opened, beats, lock, journalsql.New(opened)}
	if !o.ReadOnly {
		if err := d.journal.CreateTriggers(ctx); err != nil {
			_ = d.Close()
			return nil, fmt.Errorf("open the database %s: %w", d.Location(), err)
		}
	}
	return d, nil
}

// IsPostgres reports whether a URL names a Postgres database.
func IsPostgres(url string) bool { return postgres.IsURL(url) }

// CheckURL returns the error that [Open] would return for an unusable URL, without creating a file. The error never
// quotes the URL, which may hold a password.
func CheckURL(url string) error {
	if postgres.IsURL(url) {
		_, err := postgres.Parse(url)
		return err
	}
	path := sqlite.Path(url)
	if path == "" {
		return errors.New("the database must be a SQLite file or Postgres; use sqlite:PATH, such as sqlite:./data/meta.db, or postgres://HOST/DATABASE")
	}
	switch info, err := os.Stat(path); {
	case strings.EqualFold(path, sqlite.InMemory):
	case err == nil && info.IsDir():
		return fmt.Errorf("%q is a directory; name a file, as in sqlite:./data/meta.db", path)
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("%w; choose a path that this user can write to", err)
	}
	return nil
}

// Location returns a path, a URL without its password, or "memory".
func (d *DB) Location() string { return d.db.Location() }

// Catalog returns the engine's tables.
func (d *DB) Catalog() catalog.Catalog {
	return enginesql.New(d.db, d.journal, func(ctx context.Context) error { return topicsql.FinishDefaults(ctx, d.db) })
}

// Topics returns the tables of topics and configs.
func (d *DB) Topics() broker.Catalog { return topicsql.New(d.db) }

// Groups returns the tables of consumer groups.
func (d *DB) Groups() group.Store { return groupsql.New(d.db) }

// Transactions returns the tables of Kafka transactions.
func (d *DB) Transactions() txn.Store { return txnsql.New(d.db) }

// Access returns the tables of ACLs, users, tokens and quotas.
func (d *DB) Access() auth.Store { return authsql.New(d.db) }

// Nodes returns the tables of a cluster. It returns nil on SQLite, which serves one node.
func (d *DB) Nodes() cluster.Store {
	if !d.db.Remote() {
		return nil
	}
	return nodesql.New(d.db, d.beats, d.lock)
}

// SetNodeCertificates replaces the TLS certificates that a node may present to other nodes.
func (d *DB) SetNodeCertificates(ctx context.Context, node int32, certificates cluster.Certificates) error {
	return nodesql.SetCertificates(ctx, d.db, node, certificates)
}

// NodeCertificates lists the certificates of the nodes that have not left the cluster.
func (d *DB) NodeCertificates(ctx context.Context) (cluster.Certificates, error) {
	return nodesql.Certificates(ctx, d.db)
}

// Measure starts counting the database's calls, and returns the queries that a scrape runs.
func (d *DB) Measure(calls metrics.Calls) metrics.Catalog {
	d.db.Measure(calls)
	return metricsql.New(d.db, d.Groups().Load)
}

// Close waits for the calls in progress. Later calls fail.
func (d *DB) Close() error { return d.db.Close() }
