package group

import (
	"context"
	"time"

	"github.com/pico/pico/broker/group/classic"
	"github.com/pico/pico/broker/group/consumer"
	"github.com/pico/pico/broker/topic"
	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/core"
)

// Store is the coordinator's tables. Package meta keeps them in SQL.
//
// It is safe for concurrent use. Group and member ids are text; every other
// string can hold any bytes, and comes back as it was written.
type Store interface {
	// Load reads a group as of one moment, or returns [ErrNoGroup]. A group that
	// has only offsets is classic and empty, at generation 0.
	Load(ctx context.Context, id string) (Snapshot, error)

	// Write makes all of the change durable, or none of it, and creates the group
	// if there is a state or an offset to keep. It skips the offsets of streams that have been deleted.
	//
	// It returns [core.ErrFenced] unless the lease is current, and
	// [catalog.ErrConflict] if the generation would fall; after either, nothing has
	// changed. After any other error the outcome is unknown, but the write does not
	// take effect after a later one.
	Write(ctx context.Context, lease catalog.Lease, change Change) error

	// Stage keeps offsets for their transaction's commit to publish, unless a later commit
	// comes first, and creates the group. It returns [ErrTransactionEnded] unless that is open,
	// and otherwise fails as Write does.
	Stage(ctx context.Context, lease catalog.Lease, staged Staged) error

	// Offsets reads the group's offsets in those of the streams where it has one, or one pending.
	Offsets(ctx context.Context, id string, streams []core.StreamID) ([]Offset, error)
	// AllOffsets reads all of the group's offsets, by topic name and partition.
	AllOffsets(ctx context.Context, id string) ([]PartitionOffset, error)
	// List returns up to limit groups, in the order of their ids, from one on.
	List(ctx context.Context, from string, limit int) ([]Listed, error)
	// Unchanged lists up to limit groups whose state is as it was at a time, and which
	// may have offsets that are as old. It goes from one on, the oldest first.
	Unchanged(ctx context.Context, since time.Time, from Age, limit int) ([]Age, error)

	// Commits lists up to limit offsets of all groups, in the order of their keys, from one on.
	Commits(ctx context.Context, from CommitKey, limit int) ([]Committed, error)
	// ClassicGroups lists up to limit of those that have had a generation, in the order of their
	// ids, from one on. Each member has only the protocol that its group uses.
	ClassicGroups(ctx context.Context, from string, limit int) ([]Stored, error)
}

// CommitKey is a group and a partition.
type CommitKey struct {
	GroupID string
	Stream  core.StreamID
}

// Committed is a group's offset, and the Unix time of its commit. It has no TopicID.
type Committed struct {
	PartitionOffset
	GroupID string
	Millis  int64
}

// Stored is a classic group, and the Unix time since which it has been as it is.
type Stored struct {
	classic.Snapshot
	ID     string
	Millis int64
}

// Snapshot is a group as of one moment, in the field of its type.
type Snapshot struct {
	Type     Type
	Classic  classic.Snapshot
	Consumer consumer.Snapshot
}

// Listed is a group as it was last written.
type Listed struct {
	Summary
	LongestSession time.Duration // of its members
}

// Age is a group, and the Unix time since which its state has been as it is.
type Age struct {
	Millis int64
	ID     string
}

// Change is what one turn did to a group, in the order in which it is done.
type Change struct {
	GroupID string
	Time    time.Time
	Delete  bool // the group, with its offsets
	// Convert drops the members and the generation of a group that has changed its type.
	Convert     bool
	Snapshot    *classic.Snapshot // if set, it replaces the stored one
	Update      *consumer.Update  // never set along with Snapshot
	DropOffsets []core.StreamID
	Offsets     []Offset // at most one for a stream, in stream order
	// ExpireBefore, if set and the group has been empty since then, drops the offsets
	// that are as old, and the group if that leaves none.
	ExpireBefore time.Time
}

// Keeps reports whether the change leaves something to store.
func (c Change) Keeps() bool { return c.Snapshot != nil || c.Update != nil || len(c.Offsets) > 0 }

// Staged is the offsets of one commit in a transaction.
type Staged struct {
	Transaction
	GroupID string
	Time    time.Time
	Offsets []Offset
}

// Offset is a group's position in a partition. It belongs to the partition's
// stream, so a topic that is deleted and made again has none.
type Offset struct {
	Stream      core.StreamID
	Offset      int64
	LeaderEpoch int32 // -1 if unknown
	Metadata    string
	// Pending is set on reading if an open transaction has another. Offset is then -1 if there is none yet.
	Pending bool
}

// PartitionOffset is an offset, and the partition that its stream is.
type PartitionOffset struct {
	Offset
	Topic     string
	TopicID   topic.ID
	Partition int32
}
