// Package wiring is what Pico's server needs of the public packages, and their other users do not:
// clusters, transactions and mirrors. Whatever names one of its types is not promised.
package wiring

import (
	"context"
	"time"

	"github.com/pico/pico/internal/catalog"
)

// Config is the server's part of an engine's.
type Config struct {
	// NodeID is recorded with the log.
	NodeID int32
	// Shared lets engines with different NodeIDs run side by side. Each then starts with no shard,
	// and its caller decides what to claim, to release and to take over. One that is taken
	// over goes on with a new log.
	Shared bool
	// CheckpointInterval is the longest that an append waits for a checkpoint, and so
	// to be seen by upkeep. The default is a minute, or the interval of upkeep if that is less.
	CheckpointInterval time.Duration
}

// Shards is the number of groups into which streams are divided for ownership.
const Shards = catalog.Shards

// ShardOf is [catalog.ShardOf], for the packages that may not import the catalog.
func ShardOf(id catalog.StreamID) int { return catalog.ShardOf(id) }

// Lease is the ownership of a shard. Its Epoch rises with each new owner.
type Lease = catalog.Lease

// Engine is the calls that only the server makes. The errors are package engine's.
type Engine interface {
	Health

	// Log is the number of the engine's log. It rises when one fails or is taken over.
	Log() int64
	// Lease is the engine's ownership of a shard. Its epoch is the leader epoch of the shard's streams.
	Lease(shard int) (Lease, error)
	// Claim takes those of the shards that are free. Like Release it rides out failures,
	// until the log ends or the engine is closed.
	Claim(shards []int) error
	// Checkpoint returns once all that has been admitted so far is in data objects. That makes a
	// Release after it quick.
	Checkpoint(ctx context.Context) error
	// Release frees those of the shards that the engine owns. They refuse appends at once, and
	// those that they have admitted are finished.
	Release(shards []int) error
	// TakeOver fences another engine's log, recovers it, and frees its shards. It is safe at any
	// time, and however many engines do it at once.
	TakeOver(ctx context.Context, log int64) error
	// CheckLive asks the catalog whether the log has been taken over, which an idle engine would not
	// find out by itself.
	CheckLive(ctx context.Context) error

	// Preload readies many streams with one call to the catalog, for a caller that is about to use them
	// all. Whatever fails is met by that use.
	Preload(ctx context.Context, ids []catalog.StreamID)
	// Peek is the start and end of a stream that is loaded. Any other is as its row in the catalog says.
	Peek(id catalog.StreamID) (start, end int64, loaded bool)
	// Producers lists a stream's, by id. It counts appends that are not yet durable.
	Producers(ctx context.Context, id catalog.StreamID) ([]Producer, error)
	// HasSequences reports whether a stream remembers a named writer's sequence, or an order.
	HasSequences(ctx context.Context, id catalog.StreamID) (bool, error)
	// LastOffset is where a named writer's last append begins, or the stream's end if that append is not known or not yet durable.
	LastOffset(ctx context.Context, id catalog.StreamID, writer string) (int64, error)
	// InTransaction reports whether a producer has a transaction open in a stream, in that epoch.
	// Its batches then need no [Append.Transaction].
	InTransaction(ctx context.Context, id catalog.StreamID, producerID int64, epoch int16) (bool, error)
}

// Producer is what a stream remembers of an idempotent producer's last batch.
type Producer struct {
	ID           int64
	Epoch        int16
	LastSequence int32
	// LastTimestamp is the largest in the batch.
	LastTimestamp int64
	// OpenFrom is the first offset of its open transaction, or -1.
	OpenFrom int64
	// Ended is set if it has ended a transaction in the stream.
	Ended bool
}
