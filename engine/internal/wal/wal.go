// Package wal is the write-ahead log, which makes appends durable before they are acknowledged. It touches only the
// store, directory or table that it is given. The engine decides when to write, retry and checkpoint.
//
// A log is a sequence of entries, numbered from 1 and each stored as one checksummed frame. It has three forms. An object
// log puts each entry in an object of its own. A segment log appends entries to files in a directory. A row log inserts
// each entry in the catalog, and may leave the bytes of some batches in staged objects (staged.go).
//
// # Invariants
//
//  1. A log has one writer and a random id. A node that starts or takes over never appends to an old log: it replays
//     the old log and starts a new one. So a late write can never overwrite an entry with different bytes.
//  2. An entry is acknowledged only after it and all earlier entries are written and confirmed.
//  3. Once a log is fenced, no more of its entries can be confirmed.
//  4. A replay yields consecutive entries, including every acknowledged entry after the checkpoint. It may also yield
//     entries that were never acknowledged. If it knows that a missing entry was acknowledged, it reports damage.
//
// A segment log also keeps these:
//
//  5. A segment is named after its first entry, and holds the entries of one checkpoint.
//  6. Every frame starts on a block boundary, so a torn write cannot damage another frame.
//  7. Every frame records the last entry that had been synced when the frame was written.
//  8. The segment after a checkpoint exists before the checkpoint commits, so its absence is always damage.
//
// # Writing
//
// Begin gives an entry its place and returns a function that writes it. Several writes may be in progress at once.
// When the entries up to some number are all written, one call of Confirm makes them safe to acknowledge. Cut ends a
// range of entries, which can be deleted once a checkpoint has put their runs in data objects.
//
// In an object log, a write is a PUT, and PUTs finish in any order. A PUT succeeds even after another node has taken
// the log over. So Confirm records the entry's number in the catalog, which rejects the call if the log is fenced.
//
// In a segment log, Confirm is a sync, and the fence is the directory's lock. A failed sync ends the log ([ErrEnded]).
// A checkpoint can keep a segment as a data object ([Segment.Adopt]), so that its records are written only once.
//
// In a row log, the insert itself fails if the log is fenced, so Confirm has nothing to do.
//
// # Replaying
//
// An object log is fenced first, which fixes its confirmed number. The replay then reads entries in order until one is
// missing. A missing entry after the confirmed number is the end of the log; any other is damage.
//
// A row log is fenced and read in the same way. Its frames keep invariant 7, so a later row can show that a missing
// entry was acknowledged.
//
// A segment log is read until a frame is missing or fails its checksum. That is normally a torn tail: a write that a
// crash interrupted, and that was never acknowledged. It is damage if a later frame (invariant 7) or the catalog says
// that the entry had been synced. The newest entry has no later frame, so the engine writes an empty entry when the log
// goes idle. It also records the synced number in the catalog about once a second, which reveals a truncated file.
package wal

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"

	"github.com/pico/pico/engine/internal/object"
)

// ErrEnded means that the log can accept no more entries, and must be recovered.
var ErrEnded = errors.New("the log has ended")

// ID is a log's random identity.
type ID [16]byte

// ParseID reverses [ID.String].
func ParseID(text string) (ID, error) {
	raw, err := hex.DecodeString(text)
	if err != nil || len(raw) != len(ID{}) {
		return ID{}, fmt.Errorf("%w: %q is not a log id", object.ErrDamaged, text)
	}
	return ID(raw), nil
}

func (id ID) String() string { return hex.EncodeToString(id[:]) }

func (id ID) folder() string { return "logs/" + id.String() }

// Prefix begins all the log's keys.
func (id ID) Prefix() string { return id.folder() + "/" }

// HeadKey names the object whose presence shows that the log is in this store.
func (id ID) HeadKey() string { return id.Prefix() + "head" }

// PointerKey names the object, in the data store, in which format 1 has the URL of a log that is in another store.
func (id ID) PointerKey() string { return id.Prefix() + "elsewhere" }

// Entry is what one write makes durable, for all of a node's streams together.
type Entry struct {
	Number int64
	// Time is when the entry was opened, in Unix milliseconds.
	Time int64
	Runs []*Run
	// FoundIn is the segment that held the entry. Only [ReplaySegments] sets it.
	FoundIn *Segment

	// frame is the entry as it was written, for a trailing copy.
	frame [][]byte
}

// Run is one stream's consecutive appends in an entry. Writing or replaying the entry sets the run's Entry,
// AppendTime, Checksum and Position. Position counts from the start of the segment.
type Run struct {
	object.Run
	Entry int64
	// Batches is Length bytes of whole batches.
	Batches [][]byte
	// Staged has those of the batches that the entry's frame leaves out, in order. Only a row log takes them.
	Staged []StagedBatch
	// Changes is what the appends did to the stream besides adding records, as package state encodes it.
	Changes []byte
}

// Log is the writing side of a log. One goroutine calls Begin and Cut, and one other goroutine calls Confirm.
type Log interface {
	// Begin fixes the place of the next entry, and returns the function that writes it. Several write functions may
	// run at once. If one fails, the caller calls it again.
	Begin(e *Entry) (write func(context.Context) error)
	// Confirm makes the entries up to through safe to acknowledge. They must all be written. It may be retried after
	// any error except [ErrEnded].
	Confirm(ctx context.Context, through int64) error
	// Cut ends the range of entries that one checkpoint will take.
	Cut() Range
	// Traits describes the log's form.
	Traits() Traits
	// Close releases the log's files. No call may be running.
	Close()
}

// Traits is how the forms differ in use.
type Traits struct {
	// MaxUnconfirmed is how many entries may be unconfirmed before new appends wait to share the next entry.
	MaxUnconfirmed int
	// EntryBytes is the fixed cost of replaying an entry, expressed in bytes of records.
	EntryBytes int64
	// NeedsSyncProof is set if a replay needs a later entry, or the catalog, to prove that an entry was durable.
	NeedsSyncProof bool
}

// Range is the entries between two cuts.
type Range struct {
	// Keys can be deleted once the entries are checkpointed.
	Keys []string
	// Segment is the file that has them, in a log of segments.
	Segment *Segment
}
