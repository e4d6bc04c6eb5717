// Package catalog is what the engine asks of its database, which package meta answers in SQL. It is
// internal so that it can change. The other errors that it names are the engine's.
package catalog

import (
	"context"
	"errors"
)

// ErrConflict means that the catalog is not as the caller last read it. The call has changed nothing.
var ErrConflict = errors.New("the catalog has changed")

// StreamID names a stream. Numbers start at 1 and are never reused.
type StreamID int64

// Shards is the number of groups into which streams are divided for ownership.
const Shards = 1024

// ControllerShard is the one whose owner also does the work that belongs to no shard.
const ControllerShard = 0

// AnyLog stands for all logs, where a call takes the number of one.
const AnyLog = 0

// AllShards lists them in order.
func AllShards() []int {
	all := make([]int, Shards)
	for shard := range all {
		all[shard] = shard
	}
	return all
}

// ShardOf is a stream's shard. Streams that are created together spread evenly.
func ShardOf(id StreamID) int { return int(uint64(id) % Shards) }

// Lease is the ownership of a shard. Epoch rises with each new owner.
type Lease struct {
	Shard int
	Epoch int32
}

// Catalog is the engine's metadata. Package meta keeps it in SQL.
//
// It is safe for concurrent use. Each call is one transaction, durable when it
// returns. After an error that a method does not name the outcome is unknown;
// the engine then calls again with the same arguments, and repeating a call
// that took effect is no error.
type Catalog interface {
	Upkeep

	// Cluster reads the catalog's identity, and the markers it issued last.
	Cluster(ctx context.Context) (Cluster, error)
	// NameCluster gives a catalog that has never been used the cluster's id, and refuses one that has another.
	NameCluster(ctx context.Context, id string) error
	// IssueStamp records a marker with the next number, and returns it. It may
	// forget those that are hundreds older than stored, the newest in the store.
	// Repeating it records another.
	IssueStamp(ctx context.Context, token string, stored int64) (Stamp, error)

	// OpenLog records a live log, with the ID, Node, Location and Form of l and the
	// next number. It owns no shard yet. It is not repeated.
	OpenLog(ctx context.Context, l Log) (Log, error)
	// Logs lists every log in number order.
	Logs(ctx context.Context) ([]Log, error)
	// Claim gives a log those of the shards that are free, each with a higher epoch, and
	// returns all that it owns. It returns ErrFenced unless the log is live.
	Claim(ctx context.Context, log int64, shards []int) ([]Lease, error)
	// Free takes those of the shards from a log that it owns, or returns ErrFenced.
	Free(ctx context.Context, log int64, shards []int) error
	// Confirm raises a log's confirmed number. It returns ErrFenced unless the
	// log is live.
	Confirm(ctx context.Context, log int64, through int64) error
	// Fence ends a live log's right to confirm, checkpoint, reserve and claim, kills
	// the objects that it has reserved, and returns it as it then is. A log that
	// is gone is returned as recovered.
	Fence(ctx context.Context, log int64) (Log, error)

	// Reserve records objects that a log is about to store. It returns ErrFenced
	// unless the log is live.
	Reserve(ctx context.Context, log int64, keys []string) error
	// Commit makes all of c visible, or none of it. Its objects are already stored.
	// It skips a stream that has been deleted, and never changes a stream's start.
	//
	// It returns ErrFenced unless c.By is live, and ErrConflict if c.Log is
	// neither c.By nor fenced, its checkpoint is not c.From, an object is not
	// reserved, or a stream is not at its Expected position.
	Commit(ctx context.Context, c Checkpoint) error

	// CreateStream adds an empty stream. Repeating it adds another.
	CreateStream(ctx context.Context) (StreamID, error)
	// DeleteStreams removes streams, and leaves their extents to Tidy.
	DeleteStreams(ctx context.Context, ids []StreamID) error
	// Streams reads those of the streams that exist, in any order, each from one
	// snapshot.
	Streams(ctx context.Context, ids []StreamID) ([]Stream, error)
	// StreamsFrom lists up to limit streams in number order, from a number on.
	StreamsFrom(ctx context.Context, from StreamID, limit int) ([]Stream, error)
	// MustSkip returns, in order, those of the streams that must skip offsets once a log is lost:
	// the ones that the log owns, or with [AnyLog] all, other than mirrors of another cluster's.
	MustSkip(ctx context.Context, log int64, ids []StreamID) ([]StreamID, error)
	// Trim raises a stream's start, which may pass its end, and never lowers it. It
	// returns ErrFenced unless the lease is current, or ErrNotFound.
	Trim(ctx context.Context, lease Lease, id StreamID, start int64) error
	// Extents lists a stream's extents in offset order.
	Extents(ctx context.Context, q ExtentQuery) ([]Extent, error)
	// Aborted lists a stream's aborted transactions as of one moment, or returns ErrNotFound.
	Aborted(ctx context.Context, q AbortedQuery) (AbortedList, error)

	// DeadObjects lists up to limit keys of a log's objects that nothing will use again.
	DeadObjects(ctx context.Context, log int64, limit int) ([]string, error)
	// Forget removes the rows of dead objects and recovered logs, once their keys
	// have been deleted, and kills the unused objects that are still reserved. It leaves any other row alone.
	Forget(ctx context.Context, g Garbage) error

	// Restore forgets all logs, objects and extents, frees the shards with epochs higher than any
	// since a backup can be, and records r. It may take many transactions, and changes each
	// stream in one. Nothing else may be using the catalog.
	Restore(ctx context.Context, r Restoration) error
}

