package sqldb

import (
	"context"
	"database/sql"
	"errors"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/core"
)

const selectLogs = `
	SELECT number, id, node, location, form, state, checkpoint, confirmed,
	       (SELECT count(*) FROM shards WHERE owner = logs.number)
	FROM logs JOIN log_confirmations ON log = number`

func scanLog(row scanner, l *catalog.Log) error {
	return row.Scan(&l.Number, &l.ID, &l.Node, &l.Location, &l.Form, &l.State, &l.Checkpoint, &l.Confirmed, &l.OwnedShards)
}

func (c engineCatalog) OpenLog(ctx context.Context, l catalog.Log) (catalog.Log, error) {
	opened := catalog.Log{ID: l.ID, Node: l.Node, Location: l.Location, Form: l.Form, State: catalog.LogLive}
	err := c.db.write(ctx, func(s *session) (err error) {
		if opened.Number, err = nextNumbers(s, "log", 1); err != nil {
			return err
		}
		_, err = s.exec(`
			INSERT INTO logs (number, id, node, location, form, state, checkpoint) VALUES ($1, $2, $3, $4, $5, 'live', 0)`,
			opened.Number, l.ID, l.Node, l.Location, string(l.Form))
		if err != nil {
			return err
		}
		if _, err = s.exec(`INSERT INTO log_confirmations (log, live, confirmed) VALUES ($1, TRUE, 0)`, opened.Number); err != nil {
			return err
		}
		return changeLayout(s)
	})
	return opened, err
}

func (c engineCatalog) Logs(ctx context.Context) ([]catalog.Log, error) {
	return list(ctx, c.db, scanLog, selectLogs+` ORDER BY number`)
}

// lockLog locks a log's row and reads it. A log that is gone was recovered.
func lockLog(s *session, log int64) (state catalog.LogState, checkpoint int64, err error) {
	err = s.row(`UPDATE logs SET state = state WHERE number = $1 RETURNING state, checkpoint`, log).Scan(&state, &checkpoint)
	if errors.Is(err, sql.ErrNoRows) {
		return catalog.LogRecovered, -1, nil
	}
	return state, checkpoint, err
}

func lockLiveLog(s *session, log int64) error {
	state, _, err := lockLog(s, log)
	if err == nil && state != catalog.LogLive {
		return core.ErrFenced
	}
	return err
}

// Confirm is one statement, so Postgres needs no more than that.
func (c engineCatalog) Confirm(ctx context.Context, log, through int64) error {
	return c.db.counted("confirm", func(s *session) error {
		changed, err := s.exec(`
			UPDATE log_confirmations SET confirmed = CASE WHEN confirmed < $2 THEN $2 ELSE confirmed END
			WHERE log = $1 AND live`, log, through)
		return orElse(changed, err, core.ErrFenced)
	}, func(work func(*session) error) error {
		if c.db.writers.remote {
			return c.db.confirmers.use(ctx, work)
		}
		return c.db.writeIn(ctx, c.db.writes, work)
	})
}

func (c engineCatalog) Fence(ctx context.Context, log int64) (catalog.Log, error) {
	fenced := catalog.Log{Number: log, State: catalog.LogRecovered}
	err := c.db.write(ctx, func(s *session) error {
		if _, err := s.exec(`UPDATE logs SET state = CASE WHEN state = 'live' THEN 'fenced' ELSE state END WHERE number = $1`, log); err != nil {
			return err
		}
		if err := endWriting(s, log); err != nil {
			return err
		}
		return ifNoRow(scanLog(s.row(selectLogs+` WHERE number = $1`, log), &fenced), nil)
	})
	return fenced, err
}

// endWriting stops a log's confirmations, and kills what it has reserved.
func endWriting(s *session, log int64) error {
	if _, err := s.exec(`UPDATE log_confirmations SET live = FALSE WHERE log = $1`, log); err != nil {
		return err
	}
	if _, err := s.exec(`UPDATE objects SET state = 'dead' WHERE log = $1 AND state = 'reserved'`, log); err != nil {
		return err
	}
	return changeLayout(s)
}
