package nodesql

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"slices"
	"sync/atomic"

	"github.com/jackc/pgx/v5"

	"github.com/pico/pico/broker/cluster"
	"github.com/pico/pico/meta/internal/db"
	"github.com/pico/pico/meta/internal/postgres"
)

const takeLock = `SELECT pg_try_advisory_lock_shared($1)`

// Lock is an advisory lock that shows other nodes that this process is connected to Postgres. It excludes nobody.
//
// The connection for heartbeats holds it, shared, and so does every connection that is opened after the node has
// joined, such as the listener's. So the lock outlives any one connection, and ends when the process does.
type Lock struct{ key atomic.Pointer[int64] }

// keyOf returns the key of an incarnation's lock. An incarnation is random, so the key is unique among all the
// clusters in a database, and among all the starts of one node.
func keyOf(incarnation string) int64 {
	sum := sha256.Sum256([]byte(incarnation))
	return int64(binary.BigEndian.Uint64(sum[:]) >> 1)
}

// Share makes a new connection hold the lock, if the node has joined a cluster.
func (l *Lock) Share(ctx context.Context, conn *pgx.Conn) error {
	key := l.key.Load()
	if key == nil {
		return nil
	}
	_, err := conn.Exec(ctx, takeLock, *key)
	return err
}

// take chooses the lock's key, and takes the lock on the connection for heartbeats, which may already be open.
func (l *Lock) take(ctx context.Context, d Database, incarnation string) error {
	key := keyOf(incarnation)
	l.key.Store(&key)
	return d.Heartbeat(ctx, func(s *db.Session) {
		if s.Postgres {
			s.Exec(takeLock, key)
		}
	})
}

// CheckPresence reads pg_locks instead of trying each lock, because a node that tried a lock would look like its holder.
// It does not wait on a lock either: that would take another connection, whose snapshot would hold back vacuum.
func (c nodes) CheckPresence(ctx context.Context, incarnations []string) (presence cluster.Presence, err error) {
	var held []int64
	err = c.db.Heartbeat(ctx, func(s *db.Session) {
		// The outer join gives a row, for the connection's name, even if no lock is held.
		held = db.Collect(s, func(row db.Row, key *int64) error { return row.Scan(&presence.Connection, key) }, `
			SELECT `+postgres.BackendName+`, coalesce(key, -1) FROM pg_backend_pid() AS pid LEFT JOIN (
				SELECT DISTINCT (classid::BIGINT << 32) | objid::BIGINT AS key FROM pg_locks WHERE locktype = 'advisory' AND objsubid = 1
			) AS locks ON key = ANY($1::BIGINT[])`, db.Map(incarnations, keyOf))
	})
	for _, incarnation := range incarnations {
		if slices.Contains(held, keyOf(incarnation)) {
			presence.Connected = append(presence.Connected, incarnation)
		}
	}
	return presence, err
}
