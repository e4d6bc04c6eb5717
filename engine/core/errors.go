package core

import (
	"errors"
	"fmt"

	"github.com/pico/pico/engine/internal/object"
	"github.com/pico/pico/engine/internal/state"
	"github.com/pico/pico/engine/vfs"
)

// Errors from calls on a stream. Each is defined by what the caller must do,
// and after all but [ErrUnknownOutcome] an append has written nothing and never will. Any other
// change may have been made despite [ErrUnavailable]. All but [Engine.CreateStream] are safe to repeat.
var (
	// ErrUnavailable means that the call could not be served now. Try again.
	ErrUnavailable = errors.New("temporarily unavailable")
	// ErrUnknownOutcome means that the append is in the log's hands, and may or
	// may not become durable. Send it again; a producer's sequence makes that safe.
	ErrUnknownOutcome = errors.New("outcome unknown")
	// ErrNotOwner means that this engine has closed, or that another one has taken
	// the stream over. Ask the owner.
	ErrNotOwner = errors.New("this node does not own the stream")
	// ErrNotFound means that the stream was never created, or has been deleted.
	ErrNotFound = errors.New("no such stream")
	// ErrOutOfRange means that an offset is before the stream's start or past its end.
	ErrOutOfRange = errors.New("offset out of range")
	// ErrInvalid means that the call is malformed or too large. Do not repeat it.
	ErrInvalid = errors.New("invalid argument")
	// ErrClosed means that the stream has been closed, and takes no more records.
	ErrClosed = errors.New("the stream is closed")
	// ErrMismatch means that the stream does not end where the append required.
	ErrMismatch = errors.New("the stream ends elsewhere")
	// ErrOrder means that [Append.Order] does not sort after the stream's last.
	ErrOrder = errors.New("the append is out of order")
	// ErrSequence means that the batch is not its producer's next one.
	ErrSequence = state.ErrSequence
	// ErrStaleProducer means that the batch's producer has a newer epoch.
	ErrStaleProducer = state.ErrStaleProducer
	// ErrTransaction means that a transactional batch is in no open transaction, or that
	// another kind of batch is in one.
	ErrTransaction = state.ErrTransaction
	// ErrDamaged means that stored bytes are missing or fail their checksum. The
	// error names the object, for an operator to restore.
	ErrDamaged = object.ErrDamaged
)

// ErrFenced means that another engine has taken over. The call has changed nothing.
var ErrFenced = errors.New("taken over by another node")

// ErrLocked means that another process is using a directory, or a SQLite database.
var ErrLocked = vfs.ErrLocked

// ErrForeignCatalog means that the catalog is not the store's own, or is behind
// it. The engine stops before it writes or deletes anything.
var ErrForeignCatalog = errors.New("the database does not match the storage")

// ErrOldCatalog is an [ErrForeignCatalog] that is behind its store, which [Restore] can mend.
var ErrOldCatalog = fmt.Errorf("%w", ErrForeignCatalog)

// LostLogError means that a log which may hold acknowledged records cannot be read
// to its end. Put it back, or give it up with [Config.AbandonLog].
type LostLogError struct {
	Log int64
	Err error
}

func (e *LostLogError) Error() string { return e.Err.Error() }
func (e *LostLogError) Unwrap() error { return e.Err }

// unavailableUnlessGone is for a failure of a catalog's call on one stream.
func unavailableUnlessGone(err error) error {
	if err == nil || errors.Is(err, ErrNotFound) {
		return err
	}
	return unavailable(err)
}
