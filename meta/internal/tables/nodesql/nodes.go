// Package nodesql implements [cluster.Store]: nodes, their heartbeats and locks, the placement of shards, and hints.
package nodesql

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pico/pico/broker/cluster"
	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/meta/internal/db"
	"github.com/pico/pico/meta/internal/tables"
)

const (
	nowMillis = `(extract(epoch FROM clock_timestamp()) * 1000)::BIGINT`

	nodeColumns = `id, incarnation, kafka, internal_kafka, http, durable, sole, state, lost_store, slots, placed_slots, log, seen, inline_rate, ` +
		nowMillis + ` - beat_time`
	// forgetNodesAfter is how long a node that has gone stays listed, with its slots.
	forgetNodesAfter = 7 * 24 * time.Hour
)

// Database is the access that the cluster's queries need.
type Database interface {
	db.ReadWriter
	Heartbeat(ctx context.Context, work db.Work) error
	HeartbeatSnapshot(ctx context.Context, work db.Work) error
	Listen(ctx context.Context, ready func(), heard func(payload string)) error
}

type nodes struct {
	db    Database
	beats *Beats
	lock  *Lock
}

// New returns the tables of a cluster. It records this node's heartbeats in beats, and takes lock when the node joins.
func New(d Database, beats *Beats, lock *Lock) cluster.Store { return nodes{d, beats, lock} }

func scanNode(row db.Row, n *cluster.Node, more ...any) error {
	return row.Scan(append([]any{
		&n.ID, &n.Incarnation, &n.Kafka, &n.InternalKafka, &n.HTTP, &n.Durable, &n.Unshareable, (*string)(&n.State), &n.LostStore,
		&n.Slots, &n.PlacedSlots, &n.Log, &n.AppliedChange, &n.InlineRate, (*db.Millis)(&n.Silence),
	}, more...)...)
}

func listNodes(s *db.Session) []cluster.Node {
	return db.Collect(s, func(row db.Row, n *cluster.Node) error { return scanNode(row, n) }, `SELECT `+nodeColumns+` FROM nodes ORDER BY id`)
}

