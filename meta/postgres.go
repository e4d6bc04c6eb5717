package meta

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
)

const (
	defaultConnections = 8
	connectTimeout     = 5 * time.Second
	// schemaLock is the advisory lock of whoever creates tables.
	schemaLock = 0x5069636f
)

// sessionSettings has two timeouts, or a frozen node's locks would block its own takeover. Every
// query is meant for an index, and must not keep a plan that was made while a table was empty.
const sessionSettings = `
	SET statement_timeout = '30s';
	SET idle_in_transaction_session_timeout = '3s';
	SET default_transaction_isolation = 'read committed';
	SET enable_seqscan = off;
	SET jit = off;
	SELECT set_config('synchronous_commit', 'on', FALSE) WHERE current_setting('synchronous_commit') = 'off'`

// postgresPlace is a parsed URL.
type postgresPlace struct {
	config      *pgx.ConnConfig
	connections int
}

// parsePostgres does not echo the URL, as it may hold a password.
func parsePostgres(text string) (postgresPlace, error) {
	_, rest, _ := strings.Cut(strings.TrimSpace(text), ":")
	config, err := pgx.ParseConfig("postgres:" + rest)
	if err != nil || !strings.HasPrefix(rest, "//") {
		return postgresPlace{}, errors.New("the Postgres URL is malformed, or names a file that cannot be read; " +
			"use postgres://USER:PASSWORD@HOST:PORT/DATABASE, with any @ : / or % in the password written as %40 %3A %2F or %25")
	}
	place, settings := postgresPlace{config, defaultConnections}, config.RuntimeParams
	if size, given := settings["pool_max_conns"]; given {
		if place.connections, err = strconv.Atoi(size); err != nil || place.connections < 1 || place.connections > 1000 {
			return postgresPlace{}, errors.New("pool_max_conns in the Postgres URL must be from 1 to 1000")
		}
		delete(settings, "pool_max_conns")
	}
	if settings["application_name"] == "" {
		settings["application_name"] = "pico"
	}
	if config.ConnectTimeout == 0 {
		config.ConnectTimeout = connectTimeout
	}
	return place, nil
}

// String is a URL with no secret.
func (p postgresPlace) String() string {
	c, query := p.config, url.Values{}
	u := url.URL{Scheme: "postgres", User: url.User(c.User), Host: net.JoinHostPort(c.Host, strconv.Itoa(int(c.Port))), Path: "/" + c.Database}
	if strings.HasPrefix(c.Host, "/") { // a socket's folder
		u.Host, query = "", url.Values{"host": {c.Host}, "port": {strconv.Itoa(int(c.Port))}}
	}
	if path := c.RuntimeParams["search_path"]; path != "" {
		query.Set("search_path", path)
	}
	u.RawQuery = query.Encode()
	return u.String()
}

// connect returns a handle, each of whose connections has the settings and has passed check.
func (p postgresPlace) connect(ctx context.Context, check func(context.Context, *pgx.Conn) error) (*sql.DB, error) {
	handle := stdlib.OpenDB(*p.config, stdlib.OptionAfterConnect(func(ctx context.Context, conn *pgx.Conn) error {
		ctx, cancel := context.WithTimeout(ctx, p.config.ConnectTimeout)
		defer cancel()
		_, err := conn.Exec(ctx, sessionSettings)
		if err == nil {
			err = noteBackend(ctx, conn)
		}
		if err == nil {
			err = check(ctx, conn)
		}
		if err != nil {
			_ = conn.Close(ctx) // the first error matters more
		}
		return err
	}))
	handle.SetMaxIdleConns(0) // the pools keep them
	if err := handle.PingContext(ctx); err != nil {
		_ = handle.Close() // it has no connection
		return nil, fmt.Errorf("connect to %s: %s", p, strings.Join(strings.Fields(err.Error()), " "))
	}
	return handle, nil
}

// checkServer refuses one that could lose or alter what it has committed.
func checkServer(ctx context.Context, conn *pgx.Conn) error {
	var syncs, standby bool
	var encoding string
	err := conn.QueryRow(ctx, `SELECT current_setting('fsync')::BOOLEAN, pg_is_in_recovery(), current_setting('server_encoding')`).
		Scan(&syncs, &standby, &encoding)
	switch {
	case err != nil:
		return err
	case !syncs:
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
	db := &DB{location: place.String(), postgres: place.config}
	db.sql, err = place.connect(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		if readOnly {
			_, err := conn.Exec(ctx, `SET default_transaction_read_only = on`)
			return err
		}
		if err := checkServer(ctx, conn); err != nil {
			return err
		}
		return db.checkBeats(ctx, conn)
	})
	if err != nil {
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

// noteBackend keeps the name of the server's process with a new connection, for [backendOf].
func noteBackend(ctx context.Context, conn *pgx.Conn) error {
	var name string
	err := conn.QueryRow(ctx, `SELECT `+backendName+` FROM pg_backend_pid() AS pid`).Scan(&name)
	conn.PgConn().CustomData()["backend"] = name
	return err
}

// backendOf is empty for a connection that is not to Postgres.
func backendOf(conn *sql.Conn) (name string) {
	_ = conn.Raw(func(driverConn any) error {
		if c, ours := driverConn.(*stdlib.Conn); ours {
			name, _ = c.Conn().PgConn().CustomData()["backend"].(string)
		}
		return nil
	})
	return name
}

// lostRace reports whether a transaction was undone for what another did meanwhile, and would
// go otherwise now: a deadlock, a row that has come, or one that has gone.
func lostRace(err error) bool {
	failure, ok := errors.AsType[*pgconn.PgError](err)
	return ok && slices.Contains([]string{"40P01", "23505", "23503"}, failure.Code)
}
