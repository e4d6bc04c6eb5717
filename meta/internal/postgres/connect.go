// Package postgres turns a libpq URL into connections that are safe for Pico: it applies TLS, RDS IAM and session
// settings, and rejects servers and poolers that could lose a commit. It knows none of Pico's tables, and imports no
// other part of Pico.
package postgres

import (
	"context"
	"crypto/x509"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
)

// BackendName is SQL that identifies a row of pg_stat_activity among all servers.
const BackendName = `pid || ' ' || extract(epoch FROM pg_postmaster_start_time())`

// The two timeouts stop a frozen node's locks from blocking its own takeover. Sequential scans are off because every
// query is meant for an index, and must not keep a plan made while a table was empty. synchronous_commit is set even
// if it is already on, or the session would follow a later change on the server.
const sessionSettings = `
	SET statement_timeout = '30s';
	SET idle_in_transaction_session_timeout = '3s';
	SET default_transaction_isolation = 'read committed';
	SET enable_seqscan = off;
	SET jit = off;
	SET client_min_messages = warning;
	SELECT set_config('synchronous_commit', CASE current_setting('synchronous_commit') WHEN 'remote_apply' THEN 'remote_apply' ELSE 'on' END, FALSE)`

// Backend is the server's process for one connection.
type Backend struct {
	// Name is the value of [BackendName].
	Name string
	// Unreplicated is set once Postgres has reported a commit as done without hearing from its standby.
	Unreplicated bool
}

// A connector makes the connections to one target.
type connector struct {
	url      string
	readOnly bool
	// check, if set, is the last step of a new connection.
	check  func(context.Context, *pgx.Conn) error
	tokens rdsTokens
}

// Connect returns a handle whose connections all have Pico's settings, and have passed Pico's checks and check.
func (p Target) Connect(ctx context.Context, readOnly bool, check func(context.Context, *pgx.Conn) error) (*sql.DB, error) {
	c := &connector{url: p.url, readOnly: readOnly, check: check}
	handle := stdlib.OpenDB(*p.Config,
		stdlib.OptionBeforeConnect(func(ctx context.Context, config *pgx.ConnConfig) error {
			current, err := c.configure(ctx)
			if err == nil {
				*config = *current
			}
			return err
		}),
		stdlib.OptionAfterConnect(func(ctx context.Context, conn *pgx.Conn) error {
			ctx, cancel := context.WithTimeout(ctx, max(p.Config.ConnectTimeout, connectTimeout))
			defer cancel()
			err := c.prepare(ctx, conn, p.settings)
			if err != nil {
				_ = conn.Close(ctx) // the first error matters more
			}
			return explainSilence(err)
		}))
	handle.SetMaxIdleConns(0) // the pools keep them
	err := c.rejectTransactionPooler(ctx)
	if err == nil {
		err = handle.PingContext(ctx)
	}
	if err != nil {
		_ = handle.Close() // it has no connection
		if _, untrusted := errors.AsType[x509.UnknownAuthorityError](err); untrusted {
			err = fmt.Errorf("%w; add sslrootcert=FILE to the URL, with the CA file of the database's provider", err)
		}
		return nil, fmt.Errorf("connect to %s: %s", p.Location, strings.Join(strings.Fields(err.Error()), " "))
	}
	return handle, nil
}

// configure parses the URL again for each connection, to pick up changes to the password file, the service file and
// the certificates.
func (c *connector) configure(ctx context.Context) (*pgx.ConnConfig, error) {
	target, err := Parse(c.url)
	if err != nil {
		return nil, err
	}
	target.Config.OnNotice = func(conn *pgconn.PgConn, notice *pgconn.Notice) {
		if b, known := conn.CustomData()["backend"].(*Backend); known && notice.Routine == "SyncRepWaitForLSN" {
			b.Unreplicated = true
		}
	}
	if target.usesIAM {
		target.Config.Password, err = c.tokens.next(ctx, target.Config)
	}
	return target.Config, err
}

