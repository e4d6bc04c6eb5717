package meta

import (
	"context"
	"encoding/json"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pico/pico/internal/cluster"
)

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

func (c nodes) Listen(ctx context.Context, heard func(cluster.Hint)) error {
	conn, err := pgx.ConnectConfig(ctx, c.db.postgres)
	if err != nil {
		return err
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		_ = conn.Close(ctx) // it only listened
	}()
	if _, err := conn.Exec(ctx, `LISTEN pico`); err != nil {
		return err
	}
	for heard(cluster.Look()); ; {
		notice, err := conn.WaitForNotification(ctx)
		if err != nil {
			return err
		}
		var hint cluster.Hint
		if json.Unmarshal([]byte(notice.Payload), &hint) == nil {
			heard(hint)
		}
	}
}