func (c nodes) Join(ctx context.Context, self cluster.Node, incarnation string, admit func(others []cluster.Node) error) (seen int64, err error) {
	if err := c.lock.take(ctx, c.db, incarnation); err != nil {
		return 0, err
	}
	err = c.db.Write(ctx, func(s *db.Session) {
		tables.ChangeLayout(s)
		s.Exec(`DELETE FROM nodes WHERE placed_slots = 0 AND beat_time < `+nowMillis+` - $1`, forgetNodesAfter.Milliseconds())
		others := listNodes(s)
		s.Do(func() error { return admit(others) })
		s.Row(`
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

// Beats remembers the last heartbeat of this node that the database committed.
type Beats struct{ last atomic.Pointer[beat] }

// beat is how many heartbeats of a node the database has committed.
type beat struct {
	node  int32
	count int64
}

func (c nodes) Heartbeat(ctx context.Context, self cluster.Node, incarnation, activity string) error {
	return c.db.Heartbeat(ctx, func(s *db.Session) {
		b := beat{node: self.ID}
		s.Row(`
			UPDATE nodes SET state = $3, log = $4, seen = $5, activity = $6, lost_store = $7, inline_rate = $8,
				beats = beats + 1, beat_time = `+nowMillis+`
			WHERE id = $1 AND incarnation = $2 RETURNING beats`,
			self.ID, incarnation, string(self.State), self.Log, self.AppliedChange, activity, self.LostStore, self.InlineRate).
			ScanOr(cluster.ErrReplaced, &b.count)
		if !s.Failed() {
			c.beats.last.Store(&b)
		}
	})
}

// Check rejects a new connection to a database that lacks the last heartbeat. Replacing the database with an older one
// always breaks the connections, so a running node never sends a query to the older database.
func (b *Beats) Check(ctx context.Context, conn *pgx.Conn) error {
	last := b.last.Load()
	if last == nil {
		return nil
	}
	var count int64
	err := conn.QueryRow(ctx, `SELECT beats FROM nodes WHERE id = $1`, last.node).Scan(&count)
	if errors.Is(err, pgx.ErrNoRows) || err == nil && count < last.count {
		return fmt.Errorf("%w: it has lost committed writes, so it is an older backup or a standby that was behind; "+
			"use the current database", catalog.ErrOld)
	}
	return err
}

func (c nodes) Survey(ctx context.Context) (survey cluster.Survey, err error) {
	err = c.db.Heartbeat(ctx, func(s *db.Session) {
		survey.Nodes = db.Collect(s, func(row db.Row, n *cluster.Node) error {
			return scanNode(row, n, &survey.Layout, &survey.Change, &survey.LastStream)
		}, `
			SELECT `+nodeColumns+`, (SELECT last FROM counters WHERE name = 'layout'),
				(SELECT last FROM counters WHERE name = 'change'), (SELECT last FROM counters WHERE name = 'stream')
			FROM nodes ORDER BY id`)
	})
	return survey, err
}

func (c nodes) Activities(ctx context.Context) (map[int32]string, error) {
	all := map[int32]string{}
	return all, c.db.Read(ctx, func(s *db.Session) { s.Query(db.PutInto(all), `SELECT id, activity FROM nodes`) })
}

func (c nodes) Layout(ctx context.Context) (cluster.Layout, error) {
	return db.Get(ctx, c.db.HeartbeatSnapshot, readLayout)
}

func readLayout(s *db.Session) (layout cluster.Layout) {
	layout.Logs = db.Collect(s, tables.ScanLog, tables.SelectLogs+` WHERE state <> 'recovered' ORDER BY number`)
	layout.Shards = db.Collect(s, func(row db.Row, shard *cluster.Shard) error {
		return row.Scan(&shard.Log, &shard.Epoch, &shard.Target)
	}, `SELECT coalesce(owner, 0), epoch, node FROM shards JOIN placement ON shard = number ORDER BY number`)
	return layout
}

func (c nodes) Place(ctx context.Context, plan func(*cluster.View) error) error {
	return c.db.Write(ctx, func(s *db.Session) {
		tables.ChangeLayout(s)
		view := &cluster.View{}
		view.Nodes, view.Layout = listNodes(s), readLayout(s)
		s.Do(func() error { return plan(view) })
		db.ExecEach(s, catalog.AllShards(), `UPDATE placement SET node = $2 /* FROM each */ WHERE shard = $1 AND node <> $2`,
			func(shard int) []any { return []any{shard, view.Shards[shard].Target} })
		db.ExecEach(s, view.Nodes, `
			UPDATE nodes SET slots = $2, placed_slots = $3 /* FROM each */ WHERE id = $1 AND (slots, placed_slots) <> ($2, $3)`,
			func(n cluster.Node) []any { return []any{n.ID, n.Slots, n.PlacedSlots} })
	})
}

// Send uses a statement of its own, because a NOTIFY inside a writing transaction blocks all other such commits.
func (c nodes) Send(ctx context.Context, hints []cluster.Hint) error {
	payloads := db.Map(hints, func(h cluster.Hint) string {
		encoded, _ := json.Marshal(h) // it cannot fail
		return string(encoded)
	})
	return c.db.Read(ctx, func(s *db.Session) {
		s.Exec(`SELECT pg_notify('pico', payload) FROM unnest($1::TEXT[]) AS payload`, payloads)
	})
}

func (c nodes) Listen(ctx context.Context, heard func(cluster.Hint)) error {
	return c.db.Listen(ctx, func() { heard(cluster.PollHint()) }, func(payload string) {
		var hint cluster.Hint
		if err := json.Unmarshal([]byte(payload), &hint); err == nil {
			heard(hint)
		}
	})
}

// SetCertificates replaces the TLS certificates that a node may present to other nodes.
func SetCertificates(ctx context.Context, d db.ReadWriter, node int32, certificates cluster.Certificates) error {
	return d.Write(ctx, func(s *db.Session) {
		s.Exec(`DELETE FROM node_certificates WHERE node = $1`, node)
		for _, certificate := range certificates {
			s.Exec(`INSERT INTO node_certificates (node, certificate) VALUES ($1, $2)`, node, certificate)
		}
	})
}

// Certificates lists the certificates of the nodes that have not left the cluster.
func Certificates(ctx context.Context, r db.Reader) (cluster.Certificates, error) {
	return db.List(ctx, r, db.ScanValue[[]byte],
		`SELECT certificate FROM node_certificates JOIN nodes ON id = node WHERE state <> 'left'`)
}
