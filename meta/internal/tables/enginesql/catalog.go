// Package enginesql implements [catalog.Catalog]: logs, shards, streams, extents and data objects. When records are
// lost it also updates the tables of groups and transactions.
//
// The schema has its own names for some things. Table markers holds the store's stamps, and untidy_streams the streams
// due for PruneExtents. Column patience is [catalog.UpkeepDelay], settled means full-sized, spoiled_at is when an object first
// had dead bytes, and loose counts the extents added since the last fold.
package enginesql

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/meta/internal/db"
	"github.com/pico/pico/meta/internal/tables"
	"github.com/pico/pico/meta/internal/tables/journalsql"
)

// Database is the access that the catalog needs.
type Database interface {
	db.ReadWriter
	Confirm(ctx context.Context, work db.Work) error
	Insert(ctx context.Context, work db.Work) error
}

type engineCatalog struct {
	*journalsql.Journal
	db             Database
	finishDefaults func(context.Context) error
	// turn names the table that takes new entries, as of the last insert.
	turn *atomic.Int64
}

// New returns the catalog. Each pass of PruneExtents first calls finishDefaults, which completes a change to the
// cluster's configs that a crash has interrupted.
func New(d Database, journal *journalsql.Journal, finishDefaults func(context.Context) error) catalog.Catalog {
	return engineCatalog{journal, d, finishDefaults, new(atomic.Int64)}
}

const keptStamps = 256

func (c engineCatalog) Cluster(ctx context.Context) (catalog.Cluster, error) {
	return db.Get(ctx, c.db.Snapshot, func(s *db.Session) (cluster catalog.Cluster) {
		s.Row(`
			SELECT id, (SELECT last FROM counters WHERE name = 'log'), (SELECT last FROM counters WHERE name = 'stream')
			FROM cluster`).Scan(&cluster.ID, &cluster.LastLog, &cluster.LastStream)
		cluster.Stamps = db.Collect(s, func(row db.Row, m *catalog.Stamp) error { return row.Scan(&m.Number, &m.Token) },
			`SELECT number, token FROM markers ORDER BY number`)
		return cluster
	})
}

func (c engineCatalog) IssueStamp(ctx context.Context, token string, stored int64) (catalog.Stamp, error) {
	return db.Get(ctx, c.db.Write, func(s *db.Session) catalog.Stamp {
		number := tables.NextNumbers(s, "marker", 1)
		s.Exec(`INSERT INTO markers (number, token) VALUES ($1, $2)`, number, token)
		s.Exec(`DELETE FROM markers WHERE number <= $1`, stored-keptStamps)
		return catalog.Stamp{Number: number, Token: token}
	})
}

func (c engineCatalog) NameCluster(ctx context.Context, id string) error {
	return c.db.Write(ctx, func(s *db.Session) {
		nextStamp := tables.NextNumbers(s, "marker", 0)
		var has string
		s.Row(`UPDATE cluster SET id = CASE WHEN $2 THEN $1 ELSE id END RETURNING id`, id, nextStamp == 1).Scan(&has)
		if has != id {
			s.Fail(fmt.Errorf("the database belongs to cluster %q; use that cluster id, or another database", has))
		}
	})
}

// RaiseFormat reads first, because nodes call it again and again while an older node runs. If an older node opens a
// log meanwhile, the foreign key fails either that log or the delete, which then runs again.
func (c engineCatalog) RaiseFormat(ctx context.Context) (raised bool, _ error) {
	var olderNodes bool
	read := func(s *db.Session) {
		s.Row(`SELECT format >= $1, EXISTS (SELECT 1 FROM logs WHERE state = 'live' AND logs.format < $1) FROM cluster`, catalog.Format).
			Scan(&raised, &olderNodes)
	}
	if err := c.db.Read(ctx, read); err != nil || raised || olderNodes {
		return raised, err
	}
	return db.Get(ctx, c.db.Write, func(s *db.Session) bool {
		read(s)
		if olderNodes {
			return false
		}
		s.Exec(`UPDATE logs SET format = $1 WHERE format < $1 AND state <> 'live'`, catalog.Format)
		s.Exec(`DELETE FROM allowed_formats WHERE format < $1`, catalog.Format)
		s.Exec(`UPDATE cluster SET format = $1 WHERE format < $1`, catalog.Format)
		return true
	})
}

