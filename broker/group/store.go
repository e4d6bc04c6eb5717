package group

import (
	"context"
	"iter"
	"time"

	"github.com/pico/pico/broker/group/classic"
	"github.com/pico/pico/broker/group/consumer"
	"github.com/pico/pico/broker/topic"
	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/core"
)

// Store is the coordinator's tables in the metadata database. It is safe for concurrent use. Group and member ids are
// text. Every other string can hold any bytes, and comes back as it was written.
type Store interface {
	// Load reads a group as of one moment, or returns [ErrNoGroup]. A group that has only offsets is classic and empty,
	// at generation 0.
	Load(ctx context.Context, id string) (Snapshot, error)
	// Write makes all of the change durable, or none of it. It creates the group if [Change.Keeps], and skips the
	// offsets of deleted streams.
	//
	// It returns [core.ErrFenced] unless the lease is current, and [catalog.ErrConflict] if the generation would fall.
	// After either, nothing has changed. After any other error the outcome is unknown, but the write cannot take effect
	// after a later write.
	Write(ctx context.Context, lease catalog.Lease, change Change) error
	// Stage creates the group if necessary, and stores a transaction's offsets as pending. The transaction's commit
	// publishes each offset that no later commit has replaced. Stage returns [ErrTransactionEnded] unless the
	// transaction is open, and otherwise fails as Write does.
	Stage(ctx context.Context, lease catalog.Lease, staged Staged) error

	// Offsets reads the group's offsets in the streams, and omits a stream with no committed or pending offset.
	Offsets(ctx context.Context, id string, streams []core.StreamID) ([]Offset, error)
	// AllOffsets reads all of the group's offsets, by topic name and partition.
	AllOffsets(ctx context.Context, id string) ([]PartitionOffset, error)

	// The remaining methods each return one page: up to limit rows in key order, whose keys are at least from.

	// List lists the groups.
	List(ctx context.Context, from string, limit int) ([]Listed, error)
	// Unchanged lists the groups whose state has not changed since a time, and which may have offsets that old.
	Unchanged(ctx context.Context, since time.Time, from Age, limit int) ([]Age, error)
	// Commits lists the offsets of all groups.
	Commits(ctx context.Context, from CommitKey, limit int) ([]Committed, error)
	// ClassicGroups lists the classic groups that have had a generation. Each member has only its group's protocol.
	ClassicGroups(ctx context.Context, from string, limit int) ([]Stored, error)
}

// pageLength is how many groups a listing reads from the database at once.
const pageLength = 1000

// pages iterates over one of the database's listings. It reads one extra row each time, whose key starts the next page. An
// error ends the sequence.
func pages[Row, Key any](
	ctx context.Context, length int, from Key, read func(context.Context, Key, int) ([]Row, error), keyOf func(Row) Key,
) iter.Seq2[[]Row, error] {
	return func(yield func([]Row, error) bool) {
		for {
			rows, err := read(ctx, from, length+1)
			if !yield(rows[:min(len(rows), length)], err) || err != nil || len(rows) <= length {
				return
			}
			from = keyOf(rows[length])
		}
	}
}

// CommitKey is a group and a partition.
type CommitKey struct {
	GroupID string
	Stream  core.StreamID
}

// Committed is a group's offset, and the Unix time of its commit. Its TopicID is not set.
type Committed struct {
	PartitionOffset
	GroupID string
	Millis  int64
}

// Stored is a classic group, and the Unix time when its state last changed.
type Stored struct {
	classic.Snapshot
	ID     string
	Millis int64
}

// Listed is a group as it was last written.
type Listed struct {
	Summary
	LongestSession time.Duration // the longest session timeout among its members
}

// Age is a group, and the Unix time when its state last changed. Ages sort oldest first.
type Age struct {
	Millis int64
	ID     string
}

// Change is what one turn did to a group. [Store] applies the fields in this order.
type Change struct {
	GroupID     string
	Time        time.Time
	Delete      bool              // deletes the group, with its offsets
	Convert     bool              // drops the members and the generation, since the group has changed its kind
	Snapshot    *classic.Snapshot // if set, it replaces the stored one
	Update      *consumer.Update  // never set along with Snapshot
	DropOffsets []core.StreamID
	Offsets     []Offset // at most one for a stream, in stream order
	// ExpireBefore, if set, applies to a group that has been empty since that time. It drops the offsets that were
	// committed before then, and deletes the group if no offset is left.
	ExpireBefore time.Time
	// Overwrites, unless 0, is a hint that the change has only Offsets, and that all of them replace offsets which were
	// written moments ago. It is how many partitions the group has lately been committing.
	Overwrites int
}

func (c Change) onlyCommits() bool {
	return len(c.Offsets) > 0 && len(c.DropOffsets) == 0 && !c.changesMembership() && !c.Convert && c.ExpireBefore.IsZero()
}

// Keeps reports whether the change has a state or an offset to store.
func (c Change) Keeps() bool { return c.SavesMembers() || len(c.Offsets) > 0 }

func (c Change) changesMembership() bool { return c.Delete || c.SavesMembers() }

// Staged is the offsets of one commit in a transaction.
type Staged struct {
	Transaction
	GroupID string
	Time    time.Time
	Offsets []Offset
}

// Offset is a group's position in a partition. It belongs to the partition's stream, so a topic that is deleted and
// created again has no offsets.
type Offset struct {
	Stream      core.StreamID
	Offset      int64
	LeaderEpoch int32 // -1 if unknown
	Metadata    string
	// Pending is set by a read if an open transaction has staged another offset. Offset is -1 if none is committed yet.
	Pending bool
}

// PartitionOffset is an offset with its topic and partition.
type PartitionOffset struct {
	Offset
	Topic     string
	TopicID   topic.ID
	Partition int32
}
