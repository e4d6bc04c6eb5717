// Package wal is the write-ahead log in its two forms: an object per entry in a
// store, and frames appended to segment files in a directory.
//
// Both take an entry in two steps. Writes overlap and finish in any order; then
// one confirmation makes an unbroken run of written entries safe to acknowledge.
package wal

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"

	"github.com/pico/pico/engine/internal/object"
)

// ErrEnded means that the log can take nothing more, and must be recovered.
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

// HeadKey is the object that marks where the log lives.
func (id ID) HeadKey() string { return id.Prefix() + "head" }

// PointerKey is the object in the data's store that has the URL of a log which is kept elsewhere.
func (id ID) PointerKey() string { return id.Prefix() + "elsewhere" }

// Entry is what one write makes durable, for all of a node's streams together.
type Entry struct {
	Number int64
	// Time is when the entry was opened, in Unix milliseconds.
	Time int64
	Runs []*Run
	// FoundIn is set by a replay of segments.
	FoundIn *Segment
}

// Run is one stream's consecutive appends in an entry. Writing or replaying it sets Entry,
// AppendTime, Checksum, and Position, which is within its segment.
type Run struct {
	object.Run
	Entry int64
	// Batches is Length bytes of whole batches.
	Batches [][]byte
	// Changes is what else the appends did to the stream.
	Changes []byte
}

// Log is the writing side of a log. Begin and Cut are called from one goroutine,
// and Confirm from one other.
type Log interface {
	// Begin fixes the place of the next entry, and returns the function that
	// writes it. Several of those may run at once; one that fails is called again.
	Begin(e *Entry) (write func(context.Context) error)
	// Confirm makes the entries up to through, all written, safe to acknowledge.
	// It may be called again after any error but [ErrEnded].
	Confirm(ctx context.Context, through int64) error
	// Cut ends the range of entries that one checkpoint will take.
	Cut() Range
	// Traits describes the form.
	Traits() Traits
	// Close releases the log's files. No call may be running.
	Close()
}

// Traits is how the two forms differ in use.
type Traits struct {
	// Overlap is how many unconfirmed entries there can be before appends gather.
	Overlap int
	// EntryBytes is what an entry costs a replay beyond its runs, as so many bytes.
	EntryBytes int64
	// NeedsWitness is set if only a later entry can prove that an entry was durable.
	NeedsWitness bool
}

// Range is the entries between two cuts.
type Range struct {
	// Keys can be deleted once the entries are checkpointed.
	Keys []string
	// Segment is the file that has them, in a log of segments.
	Segment *Segment
}
