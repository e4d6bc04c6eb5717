package meta

import (
	"context"

	"github.com/pico/pico/engine"
)

func (c catalog) Reserve(ctx context.Context, log int64, keys []string) error {
	return c.db.write(ctx, func(s *session) error {
		if err := lockLiveLog(s, log); err != nil {
			return err
		}
		first, err := nextNumbers(s, "object", int64(len(keys)))
		for i := 0; i < len(keys) && err == nil; i++ {
			_, err = s.exec(`
				INSERT INTO objects (number, key, state, log) VALUES ($1, $2, 'reserved', $3) ON CONFLICT (key) DO NOTHING`,
				first+int64(i), keys[i], log)
		}
		return err
	})
}

func (c catalog) DeadObjects(ctx context.Context, limit int) (keys []string, err error) {
	err = c.db.read(ctx, func(s *session) error {
		keys, err = collect(s, func(row scanner, key *string) error { return row.Scan(key) },
			`SELECT key FROM objects WHERE state = 'dead' ORDER BY number LIMIT $1`, limit)
		return err
	})
	return keys, err
}

func (c catalog) Forget(ctx context.Context, g engine.Garbage) error {
	return c.db.write(ctx, func(s *session) error {
		for _, key := range g.Objects {
			if _, err := s.exec(`DELETE FROM objects WHERE key = $1 AND state = 'dead'`, key); err != nil {
				return err
			}
		}
		for _, log := range g.Logs {
			if _, err := s.exec(`DELETE FROM logs WHERE number = $1 AND state = 'recovered'`, log); err != nil {
				return err
			}
		}
		return nil
	})
}
