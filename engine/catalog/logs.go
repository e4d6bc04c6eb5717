package catalog

// Shards is the number of groups into which streams are divided for ownership.
const Shards = 1024

// ControllerShard is the shard whose owner also does the work that belongs to no shard.
const ControllerShard = 0

// AllShards lists the shards in order.
func AllShards() []int {
	all := make([]int, Shards)
	for shard := range all {
		all[shard] = shard
	}
	return all
}

// ShardOf is a stream's shard. Streams that are created together spread evenly.
func ShardOf(id StreamID) int { return int(uint64(id) % Shards) }

// Lease is the ownership of a shard, and never times out. Epoch rises with each new owner.
type Lease struct {
	Shard int
	Epoch int32
}

// LogState is a step in a log's life. A log never goes back to an earlier state.
type LogState string

// The states of a log, in order.
const (
	LogLive      LogState = "live"
	LogFenced    LogState = "fenced"
	LogRecovered LogState = "recovered"
)

// LogForm is how a log keeps its entries: as one object each, in segment files, or as rows of the catalog.
type LogForm string

// The forms of a log.
const (
	LogObjects  LogForm = "objects"
	LogSegments LogForm = "segments"
	LogRows     LogForm = "rows"
)

// Log is the write-ahead log of one start of one node.
type Log struct {
	Number int64
	// ID is random, and is part of all the log's keys.
	ID   string
	Node int32
	// Location is the URL of the log's store, or empty if the log is with the data.
	Location string
	Form     LogForm
	State    LogState
	// Confirmed is the last entry that may have been acknowledged. For a log of segments
	// it trails by about a second, so later entries may have been acknowledged too. For a log of rows it stays 0.
	Confirmed int64
	// Checkpoint is the last entry whose records are all in data objects.
	Checkpoint  int64
	OwnedShards int
}

// Position names an entry of a log.
type Position struct{ Log, Entry int64 }

// Checkpoint moves entries of a log into data objects. A checkpoint that touches very many streams is committed
// in parts, to keep each transaction short. All parts but the last have Through equal to From,
// and each stream's Applied position tells a recovery which parts were committed.
type Checkpoint struct {
	// Log has the entries. By is the live log of the node that commits: the same log, or in a takeover a later one.
	Log, By int64
	// From is the log's checkpoint now, and Through is its next.
	From, Through int64
	// Final marks the log as recovered, and frees its shards.
	Final bool
	// Abandoned is set, with Final, if entries were given up. Any of the log's streams whose start is past its end
	// then ends at its start, and open transactions that include any of the log's streams time out.
	Abandoned bool
	// SkipLength is 0 unless this checkpoint skips the offsets of lost records. A stream whose end moves
	// at least this far has skipped. A group that had read the stream's lost records is moved to the
	// new end, so that its lag can be counted.
	SkipLength int64
	// Generation is the generation of the Objects. HasDeadBytes is set if they hold more than the extents.
	Generation   int64
	HasDeadBytes bool
	Objects      []Object
	Streams      []StreamUpdate
}

// StreamUpdate is what a [Checkpoint] does to one stream.
type StreamUpdate struct {
	ID StreamID
	// Expected and ExpectedEnd are the stream's Applied and End before the checkpoint.
	Expected    Position
	ExpectedEnd int64
	Applied     Position
	End         int64
	State       []byte
	// With ReplacesArchive, Archive replaces the part of the stream's state that is stored apart. It may be empty.
	ReplacesArchive bool
	Archive         []byte
	Extents         []Extent
	Aborted         []Aborted
}
