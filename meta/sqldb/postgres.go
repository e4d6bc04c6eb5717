package sqldb

import (
	"context"
	"crypto/x509"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
)

// schemaLock is the advisory lock of whoever creates tables.
const schemaLock = 0x5069636f

// sessionSettings has two timeouts, or a frozen node's locks would block its own takeover. Every
// query is meant for an index, and must not keep a plan that was made while a table was empty.
// synchronous_commit is set even if it is on, or the session would follow a later change on the server.
const sessionSettings = `
	SET statement_timeout = '30s';
	SET idle_in_transaction_session_timeout = '3s';
	SET default_transaction_isolation = 'read committed';
	SET enable_seqscan = off;
	SET jit = off;
	SET client_min_messages = warning;
	SELECT set_config('synchronous_commit', CASE current_setting('synchronous_commit') WHEN 'remote_apply' THEN 'remote_apply' ELSE 'on' END, FALSE)`

var errNotReplicated = errors.New("the commit's wait for the synchronous standby was cancelled, so the standby may lack it")

// A backend is the server's process for one connection.
type backend struct {
	// name is as [backendName] gives it.
	name string
	// unreplicated is set once Postgres has reported a commit as done without hearing from its standby.
	unreplicated bool
}

// A postgresConnector makes the connections to one place.
type postgresConnector struct {
	url      string
	readOnly bool
	// check, if set, is the last step of a new connection.
	check  func(context.Context, *pgx.Conn) error
	tokens rdsTokens
}

// connect returns a handle, each of whose connections has the settings and has passed the checks.
func (p postgresPlace) connect(ctx context.Context, readOnly bool, check func(context.Context, *pgx.Conn) error) (*sql.DB, error) {
	c := &postgresConnector{url: p.url, readOnly: readOnly, check: check}
	handle := stdlib.OpenDB(*p.config,
		stdlib.OptionBeforeConnect(func(ctx context.Context, config *pgx.ConnConfig) error {
			current, err := c.configure(ctx)
			if err == nil {
				*config = *current
			}
			return err
		}),
		stdlib.OptionAfterConnect(func(ctx context.Context, conn *pgx.Conn) error {
			ctx, cancel := context.WithTimeout(ctx, max(p.config.ConnectTimeout, connectTimeout))
			defer cancel()
			err := c.prepare(ctx, conn, p.settings)
			if err != nil {
				_ = conn.Close(ctx) // the first error matters more
			}
			return explainSilence(err)
		}))
	handle.SetMaxIdleConns(0) // the pools keep them
	err := c.refuseTransactionPooler(ctx)
	if err == nil {
		err = handle.PingContext(ctx)
	}
	if err != nil {
		_ = handle.Close() // it has no connection
		if _, untrusted := errors.AsType[x509.UnknownAuthorityError](err); untrusted {
			err = fmt.Errorf("%w; add sslrootcert=FILE to the URL, with the CA file of the database's provider", err)
		}
		return nil, fmt.Errorf("connect to %s: %s", p.location, strings.Join(strings.Fields(err.Error()), " "))
	}
	return handle, nil
}

// configure parses the URL anew for each connection, and so reads the password file, the service
// file and the certificates as they now are.
func (c *postgresConnector) configure(ctx context.Context) (*pgx.ConnConfig, error) {
	place, err := parsePostgres(c.url)
	if err != nil {
		return nil, err
	}
	place.config.OnNotice = func(conn *pgconn.PgConn, notice *pgconn.Notice) {
		if b, known := conn.CustomData()["backend"].(*backend); known && notice.Routine == "SyncRepWaitForLSN" {
			b.unreplicated = true
		}
	}
	if place.usesIAM {
		place.config.Password, err = c.tokens.next(ctx, place.config)
	}
	return place.config, err
}