func (c engineCatalog) OpenLog(ctx context.Context, l catalog.Log) (catalog.Log, error) {
	return db.Get(ctx, c.db.Write, func(s *db.Session) catalog.Log {
		number := tables.NextNumbers(s, "log", 1)
		s.Exec(`
			INSERT INTO logs (number, id, node, location, form, state, checkpoint, format) VALUES ($1, $2, $3, $4, $5, 'live', 0, $6)`,
			number, l.ID, l.Node, l.Location, string(l.Form), catalog.Format)
		if l.Form == catalog.LogRows {
			addLocks(s, number)
		}
		s.Exec(`INSERT INTO log_confirmations (log, live, confirmed) VALUES ($1, TRUE, 0)`, number)
		tables.ChangeLayout(s)
		return catalog.Log{Number: number, ID: l.ID, Node: l.Node, Location: l.Location, Form: l.Form, State: catalog.LogLive}
	})
}

func (c engineCatalog) Logs(ctx context.Context) ([]catalog.Log, error) {
	return db.List(ctx, c.db, tables.ScanLog, tables.SelectLogs+` ORDER BY number`)
}

// lockLog locks and reads a log's row. A log with no row has been recovered and then deleted.
func lockLog(s *db.Session, log int64) (state catalog.LogState, checkpoint int64) {
	state, checkpoint = catalog.LogRecovered, -1
	s.Row(`UPDATE logs SET state = state WHERE number = $1 RETURNING state, checkpoint`, log).Find(&state, &checkpoint)
	return state, checkpoint
}

func lockLiveLog(s *db.Session, log int64) {
	if state, _ := lockLog(s, log); state != catalog.LogLive {
		s.Fail(catalog.ErrFenced)
	}
}

func (c engineCatalog) Confirm(ctx context.Context, log, through int64) error {
	return c.db.Confirm(ctx, func(s *db.Session) {
		s.ExecOr(catalog.ErrFenced, `
			UPDATE log_confirmations SET confirmed = CASE WHEN confirmed < $2 THEN $2 ELSE confirmed END
			WHERE log = $1 AND live`, log, through)
	})
}

func (c engineCatalog) Fence(ctx context.Context, log int64) (catalog.Log, error) {
	return db.Get(ctx, c.db.Write, func(s *db.Session) catalog.Log {
		s.Exec(`UPDATE logs SET state = CASE WHEN state = 'live' THEN 'fenced' ELSE state END WHERE number = $1`, log)
		endWriting(s, log)
		fenced := catalog.Log{Number: log, State: catalog.LogRecovered} // if it has no row
		s.Query(func(row db.Row) error { return tables.ScanLog(row, &fenced) }, tables.SelectLogs+` WHERE number = $1`, log)
		return fenced
	})
}

func endWriting(s *db.Session, log int64) {
	s.Exec(`UPDATE log_confirmations SET live = FALSE WHERE log = $1`, log)
	s.Exec(`DELETE FROM log_locks WHERE log = $1`, log)
	s.Exec(`UPDATE objects SET state = 'dead' WHERE log = $1 AND state = 'reserved'`, log)
	tables.ChangeLayout(s)
}

// ownedShards returns the log's shards. They cannot change while the caller has the log's row locked.
func ownedShards(s *db.Session, log int64) (owned [catalog.Shards]bool) {
	for _, shard := range db.Collect(s, db.ScanValue[int], `SELECT number FROM shards WHERE owner = $1`, log) {
		owned[shard] = true
	}
	return owned
}

func (c engineCatalog) Claim(ctx context.Context, log int64, shards []int) ([]catalog.Lease, error) {
	return db.Get(ctx, c.db.Write, func(s *db.Session) []catalog.Lease {
		reassign(s, log, shards, `owner = $1, epoch = epoch + 1 WHERE owner IS NULL`)
		return db.Collect(s, func(row db.Row, l *catalog.Lease) error { return row.Scan(&l.Shard, &l.Epoch) },
			`SELECT number, epoch FROM shards WHERE owner = $1 ORDER BY number`, log)
	})
}

func (c engineCatalog) Free(ctx context.Context, log int64, shards []int) error {
	return c.db.Write(ctx, func(s *db.Session) { reassign(s, log, shards, `owner = NULL WHERE owner = $1`) })
}

func reassign(s *db.Session, log int64, shards []int, change string) {
	lockLiveLog(s, log)
	tables.ChangeLayout(s)
	db.ExecList(s, shards, `UPDATE shards SET `+change+` AND number IN (...)`, log)
}