// Cluster is a catalog's identity.
type Cluster struct {
	ID string
	// LastLog and LastStream are the highest numbers ever given out.
	LastLog    int64
	LastStream StreamID
	// Stamps is those not yet forgotten, in number order.
	Stamps []Stamp
}

// Stamp is a key that the catalog allows in the store. One that it did not
// issue shows that the catalog is a stale copy.
type Stamp struct {
	Number int64
	Token  string
}

// LogState is a step in a log's life, which goes one way.
type LogState string

// The states of a log, in order.
const (
	LogLive      LogState = "live"
	LogFenced    LogState = "fenced"
	LogRecovered LogState = "recovered"
)

// LogForm is how a log keeps its entries.
type LogForm string

// The forms of a log.
const (
	LogObjects  LogForm = "objects"
	LogSegments LogForm = "segments"
)

// Log is the write-ahead log of one start of one node.
type Log struct {
	Number int64
	// ID is random, and part of all the log's keys.
	ID   string
	Node int32
	// Location is the URL of the log's store, or empty if it is with the data.
	Location string
	Form     LogForm
	State    LogState
	// Confirmed is the last entry that may have been acknowledged. For a log of
	// segments it trails by about a second, and later entries count too.
	Confirmed int64
	// Checkpoint is the last entry that data objects have made redundant.
	Checkpoint int64
	// OwnedShards counts the shards that it owns.
	OwnedShards int
}

// Position names an entry.
type Position struct{ Log, Entry int64 }

// Stream is a stream as of its last checkpoint.
type Stream struct {
	ID StreamID
	// Start is the first offset that can be read, and End the next to be assigned.
	Start, End int64
	// State is the engine's own encoding of producers and closure.
	State []byte
	// Applied is the last entry that End and State include.
	Applied Position
	Policy  Policy
}

// Checkpoint moves entries of a log into data objects. One that touches very
// many streams is committed in parts, to keep each transaction short: all but
// the last have Through equal to From, and each stream's Applied position tells
// a recovery which of them landed.
type Checkpoint struct {
	// Log has the entries. By is the live log of the node at work: the same one,
	// or in a takeover a later one.
	Log, By int64
	// From is the log's checkpoint now, and Through is its next.
	From, Through int64
	// Final marks the log recovered, and frees its shards.
	Final bool
	// Abandoned goes with Final if entries were given up. A stream of the log's that had been trimmed
	// into them then ends at its start, and the open transactions that include any of the log's streams time out.
	Abandoned bool
	// SkipLength is 0 unless this checkpoint skips the offsets of lost records. A stream whose end moves
	// at least this far has skipped. A group that had read the stream's lost records is moved to the
	// new end, so that its lag can be counted.
	SkipLength int64
	// Generation is that of the objects, which are Spoiled if they hold more than the extents.
	Generation   int64
	HasDeadBytes bool
	Objects      []Object
	Streams      []StreamUpdate
}

// Object is a data object.
type Object struct {
	Key  string
	Size int64
	// TrailerSize is the length of its index and footer, which end it.
	TrailerSize int64
	// FullSized is set if its extents are not worth merging.
	FullSized bool
}

// StreamUpdate is one stream's share of a [Checkpoint].
type StreamUpdate struct {
	ID StreamID
	// Expected and ExpectedEnd are the stream's Applied and End now.
	Expected    Position
	ExpectedEnd int64
	Applied     Position
	End         int64
	State       []byte
	Extents     []Extent
	Aborted     []Aborted
}

// Extent says which object has the offsets from Start up to End of a stream.
// From its start on, a stream's extents tile its offsets with no hole, however
// few records lie in them.
type Extent struct {
	Start, End int64
	// Bytes is the size of the batches.
	Bytes int64
	// MaxTimestamp is the largest among the records, and AppendTime is when the
	// last was appended, both in Unix milliseconds.
	MaxTimestamp, AppendTime int64
	// On its way into the catalog, Object needs only its key.
	Object Object
}

// Time is the age by which retention goes: as in Kafka, the records' own if they have one.
func (x Extent) Time() int64 {
	if x.MaxTimestamp < 0 {
		return x.AppendTime
	}
	return min(x.MaxTimestamp, Never-1)
}

// ExtentQuery selects up to Limit extents of a stream: those that end after From,
// and whose MaxTimestamp is at least MinTimestamp.
type ExtentQuery struct {
	Stream       StreamID
	From         int64
	MinTimestamp int64
	Limit        int
}

// Aborted is a transaction whose records no reader of committed ones must see: those of its
// producer from First up to its Marker. None that was open after that had begun before Stable.
type Aborted struct {
	ProducerID, First, Marker, Stable int64
}

// AbortedQuery selects the transactions that begin before Until, and end at From or later.
type AbortedQuery struct {
	Stream      StreamID
	From, Until int64
}

// AbortedList has them in the order of their markers. Those that ended before the stream's
// Start, or before its [Cleaning] offset, Clean, may have been forgotten.
type AbortedList struct {
	Aborted      []Aborted
	Start, Clean int64
}

// Garbage is what has been deleted from the store, or is to be.
type Garbage struct {
	// Unused has the keys of objects whose work has been given up.
	Unused  []string
	Objects []string
	Logs    []int64
}

// Restoration is a catalog's content, as read from its store.
type Restoration struct {
	// No stream or marker may be given a number up to these.
	LastStream StreamID
	LastStamp  int64
	// LastEpoch is the highest of any batch that is newer than the catalog.
	LastEpoch int32
	// Objects lack their numbers.
	Objects []LiveObject
	Streams []RestoredStream
}

// RestoredStream has all its extents, and the aborted transactions that the catalog lacks.
type RestoredStream struct {
	ID         StreamID
	Start, End int64
	State      []byte
	Extents    []Extent
	Aborted    []Aborted
}