// prepare applies the URL's settings, and then Pico's own, which win.
func (c *connector) prepare(ctx context.Context, conn *pgx.Conn, settings map[string]string) error {
	b := &Backend{}
	conn.PgConn().CustomData()["backend"] = b
	if err := conn.QueryRow(ctx, `SELECT `+BackendName+` FROM pg_backend_pid() AS pid`).Scan(&b.Name); err != nil {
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

// checkServer rejects a server that could lose or alter committed data. Neon runs with fsync=off but is safe: a commit
// there waits for a quorum of other servers, which do sync it.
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

// IsUsable reports whether a connection is open, and not in a transaction.
func IsUsable(conn *sql.Conn) (usable bool) {
	_ = conn.Raw(func(driverConn any) error {
		c, ours := driverConn.(*stdlib.Conn)
		usable = ours && !c.Conn().IsClosed() && c.Conn().PgConn().TxStatus() == 'I'
		return nil
	})
	return usable
}

// BackendOf returns a connection's backend, which is empty if the connection is not to Postgres.
func BackendOf(conn *sql.Conn) *Backend {
	b := &Backend{}
	_ = conn.Raw(func(driverConn any) error {
		if c, ours := driverConn.(*stdlib.Conn); ours {
			b = c.Conn().PgConn().CustomData()["backend"].(*Backend)
		}
		return nil
	})
	return b
}

// LostRace reports whether a transaction failed because of a concurrent one, and so is worth running again: a
// deadlock, a unique violation or a foreign key violation.
func LostRace(err error) bool {
	failure, ok := errors.AsType[*pgconn.PgError](err)
	return ok && slices.Contains([]string{"40P01", "23505", "23503"}, failure.Code)
}

// LockTimedOut reports whether a statement gave up waiting for a lock.
func LockTimedOut(err error) bool {
	failure, ok := errors.AsType[*pgconn.PgError](err)
	return ok && failure.Code == "55P03"
}

// poolerRounds is enough that other clients' traffic cannot make transaction mode look like session mode.
const poolerRounds = 8

var errTransactionPooler = errors.New("it is a pooler in transaction or statement mode, which would lose the settings that make commits durable; " +
	"connect to Postgres directly, or set the pooler's pool_mode to session")

// rejectTransactionPooler checks that each connection keeps one server process to itself. It runs before any other
// statement, and leaves no state behind in a pool that other clients share.
func (c *connector) rejectTransactionPooler(ctx context.Context) error {
	var conns [2]*pgx.Conn
	var pids [2]uint32
	for i := range conns {
		config, err := c.configure(ctx)
		if err != nil {
			return err
		}
		if conns[i], err = pgx.ConnectConfig(ctx, config); err != nil {
			return err
		}
		defer func() { _ = conns[i].Close(ctx) }() // it has written nothing
		// A pooler invents the process id that it reports at login, so a matching id means that there is no pooler.
		if pids[i], err = processOf(ctx, conns[i], ""); err != nil || i == 0 && pids[i] == conns[i].PgConn().PID() {
			return err
		}
		// RDS Proxy shares a process only until the first SET. This one changes nothing.
		if pids[i], err = processOf(ctx, conns[i], `SET application_name = 'pico';`); err != nil {
			return err
		}
	}
	for range poolerRounds {
		for _, i := range []int{0, 0, 1} {
			pid, err := processOf(ctx, conns[i], "")
			if err != nil {
				return err
			}
			if pid != pids[i] || pid == pids[1-i] {
				return errTransactionPooler
			}
		}
	}
	return nil
}

// processOf runs statements without preparing them, and returns the id of the server process that ran them.
func processOf(ctx context.Context, conn *pgx.Conn, statements string) (pid uint32, _ error) {
	ctx, cancel := context.WithTimeout(ctx, max(conn.Config().ConnectTimeout, connectTimeout))
	defer cancel()
	results, err := conn.PgConn().Exec(ctx, statements+`SELECT pg_backend_pid()`).ReadAll()
	if err != nil {
		return 0, explainSilence(err)
	}
	_, err = fmt.Sscan(string(results[len(results)-1].Rows[0][0]), &pid)
	return pid, err
}

// explainSilence explains a timeout of a connection's first statements, which a pooler holds until a server is free.
func explainSilence(err error) error {
	if pgconn.Timeout(err) {
		return fmt.Errorf("it accepted the login and then did not answer (%w); if it is a pooler, its pool needs room for all of every node's connections", err)
	}
	return err
}
