package postgres

import (
	"context"
	"database/sql"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
)

// longestQuiet is how long the listener goes without a notification before it tests its connection.
const longestQuiet = 3 * time.Second

// Listen calls ready once it is subscribed, and then heard for each notification on the channel "pico". It has a
// connection of its own, and returns when that connection stops answering or ctx ends.
func Listen(ctx context.Context, handle *sql.DB, ready func(), heard func(payload string)) error {
	conn, err := handle.Conn(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }() // it only listened
	return conn.Raw(func(driverConn any) error {
		listener := driverConn.(*stdlib.Conn).Conn()
		err := subscribe(ctx, listener)
		if err == nil {
			ready()
		}
		for err == nil {
			var notice *pgconn.Notification
			quiet, cancel := context.WithTimeout(ctx, longestQuiet)
			notice, err = listener.WaitForNotification(quiet)
			cancel()
			if err == nil {
				heard(notice.Payload)
			} else if pgconn.Timeout(err) && ctx.Err() == nil {
				err = subscribe(ctx, listener)
			}
		}
		return err
	})
}

// subscribe is idempotent, so repeating it tests whether a quiet connection still works.
func subscribe(ctx context.Context, conn *pgx.Conn) error {
	ctx, cancel := context.WithTimeout(ctx, longestQuiet)
	defer cancel()
	_, err := conn.Exec(ctx, `LISTEN pico`)
	return err
}
