package catalog

import (
	"context"
	"iter"
)

// Journal is how the catalog's content gets to the store, and back.
//
// The catalog notes the key of each row that changes, in the transaction that changes it. A cut turns those keys into a
// [Delta]. The engine stores the deltas, and from time to time a snapshot. A [Page] means nothing to the engine.
type Journal interface {
	// Follow tells f of the writes that are made through this process's connections, until stop is called.
	Follow(f Follower) (stop func())
	// Cut puts some or all of the changes that no delta has yet into a new delta, if there are any. It forgets the deltas up
	// to stored, and returns those that it still has after the delta have. It returns ErrOld if it never cut that delta.
	Cut(ctx context.Context, have Link, stored int64) (Cut, error)
	// JournalState reads the state without cutting.
	JournalState(ctx context.Context) (JournalState, error)
	// SwapSnapshotRecord replaces the record of the last snapshot, and reports false if that record was not old.
	SwapSnapshotRecord(ctx context.Context, old, next SnapshotRecord) (bool, error)
	// Dump yields every row of a set of tables. Each page is as of its own moment. An error ends the sequence.
	Dump(ctx context.Context, set TableSet) iter.Seq2[Page, error]
}

// A Follower is an engine's side of the journal.
type Follower interface {
	// Changed says that a write has ended. With urgent, the store must have the write within seconds. It must not block.
	Changed(urgent bool)
	// Secure returns once the follower has all the writes so far in memory, and would store them even if the catalog were lost.
	// With inStore it returns once it has stored them. A write that removes something waits for it.
	Secure(ctx context.Context, inStore bool) error
	// Decided hands over a transaction's encoded [Decision], before the commit is acknowledged. It must not block.
	Decided(decision []byte)
}

// A Page is some rows of the catalog's tables, and the keys of deleted rows, in the catalog's own encoding.
type Page []byte

// TableSet chooses tables by how they reach the journal.
type TableSet string

// The sets of tables.
const (
	// Journaled tables have their changes in deltas.
	Journaled TableSet = "journaled"
	// Sealed tables change often, and are of no use after a crash. They are stored only when the last node stops.
	Sealed TableSet = "sealed"
)

// A Link is a place in the chain of deltas. Its random token tells it from the same number in a copy of the catalog.
type Link struct {
	Number int64 `json:"number"`
	Token  int64 `json:"token"`
}

// A Delta has the rows that have changed since the previous delta, as they were at its Time.
type Delta struct {
	Link
	PreviousToken int64 `json:"previous_token"`
	// Time is in Unix milliseconds.
	Time int64 `json:"time"`
	// Complete is set if the delta has left no change out. The deltas up to a complete one give the whole catalog as of one moment.
	Complete bool `json:"complete"`
	Rows     Page `json:"rows"`
}

// JournalState is what the catalog knows of its journal.
type JournalState struct {
	// Incarnation is 0 at first, and is raised by each restore. The deltas of each incarnation are numbered from 1.
	Incarnation int64
	// Last is the last delta, and Stored the last that the catalog has forgotten.
	Last   Link
	Stored int64
	// Bytes is the size of all the incarnation's deltas.
	Bytes    int64
	Snapshot SnapshotRecord
	// LastStream is the highest number of any stream, and OpenLogs counts the logs that are not recovered.
	LastStream StreamID
	OpenLogs   int
}

// SnapshotRecord is what nodes go by to decide whether a snapshot is due.
type SnapshotRecord struct {
	// Began is when a node last began a snapshot, in Unix milliseconds.
	Began int64
	// Bytes is the size of the last snapshot that was finished. Delta and DeltaBytes are the journal's Last.Number and Bytes at its start.
	Bytes, Delta, DeltaBytes int64
}

// Cut is the result of [Journal.Cut].
type Cut struct {
	JournalState
	Deltas []Delta
	// Complete is set unless changes are left for another cut.
	Complete bool
}
