// Package catalog declares what the engine asks of its metadata database. Package meta implements it in SQL.
// It has only types and pure functions. It is Pico's own, and may change in any release.
package catalog

import (
	"context"
	"errors"
	"fmt"
)

// The errors that a catalog's calls name. After any of the first three, the call has changed nothing.
var (
	// ErrConflict means that the catalog is no longer as the caller last read it.
	ErrConflict = errors.New("the catalog has changed")
	// ErrFenced means that the caller's log has been taken over, or that its lease has ended.
	ErrFenced = errors.New("taken over by another node")
	// ErrNotFound means that a stream was never created, or has been deleted.
	ErrNotFound = errors.New("no such stream")
	// ErrForeign means that the catalog is not the store's own, or is behind the store.
	ErrForeign = errors.New("the database does not match the storage")
	// ErrOld is an [ErrForeign] for a catalog that is behind its store.
	ErrOld = fmt.Errorf("%w", ErrForeign)
)

// Format is the newest version of the stored formats that this Pico knows.
const Format = 2

// Catalog is the engine's metadata.
//
// It is safe for concurrent use. Each call is one transaction, which is durable when the call returns. After an
// error that a method does not name, the outcome is unknown. The engine then calls again with the same
// arguments, and repeating a call that took effect is no error.
type Catalog interface {
	Upkeep
	Entries
	Journal
	Restorer

	// Cluster reads the catalog's identity, and the stamps that it issued last.
	Cluster(ctx context.Context) (Cluster, error)
	// NameCluster sets the cluster id of a catalog that has never been used. It refuses a used catalog that has another id.
	NameCluster(ctx context.Context, id string) error
	// IssueStamp records a stamp with the next number, and returns it. stored is the number of the newest stamp
	// in the store; the catalog may forget stamps that are hundreds older than that. Repeating the call records another stamp.
	IssueStamp(ctx context.Context, token string, stored int64) (Stamp, error)
	// RaiseFormat reports whether the cluster may write [Format]. It allows that once no live log belongs to a Pico that
	// knows only an older format. From then on such a Pico cannot open a log.
	RaiseFormat(ctx context.Context) (bool, error)

	// OpenLog records a live log, with the ID, Node, Location and Form of l and the
	// next number. The log owns no shard yet. The engine does not repeat this call.
	OpenLog(ctx context.Context, l Log) (Log, error)
	// Logs lists every log in order of number.
	Logs(ctx context.Context) ([]Log, error)
	// Claim gives a log those of the shards that are free, each with a higher epoch, and
	// returns all the shards that the log owns. It returns ErrFenced unless the log is live.
	Claim(ctx context.Context, log int64, shards []int) ([]Lease, error)
	// Free frees those of the shards that a log owns. It returns ErrFenced unless the log is live.
	Free(ctx context.Context, log int64, shards []int) error
	// Confirm raises a log's Confirmed number. It returns ErrFenced unless the log is live.
	Confirm(ctx context.Context, log int64, through int64) error
	// Fence ends a live log's right to confirm, insert, checkpoint, reserve and claim, marks the objects that it has
	// reserved as dead, and returns the log as it then is. A log that has no row is returned as recovered.
	Fence(ctx context.Context, log int64) (Log, error)

	// Reserve records objects that a log is about to store. It returns ErrFenced unless the log is live.
	Reserve(ctx context.Context, log int64, keys []string) error
	// Commit makes all of c visible, or none of it. The objects of c are already stored.
	// It skips a stream that has been deleted, and never changes a stream's start.
	//
	// It returns ErrFenced unless c.By is live. It returns ErrConflict if c.Log is neither c.By nor fenced, if that
	// log's checkpoint is not c.From, if an object is not reserved, or if a stream is not at its Expected position.
	Commit(ctx context.Context, c Checkpoint) error

	// CreateStream adds an empty stream. Repeating the call adds another.
	CreateStream(ctx context.Context) (StreamID, error)
	// DeleteStreams removes streams, and leaves their extents for PruneExtents.
	DeleteStreams(ctx context.Context, ids []StreamID) error
	// Streams reads those of the streams that exist, in any order. Each row is as of one moment.
	Streams(ctx context.Context, ids []StreamID) ([]Stream, error)
	// Archives reads the archives of those of the streams that have one. See [StreamUpdate].
	Archives(ctx context.Context, ids []StreamID) (map[StreamID][]byte, error)
	// StreamsFrom lists up to limit streams in order of id, starting at from.
	StreamsFrom(ctx context.Context, from StreamID, limit int) ([]Stream, error)
	// Owners returns the log that owns each of the streams, or 0 for a free shard. It leaves out the streams that do not exist,
	// and those that mirror another cluster's partitions.
	Owners(ctx context.Context, ids []StreamID) (map[StreamID]int64, error)
	// Trim raises a stream's start, even past the end in its row, and never lowers it. It
	// returns ErrFenced unless the lease is current, and ErrNotFound if the stream is gone.
	Trim(ctx context.Context, lease Lease, id StreamID, start int64) error
	// Extents lists a stream's extents in order of offset.
	Extents(ctx context.Context, q ExtentQuery) ([]Extent, error)
	// Aborted lists a stream's aborted transactions as of one moment, or returns ErrNotFound.
	Aborted(ctx context.Context, q AbortedQuery) (AbortedList, error)

	// DeadObjects lists up to limit keys of a log's objects that nothing will use again.
	DeadObjects(ctx context.Context, log int64, limit int) ([]string, error)
	// Forget removes the rows of the dead objects and recovered logs in g, whose keys have been deleted. It
	// marks the Unused objects as dead if they are still only reserved. It leaves any other row alone.
	Forget(ctx context.Context, g Garbage) error
}

// Cluster is a catalog's identity.
type Cluster struct {
	ID string
	// LastLog and LastStream are the highest numbers ever given out.
	LastLog    int64
	LastStream StreamID
	// Stamps has the stamps that the catalog still remembers, in order of number.
	Stamps []Stamp
}

// Stamp names an empty object that a node puts in the store. A stamp that the catalog
// did not issue shows that the catalog is an old copy.
type Stamp struct {
	Number int64
	Token  string
}

// Garbage is what has been deleted from the store, or is to be deleted.
type Garbage struct {
	// Unused has the keys of reserved objects that will never be committed.
	Unused  []string
	Objects []string
	Logs    []int64
}
