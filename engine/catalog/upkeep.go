package catalog

import (
	"cmp"
	"context"
)

// Upkeep is the part of a [Catalog] that finds upkeep's work, by indexes, and
// records it. Times are Unix milliseconds. A write that names a log returns
// ErrFenced unless that is live.
//
// A log's streams are those of the shards that it owns, and its objects are those whose first
// stream is its own. A call that names a log lists, tends and tidies only these.
//
// The catalog counts each live object's extents. With none left the object is dead.
// Once it holds any bytes that no reader can reach, it is spoiled.
type Upkeep interface {
	// SetPolicy also makes the stream due. It returns ErrNotFound if there is none.
	SetPolicy(ctx context.Context, id StreamID, p Policy) error
	// DueStreams lists streams that are due, in order of Due and ID. A checkpoint makes a
	// stream due no later than its policy, or the expiry of its producers, needs.
	DueStreams(ctx context.Context, q DueQuery) ([]DueStream, error)
	// RecordUpkeep records what was decided for some chores. It skips a stream whose policy
	// has changed since. It leaves the start of one that has been trimmed since, and the
	// state and due time of one that has been trimmed or had a checkpoint.
	RecordUpkeep(ctx context.Context, log int64, done []UpkeepResult) error
	// PruneExtents drops some extents of streams that were trimmed or deleted, and may
	// rearrange those of long streams. It goes through the streams from one on, and
	// returns where to go on, or 0 at the end.
	PruneExtents(ctx context.Context, log int64, from StreamID) (StreamID, error)

	// Generations lists those that have unsettled objects which are not held, oldest first.
	Generations(ctx context.Context, log, now int64) ([]Generation, error)
	// ObjectsToMerge lists those objects, for the generations from first to last.
	ObjectsToMerge(ctx context.Context, log, first, last, now int64) ([]LiveObject, error)
	// HasDeadBytes lists objects that are not held, in order of Number.
	ObjectsToPurge(ctx context.Context, q PurgeQuery) ([]LiveObject, error)
	// LiveObjects lists up to limit, in order of Number, from a number on.
	LiveObjects(ctx context.Context, from int64, limit int) ([]LiveObject, error)
	// ExtentsIn lists each stream's extents that overlap any of its ranges, in offset order.
	ExtentsIn(ctx context.Context, ranges []Range) (map[StreamID][]Extent, error)
	// Swap makes those of r's swaps whose stream exists and whose old extents are all as it
	// says, and reports how many. Repeating it makes none.
	Swap(ctx context.Context, r Rewrite) (made int, err error)
	// Unknown returns those of the keys that no object has, in any state.
	Unknown(ctx context.Context, keys []string) ([]string, error)
	// IsLive reports whether an object is in use, and so must be in the store.
	IsLive(ctx context.Context, key string) (bool, error)
	// Sizes measures those of the streams that exist, each as of one moment.
	Sizes(ctx context.Context, ids []StreamID) ([]StreamSize, error)
}

// Range is a stream's offsets from one up to another.
type Range struct {
	Stream      StreamID
	From, Until int64
}

// StreamSize has the bytes of a stream's extents that end after its start.
type StreamSize struct {
	ID                StreamID
	Start, End, Bytes int64
}

// DueQuery selects up to Limit streams that are due by a time, and come after a chore.
type DueQuery struct {
	Log          int64
	Compacted    bool
	By, AfterDue int64
	AfterID      StreamID
	Limit        int
}

// DueStream is a stream that is due.
type DueStream struct {
	Stream
	Due int64
	// Bytes is the size of its extents, or less while some are partly trimmed. It may
	// be 0 unless its policy has no patience.
	Bytes    int64
	Cleaning Cleaning
}

// Cleaning is how far a stream's compaction has come.
type Cleaning struct {
	// Offset is the first dirty one. DirtySince is the time of that record, or 0.
	Offset, DirtySince int64
	// TombstonesDue is when the first tombstone that was kept may go, or 0.
	TombstonesDue int64
}

// UpkeepResult is the outcome of a chore.
type UpkeepResult struct {
	Of DueStream
	// Start raises the stream's.
	Start    int64
	State    []byte
	Cleaning Cleaning
	// Due may be [Never].
	Due int64
}

// Generation is the objects that one checkpoint or merge made.
type Generation struct {
	// Time names it: that of the newest entry in it.
	Time               int64
	Extents, LiveBytes int64
}

// LiveObject is an object with what the catalog counts of it.
type LiveObject struct {
	Object
	Number, Generation int64
	// The streams that it had at first are within these.
	FirstStream, LastStream StreamID
	Extents, LiveBytes      int64
	HasDeadBytes            bool
}

// Count takes in one of its extents.
func (o *LiveObject) Count(id StreamID, x Extent) {
	o.FirstStream, o.LastStream = min(cmp.Or(o.FirstStream, id), id), max(o.LastStream, id)
	o.Extents, o.LiveBytes = o.Extents+1, o.LiveBytes+x.Bytes
}

// PurgeQuery selects up to Limit objects, from the number From on, that were
// spoiled by a time, or by SparseBy if less than half of them is live.
type PurgeQuery struct {
	Log               int64
	By, SparseBy, Now int64
	From              int64
	Limit             int
}

// Rewrite is one step of a merge or a compaction.
type Rewrite struct {
	Log        int64
	Generation int64
	// Objects are reserved and stored.
	Objects []Object
	Swaps   []Swap
	// Under, if set, is the policy that a stream must still have for its swaps. It must be the log's too.
	Under *Policy
	// Joined are keys of live objects that join the generation as they are.
	Joined []string
	// Postponed are keys of live objects to leave alone until PostponedUntil.
	Postponed      []string
	PostponedUntil int64
}

// Swap replaces consecutive extents of a stream. New ends where they do, and
// starts where they do or at the stream's start.
type Swap struct {
	Stream StreamID
	Old    []Extent
	New    Extent
}
