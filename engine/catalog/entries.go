package catalog

import "context"

// ConcurrentInserts is how many consecutive entries of a log can be inserted at once without sharing a lock.
const ConcurrentInserts = 16

// InsertConnections is how many inserts a catalog runs at once, so that a new entry can start while earlier ones wait
// for their round trips.
const InsertConnections = 4

// Entries is the part of a [Catalog] that holds the entries of logs whose form is [LogRows].
type Entries interface {
	// InsertEntry stores an entry's frame in one round trip. It returns ErrFenced unless the log is live. An insert
	// either commits before the log's Fence does, or never commits.
	InsertEntry(ctx context.Context, log int64, e EntryRow) error
	// ReadEntries returns some of a log's entries after the given number, in order and each once. It stops at the entry
	// that reaches maxBytes, and may stop at a gap of thousands of entries. Entries that are checkpointed may be gone.
	ReadEntries(ctx context.Context, log, after, maxBytes int64) ([]EntryRow, error)
	// PruneEntries empties each of the tables of entries in which all are checkpointed, and lets an empty table take
	// the next turn at receiving new entries.
	PruneEntries(ctx context.Context) (Pruned, error)
	// DeleteEntries removes the checkpointed entries of all logs one by one, which is much slower than emptying a table.
	DeleteEntries(ctx context.Context) error
}

// Pruned is what [Entries.PruneEntries] has found.
type Pruned struct {
	// Turn rises each time that another table begins to take the new entries. NoTableFree is set if none could.
	Turn        int64
	NoTableFree bool
	// Blocked is set if another user of the database has kept a table from being emptied.
	Blocked bool
}

// EntryRow is an entry of a log as the catalog stores it.
type EntryRow struct {
	Number int64
	Frame  []byte
}
