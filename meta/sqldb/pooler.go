package sqldb

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// poolerRounds is enough that other clients' traffic cannot make transaction mode look like session mode.
const poolerRounds = 8

var errTransactionPooler = errors.New("it is a pooler in transaction or statement mode, which would lose the settings that make commits durable; " +
	"connect to Postgres directly, or set the pooler's pool_mode to session")

// refuseTransactionPooler finds out whether a connection keeps one server process to itself. It comes
// before any other statement, and leaves nothing in a pool that others share.
func (c *postgresConnector) refuseTransactionPooler(ctx context.Context) error {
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
		// A pooler makes up the process id that it gives at the login.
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

// processOf runs any statements, and returns the id of the process that ran them. It prepares no statement.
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

// explainSilence is for the first statements of a connection, which a pooler holds until it has a server free.
func explainSilence(err error) error {
	if pgconn.Timeout(err) {
		return fmt.Errorf("it took the login and then did not answer (%w); if it is a pooler, its pool needs room for all of every node's connections", err)
	}
	return err
}