// prepare applies the URL's settings, and then Pico's own, which win.
func (c *postgresConnector) prepare(ctx context.Context, conn *pgx.Conn, settings map[string]string) error {
	b := &backend{}
	conn.PgConn().CustomData()["backend"] = b
	if err := conn.QueryRow(ctx, `SELECT `+backendName+` FROM pg_backend_pid() AS pid`).Scan(&b.name); err != nil {
		return err
	}
	own := sessionSettings
	if c.readOnly {
		own += `; SET default_transaction_read_only = on`
	} else if err := checkServer(ctx, conn); err != nil {
		return err
	}
	for name, value := range settings {
		if _, err := conn.Exec(ctx, `SELECT set_config($1, $2, FALSE)`, name, value); err != nil {
			return fmt.Errorf("the URL's parameter %q: %w", name, err)
		}
	}
	if _, err := conn.Exec(ctx, own); err != nil || c.check == nil {
		return err
	}
	return c.check(ctx, conn)
}

// checkServer refuses one that could lose or alter what it has committed. Neon runs with fsync=off,
// and is safe: a commit there waits for a quorum of other servers, which do sync it.
func checkServer(ctx context.Context, conn *pgx.Conn) error {
	var syncs, neon, standby bool
	var encoding string
	err := conn.QueryRow(ctx, `
		SELECT current_setting('fsync')::BOOLEAN, concat(current_setting('neon.timeline_id', TRUE), current_setting('neon.tenant_id', TRUE)) <> '',
			pg_is_in_recovery(), current_setting('server_encoding')`).Scan(&syncs, &neon, &standby, &encoding)
	switch {
	case err != nil:
		return err
	case !syncs && !neon:
		return errors.New("it runs with fsync=off, so a crash could undo what it has committed; turn that on")
	case standby:
		return errors.New("it is a standby; name the primary")
	case encoding != "UTF8" && encoding != "SQL_ASCII":
		return fmt.Errorf("its encoding is %s; create the database with ENCODING 'UTF8'", encoding)
	}
	return nil
}

func openPostgres(ctx context.Context, url string, readOnly bool) (*DB, error) {
	place, err := parsePostgres(url)
	if err != nil {
		return nil, err
	}
	db := &DB{location: place.location, postgres: place.config}
	if db.sql, err = place.connect(ctx, readOnly, db.checkBeats); err != nil {
		return nil, err
	}
	db.openRemotePools(place.connections, session{postgres: true, now: time.Now})
	return db, nil
}

// withSchemaLock lets nodes that start together create each table once.
func withSchemaLock(ctx context.Context, handle *sql.DB, work func() error) error {
	conn, err := handle.Conn(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }() // which ends the lock
	if _, err := conn.ExecContext(ctx, fmt.Sprintf(`SET statement_timeout = 0; SELECT pg_advisory_lock(%d)`, schemaLock)); err != nil {
		return err
	}
	return work()
}

// isUsable reports whether a connection is open, and in no transaction.
func isUsable(conn *sql.Conn) (usable bool) {
	_ = conn.Raw(func(driverConn any) error {
		c, ours := driverConn.(*stdlib.Conn)
		usable = ours && !c.Conn().IsClosed() && c.Conn().PgConn().TxStatus() == 'I'
		return nil
	})
	return usable
}

// backendOf returns an empty one for a connection that is not to Postgres.
func backendOf(conn *sql.Conn) *backend {
	b := &backend{}
	_ = conn.Raw(func(driverConn any) error {
		if c, ours := driverConn.(*stdlib.Conn); ours {
			b = c.Conn().PgConn().CustomData()["backend"].(*backend)
		}
		return nil
	})
	return b
}

// lostRace reports whether a transaction was undone for what another did meanwhile, and would
// go otherwise now: a deadlock, a row that has come, or one that has gone.
func lostRace(err error) bool {
	failure, ok := errors.AsType[*pgconn.PgError](err)
	return ok && slices.Contains([]string{"40P01", "23505", "23503"}, failure.Code)
}
