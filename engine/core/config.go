package core

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/storage"
)

// Config is what an engine is opened with. Only Store and Catalog are required.
type Config struct {
	// Store holds the data objects.
	Store storage.Store
	// Catalog holds the metadata, and comes from package meta. It belongs to this one store.
	// Its methods are the engine's own, and may change.
	Catalog catalog.Catalog
	// LogStore holds the write-ahead log, if that is not to be in Store.
	LogStore storage.Store
	// OpenStore opens a store by its URL, to recover a log that an earlier engine kept in neither Store nor LogStore.
	OpenStore func(ctx context.Context, url string) (storage.Store, error)

	// LogCacheBytes bounds the recent appends in memory. When those that are not
	// yet checkpointed fill it, writers wait. The default is 128 MiB.
	LogCacheBytes int64
	// BlockCacheBytes bounds what is cached from data objects. The default is 64 MiB.
	BlockCacheBytes int64
	// KeyMapBytes bounds the keys that a pass of compaction holds. The default is 32 MiB.
	KeyMapBytes int64

	// UpkeepInterval is how often upkeep looks for work. The default is a minute.
	UpkeepInterval time.Duration
	// PurgeAfter is how long deleted records may stay in an object that also has live records. The default is a day.
	PurgeAfter time.Duration
	// DeleteGrace is how long garbage stays in the store. The default is 10 seconds.
	DeleteGrace time.Duration

	// AbandonLog names a log that [Open] has reported in a [LostLogError]. Whatever
	// cannot be read of that log is then given up, acknowledged or not. So that no offset is given out
	// twice, each of the log's streams then skips a million million offsets.
	AbandonLog int64

	// Now is the wall clock, by which records, producers and tombstones age. The default is [time.Now].
	Now func() time.Time
	// OnWrite, if set, is called for each acknowledged write to the log. It must not block.
	OnWrite func(Write)
	// Logger is told of failures that the engine is retrying. The default is silent.
	Logger *slog.Logger
}

// Node is how an engine takes part in a cluster. The zero value is an engine that runs alone.
type Node struct {
	// NodeID is recorded with the log.
	NodeID int32
	// Shared lets engines with different NodeIDs run on one catalog. Each then starts with no shard, and its caller
	// decides what to claim, to release and to take over. An engine that is taken over goes on with a new log.
	Shared bool
	// CheckpointInterval is the longest that an append waits for a checkpoint, which upkeep needs in order
	// to see it. The default is a minute, or UpkeepInterval if that is less.
	CheckpointInterval time.Duration
	// InlineBudget, if above 0, gives the log two lanes, unless there is a LogStore or the Store is a directory. Its
	// entries are then rows of the catalog. It is the bytes a second that all engines together may put there. The
	// batches beyond that are staged in the Store.
	InlineBudget int64
	// LayoutBytes bounds what is remembered of the runs in a directory, so that [Engine.Lend] need not read them. The default is 16 MiB.
	LayoutBytes int64
	// ChunkBytes bounds the memory through which [Engine.Lend] reads a directory. With none it uses only the page cache.
	ChunkBytes int64
	// SpareBytes is memory beyond LogCacheBytes. Appends use it while they go to very many streams, so that checkpoints can
	// be rarer. With a bucket, which has no page cache, it also keeps the tails longer.
	SpareBytes int64
}

func (c *Config) fillDefaults(n *Node) error {
	if min(c.LogCacheBytes, c.BlockCacheBytes, c.KeyMapBytes) < 0 || min(c.UpkeepInterval, c.PurgeAfter, c.DeleteGrace, n.CheckpointInterval) < 0 {
		return errors.New("a size or a duration cannot be negative")
	}
	c.LogCacheBytes = cmp.Or(c.LogCacheBytes, 128<<20)
	c.BlockCacheBytes = cmp.Or(c.BlockCacheBytes, 64<<20)
	n.LayoutBytes = cmp.Or(n.LayoutBytes, 16<<20)
	c.KeyMapBytes = cmp.Or(c.KeyMapBytes, 32<<20)
	c.UpkeepInterval, c.PurgeAfter = cmp.Or(c.UpkeepInterval, time.Minute), cmp.Or(c.PurgeAfter, 24*time.Hour)
	n.CheckpointInterval = cmp.Or(n.CheckpointInterval, min(c.UpkeepInterval, time.Minute))
	c.DeleteGrace = cmp.Or(c.DeleteGrace, 10*time.Second)
	c.Logger = cmp.Or(c.Logger, slog.New(slog.DiscardHandler))
	if c.Now == nil {
		c.Now = time.Now
	}
	return nil
}
