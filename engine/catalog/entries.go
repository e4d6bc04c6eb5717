package catalog

import "context"

// ConcurrentInserts is how many consecutive entries of a log can be inserted at once without sharing a lock.
const ConcurrentInserts = 16

// Entries is the part of a [Catalog] that holds the entries of logs whose form is [LogRows].
type Entries interface {
	// InsertEntry stores an entry's frame in one round trip. It returns ErrFenced unless the log is live. An insert
	// either commits before the log's Fence does, or never commits.
	InsertEntry(ctx context.Context, log int64, e EntryRow) error
	// ReadEntries returns some of a log's entries after the given number, in order and each once. It stops at the entry
	// that reaches maxBytes, and may stop at a gap of thousands of entries. Entries that are checkpointed may be gone.
	ReadEntries(ctx context.Context, log, after, maxBytes int64) ([]EntryRow, error)
	// PruneEntries removes checkpointed entries of all logs. Some may have to stay until a call after other entries
	// are checkpointed. It reports blocked if another user of the database kept it from removing some.
	PruneEntries(ctx context.Context) (blocked bool, err error)
}

// EntryRow is an entry of a log as the catalog stores it.
type EntryRow struct {
	Number int64
	Frame  []byte
}
