package sqldb

import (
	"context"
	"encoding/json"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/pico/pico/broker/cluster"
)

// longestQuiet is how long the listener goes without a notification before it tests its connection.
const longestQuiet = 3 * time.Second

// Send is a statement of its own: a NOTIFY in a transaction that writes holds up all other such commits.
func (c nodes) Send(ctx context.Context, hints []cluster.Hint) error {
	payloads := mapped(hints, func(h cluster.Hint) string {
		encoded, _ := json.Marshal(h) // it cannot fail
		return string(encoded)
	})
	return c.db.read(ctx, func(s *session) error {
		_, err := s.exec(`SELECT pg_notify('pico', payload) FROM unnest($1::TEXT[]) AS payload`, payloads)
		return err
	})
}

// Listen has a connection of its own, which it gives up when that stops answering.
func (c nodes) Listen(ctx context.Context, heard func(cluster.Hint)) error {
	conn, err := c.db.sql.Conn(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }() // it only listened
	return conn.Raw(func(driverConn any) error { return listen(ctx, driverConn.(*stdlib.Conn).Conn(), heard) })
}

func listen(ctx context.Context, conn *pgx.Conn, heard func(cluster.Hint)) error {
	if err := subscribe(ctx, conn); err != nil {
		return err
	}
	for heard(cluster.PollHint()); ; {
		quiet, cancel := context.WithTimeout(ctx, longestQuiet)
		notice, err := conn.WaitForNotification(quiet)
		cancel()
		var hint cluster.Hint
		if pgconn.Timeout(err) && ctx.Err() == nil {
			err = subscribe(ctx, conn)
		} else if err == nil && json.Unmarshal([]byte(notice.Payload), &hint) == nil {
			heard(hint)
		}
		if err != nil {
			return err
		}
	}
}

// subscribe changes nothing when it is repeated, and so shows whether a quiet connection still works.
func subscribe(ctx context.Context, conn *pgx.Conn) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	_, err := conn.Exec(ctx, `LISTEN pico`)
	return err
}
