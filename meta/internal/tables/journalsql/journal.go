// Package journalsql implements [catalog.Journal], and loads a journal back into the tables. It
// takes the tables from journal_tables, and their columns from the database. So a node also journals what a newer release has added.
//
// Triggers put the key of each changed row in journal_outbox, in the transaction that changes the row (triggers.go). A cut reads
// those keys and their rows in one snapshot, and replaces the keys by a delta (cut.go). Cuts take turns, so the deltas form one chain.
//
// Its invariants:
//
//   - A committed change is in the outbox, or in a delta. A row that changes during a cut is in the outbox again afterwards.
//   - A delta has whole rows, so applying it to rows that are newer than it does no harm, provided that the later deltas follow.
//     That is why a dump needs no long transaction.
package journalsql

import (
	"context"
	"sync/atomic"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/meta/internal/db"
)

// Database is the access that the journal needs.
type Database interface {
	db.Reader
	WriteUnfollowed(ctx context.Context, work db.Work) error
	Follow(f catalog.Follower) (stop func())
}

// Journal is the journal's tables. It is safe for concurrent use.
type Journal struct {
	db Database
	// known is the schema as it was last read, or nil.
	known atomic.Pointer[schema]
}

// New returns the journal's tables.
func New(d Database) *Journal { return &Journal{db: d} }

// Follow implements [catalog.Journal].
func (j *Journal) Follow(f catalog.Follower) (stop func()) { return j.db.Follow(f) }

const selectState = `
	SELECT incarnation, last, token, stored, bytes, snapshot_began, snapshot_bytes, snapshot_delta, snapshot_delta_bytes,
		(SELECT last FROM counters WHERE name = 'stream'), (SELECT count(*) FROM logs WHERE state <> 'recovered'),
		(SELECT max(version_id) FROM migrations)
	FROM journal`

// queueState reads the journal's state, and the version of the schema.
func queueState(s *db.Session, state *catalog.JournalState, version *int64) {
	s.Queue(func(row db.Row) error {
		snapshot := &state.Snapshot
		return row.Scan(&state.Incarnation, &state.Last.Number, &state.Last.Token, &state.Stored, &state.Bytes,
			&snapshot.Began, &snapshot.Bytes, &snapshot.Delta, &snapshot.DeltaBytes, (*int64)(&state.LastStream), &state.OpenLogs, version)
	}, selectState)
}

// JournalState implements [catalog.Journal].
func (j *Journal) JournalState(ctx context.Context) (catalog.JournalState, error) {
	return db.Get(ctx, j.db.Read, func(s *db.Session) (state catalog.JournalState) {
		queueState(s, &state, new(int64))
		return state
	})
}

// SwapSnapshotRecord implements [catalog.Journal].
func (j *Journal) SwapSnapshotRecord(ctx context.Context, old, next catalog.SnapshotRecord) (bool, error) {
	return db.Get(ctx, j.db.WriteUnfollowed, func(s *db.Session) bool {
		return s.Exec(`
			UPDATE journal SET snapshot_began = $3, snapshot_bytes = $4, snapshot_delta = $5, snapshot_delta_bytes = $6
			WHERE snapshot_began = $1 AND snapshot_delta = $2`, old.Began, old.Delta, next.Began, next.Bytes, next.Delta, next.DeltaBytes) > 0
	})
}

// lockJournal must come first in its transaction. On Postgres the transaction then has one snapshot, which was taken after the
// last holder of the lock had committed.
func lockJournal(s *db.Session) {
	if s.Postgres {
		s.Queue(nil, `SET TRANSACTION ISOLATION LEVEL REPEATABLE READ`)
		s.Queue(nil, `LOCK TABLE journal IN EXCLUSIVE MODE`)
	}
}
