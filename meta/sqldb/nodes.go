package sqldb

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pico/pico/broker/cluster"
	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/core"
)

const (
	nowMillis = `(extract(epoch FROM clock_timestamp()) * 1000)::BIGINT`

	nodeColumns = `id, kafka, internal_kafka, http, durable, sole, state, lost_store, slots, placed_slots, log, seen, ` + nowMillis + ` - beat_time`
	// forgetNodesAfter is how long one that has gone stays listed, with its slots.
	forgetNodesAfter = 7 * 24 * time.Hour
)

// Nodes is the tables of a cluster, for Pico's own server. It is nil on SQLite, which has one node.
func (db *DB) Nodes() cluster.Store {
	if !db.writers.remote {
		return nil
	}
	return nodes{db}
}

type nodes struct{ db *DB }

func scanNode(row scanner, n *cluster.Node, more ...any) error {
	var silenceMillis int64
	err := row.Scan(append([]any{
		&n.ID, &n.Kafka, &n.InternalKafka, &n.HTTP, &n.Durable, &n.Unshareable, (*string)(&n.State), &n.LostStore,
		&n.Slots, &n.PlacedSlots, &n.Log, &n.AppliedChange, &silenceMillis,
	}, more...)...)
	n.Silence = time.Duration(silenceMillis) * time.Millisecond
	return err
}

func listNodes(s *session) ([]cluster.Node, error) {
	return collect(s, func(row scanner, n *cluster.Node) error { return scanNode(row, n) }, `SELECT `+nodeColumns+` FROM nodes ORDER BY id`)
}

func (c nodes) Join(ctx context.Context, self cluster.Node, incarnation string, admit func(others []cluster.Node) error) (seen int64, err error) {
	err = c.db.write(ctx, func(s *session) error {
		if err := changeLayout(s); err != nil {
			return err
		}
		_, err := s.exec(`DELETE FROM nodes WHERE placed_slots = 0 AND beat_time < `+nowMillis+` - $1`, forgetNodesAfter.Milliseconds())
		if err != nil {
			return err
		}
		others, err := listNodes(s)
		if err == nil {
			err = admit(others)
		}
		if err != nil {
			return err
		}
		return s.row(`
			INSERT INTO nodes (id, incarnation, kafka, internal_kafka, http, durable, sole, state, slots, flag_slots, log, seen, beat_time)
			VALUES ($1, $2, $3, $4, $5, $6, $7, 'up', $8, $8, $9, (SELECT last FROM counters WHERE name = 'change'), `+nowMillis+`)
			ON CONFLICT (id) DO UPDATE SET incarnation = $2, kafka = $3, internal_kafka = $4, http = $5, durable = $6, sole = $7, state = 'up', lost_store = FALSE,
				slots = CASE WHEN nodes.flag_slots = $8 THEN nodes.slots ELSE $8 END, flag_slots = $8, log = $9,
				seen = excluded.seen, beat_time = excluded.beat_time
			RETURNING seen`,
			self.ID, incarnation, self.Kafka, self.InternalKafka, self.HTTP, self.Durable, self.Unshareable, self.Slots, self.Log).Scan(&seen)
	})
	return seen, err
}

// beat is how many heartbeats of a node the database has committed.
type beat struct {
	node  int32
	count int64
}

func (c nodes) Heartbeat(ctx context.Context, self cluster.Node, incarnation, activity string) error {
	return c.db.watchers.use(ctx, func(s *session) error {
		b := beat{node: self.ID}
		err := s.row(`
			UPDATE nodes SET state = $3, log = $4, seen = $5, activity = $6, lost_store = $7, beats = beats + 1, beat_time = `+nowMillis+`
			WHERE id = $1 AND incarnation = $2 RETURNING beats`,
			self.ID, incarnation, string(self.State), self.Log, self.AppliedChange, activity, self.LostStore).Scan(&b.count)
		if err == nil {
			c.db.lastBeat.Store(&b)
		}
		return ifNoRow(err, cluster.ErrReplaced)
	})
}

// checkBeats is for each new connection. Whatever puts an older database in this one's
// place breaks the connections, so a running node sends that one nothing.
func (db *DB) checkBeats(ctx context.Context, conn *pgx.Conn) error {
	last := db.lastBeat.Load()
	if last == nil {
		return nil
	}
	var count int64
	err := conn.QueryRow(ctx, `SELECT beats FROM nodes WHERE id = $1`, last.node).Scan(&count)
	if errors.Is(err, pgx.ErrNoRows) || err == nil && count < last.count {
		return fmt.Errorf("%w: it has lost what it had committed, so it is an older backup or a standby that was behind; "+
			"use the current database", core.ErrOldCatalog)
	}
	return err
}

func (c nodes) Survey(ctx context.Context) (survey cluster.Survey, err error) {
	err = c.db.watchers.use(ctx, func(s *session) error {
		survey.Nodes, err = collect(s, func(row scanner, n *cluster.Node) error {
			return scanNode(row, n, &survey.Layout, &survey.Change, &survey.LastStream)
		}, `
			SELECT `+nodeColumns+`, (SELECT last FROM counters WHERE name = 'layout'),
				(SELECT last FROM counters WHERE name = 'change'), (SELECT last FROM counters WHERE name = 'stream')
			FROM nodes ORDER BY id`)
		return err
	})
	return survey, err
}

func (c nodes) Activities(ctx context.Context) (map[int32]string, error) {
	all := map[int32]string{}
	return all, c.db.read(ctx, func(s *session) error {
		return s.each(func(row scanner) error {
			var id int32
			var activity string
			err := row.Scan(&id, &activity)
			all[id] = activity
			return err
		}, `SELECT id, activity FROM nodes`)
	})
}

func (c nodes) Layout(ctx context.Context) (layout cluster.Layout, err error) {
	err = c.db.watchers.use(ctx, func(s *session) error {
		return s.transact(`BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY`, func(s *session) (err error) {
			layout, err = readLayout(s)
			return err
		})
	})
	return layout, err
}

func readLayout(s *session) (layout cluster.Layout, err error) {
	if layout.Logs, err = collect(s, scanLog, selectLogs+` WHERE state <> 'recovered' ORDER BY number`); err != nil {
		return layout, err
	}
	layout.Shards, err = collect(s, func(row scanner, shard *cluster.Shard) error {
		return row.Scan(&shard.Log, &shard.Epoch, &shard.Target)
	},
		`SELECT coalesce(owner, 0), epoch, node FROM shards JOIN placement ON shard = number ORDER BY number`)
	return layout, err
}

func (c nodes) Place(ctx context.Context, plan func(*cluster.View) error) error {
	return c.db.write(ctx, func(s *session) (err error) {
		view := &cluster.View{}
		if err = changeLayout(s); err == nil {
			view.Nodes, err = listNodes(s)
		}
		if err == nil {
			view.Layout, err = readLayout(s)
		}
		if err == nil {
			err = plan(view)
		}
		if err == nil {
			err = execEach(s, catalog.AllShards(), `UPDATE placement SET node = $2 /* FROM each */ WHERE shard = $1 AND node <> $2`,
				func(shard int) []any { return []any{shard, view.Shards[shard].Target} })
		}
		if err != nil {
			return err
		}
		return execEach(s, view.Nodes, `UPDATE nodes SET slots = $2, placed_slots = $3 /* FROM each */ WHERE id = $1 AND (slots, placed_slots) <> ($2, $3)`,
			func(n cluster.Node) []any { return []any{n.ID, n.Slots, n.PlacedSlots} })
	})
}
