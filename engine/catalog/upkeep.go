package catalog

import (
	"cmp"
	"context"
)

// Upkeep is the part of a [Catalog] that finds upkeep's work through indexes, and records that work.
// Times are Unix milliseconds. A write that names a log returns ErrFenced unless the log is live.
//
// A log's streams are those of the shards that it owns, and its objects are those whose first
// stream is one of its streams. A call that names a log lists and changes only these.
//
// The catalog counts the extents of each live object. An object with no extent left is dead. An object
// that holds any bytes that no reader can reach has dead bytes. A postponed object is left out of the lists below.
type Upkeep interface {
	// SetPolicy also makes the stream due. It returns ErrNotFound if there is no such stream.
	SetPolicy(ctx context.Context, id StreamID, p Policy) error
	// DueStreams lists streams that are due, in order of Due and ID. A checkpoint makes a stream due
	// no later than its policy, or the expiry of its producers, needs.
	DueStreams(ctx context.Context, q DueQuery) ([]DueStream, error)
	// RecordUpkeep records what was decided for some due streams. It skips a stream whose policy has changed
	// meanwhile. If a stream has been trimmed meanwhile, its start stays as it is. If it has been
	// trimmed or has had a checkpoint, its state and its due time stay as they are.
	RecordUpkeep(ctx context.Context, log int64, done []UpkeepResult) error
	// PruneExtents drops some extents of streams that were trimmed or deleted, and may pack the extents of long
	// streams into fewer rows. It starts at the stream from, and returns the stream to go on from, or 0 at the end.
	PruneExtents(ctx context.Context, log int64, from StreamID) (StreamID, error)

	// Generations lists the generations that have objects to merge, oldest first.
	Generations(ctx context.Context, log, now int64) ([]Generation, error)
	// ObjectsToMerge lists the objects that are not full-sized, in the generations from first to last.
	ObjectsToMerge(ctx context.Context, log, first, last, now int64) ([]LiveObject, error)
	// ObjectsToPurge lists objects that have dead bytes, in order of Number.
	ObjectsToPurge(ctx context.Context, q PurgeQuery) ([]LiveObject, error)
	// LiveObjects lists up to limit objects in order of Number, starting at from.
	LiveObjects(ctx context.Context, from int64, limit int) ([]LiveObject, error)
	// ExtentsIn lists each stream's extents that overlap any of its ranges, in offset order.
	ExtentsIn(ctx context.Context, ranges []Range) (map[StreamID][]Extent, error)
	// Swap applies each of r's swaps whose stream still has exactly its old extents.
	// It returns how many it applied. A repeat applies none.
	Swap(ctx context.Context, r Rewrite) (made int, err error)
	// Unknown returns those of the keys that have no row, in any state.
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

// DueQuery selects up to Limit streams that are due by a time, and that sort after AfterDue and AfterID.
type DueQuery struct {
	Log          int64
	Compacted    bool
	By, AfterDue int64
	AfterID      StreamID
	Limit        int
}

// DueStream is a stream that is due for upkeep.
type DueStream struct {
	Stream
	Due int64
	// Bytes is the size of the stream's extents, or less while some are partly trimmed.
	// It is kept only if the policy compacts or limits the size, and may otherwise be 0.
	Bytes    int64
	Cleaning Cleaning
}

// Cleaning is how far a stream's compaction has come.
type Cleaning struct {
	// Offset is the first dirty offset. DirtySince is the time of that record, or 0.
	Offset, DirtySince int64
	// TombstonesDue is when the first tombstone that was kept may be dropped, or 0.
	TombstonesDue int64
}

// UpkeepResult is what upkeep has decided for a due stream.
type UpkeepResult struct {
	Of DueStream
	// Start raises the stream's start.
	Start int64
	State []byte
	// DropsArchive deletes the stream's archive, if State is recorded.
	DropsArchive bool
	Cleaning     Cleaning
	// Due may be [Never].
	Due int64
}

// Generation is the objects that one checkpoint or merge made.
type Generation struct {
	// Time names the generation. It is the time of the newest log entry in it.
	Time               int64
	Extents, LiveBytes int64
}

// LiveObject is an object with what the catalog counts of it.
type LiveObject struct {
	Object
	Number, Generation int64
	// All the streams that the object had at first are within this range.
	FirstStream, LastStream StreamID
	Extents, LiveBytes      int64
	HasDeadBytes            bool
}

// Count adds one of the object's extents to its counts.
func (o *LiveObject) Count(id StreamID, x Extent) {
	o.FirstStream, o.LastStream = min(cmp.Or(o.FirstStream, id), id), max(o.LastStream, id)
	o.Extents, o.LiveBytes = o.Extents+1, o.LiveBytes+x.Bytes
}

// PurgeQuery selects up to Limit objects, starting at the number From. An object must have had dead bytes
// since By, or since SparseBy if less than half of it is live.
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
	// The Objects are already reserved and stored.
	Objects []Object
	Swaps   []Swap
	// Under, if set, is the policy that a stream must still have for its swaps to be made. The log must also still own the stream.
	Under *Policy
	// Joined are keys of live objects that join the generation as they are.
	Joined []string
	// Postponed are keys of live objects to leave alone until PostponedUntil.
	Postponed      []string
	PostponedUntil int64
}

// Swap replaces consecutive extents of a stream with one. New ends where the Old extents
// do, and starts either where they do or at the stream's start.
type Swap struct {
	Stream StreamID
	Old    []Extent
	New    Extent
}
