package core

import (
	"errors"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/internal/backend"
	"github.com/pico/pico/engine/internal/object"
	"github.com/pico/pico/engine/internal/state"
	"github.com/pico/pico/engine/internal/work"
	"github.com/pico/pico/engine/vfs"
)

// Errors from calls on a stream. Each is defined by what the caller must do. After any of them except
// [ErrUnknownOutcome], an append has written nothing and never will. A call other than an append may have taken
// effect despite [ErrUnavailable]; all such calls except [Engine.CreateStream] are safe to repeat.
var (
	// ErrUnavailable means that the call could not be served now. Try again.
	ErrUnavailable = work.ErrUnavailable
	// ErrUnknownOutcome means that the append has entered the log, and may or
	// may not become durable. Send it again; a producer's sequence makes that safe.
	ErrUnknownOutcome = errors.New("outcome unknown")
	// ErrNotOwner means that this engine has closed, or that another engine owns the stream. Ask the owner.
	ErrNotOwner = errors.New("this node does not own the stream")
	// ErrNotFound means that the stream was never created, or has been deleted.
	ErrNotFound = catalog.ErrNotFound
	// ErrOutOfRange means that an offset is before the stream's start or past its end.
	ErrOutOfRange = errors.New("offset out of range")
	// ErrInvalid means that the call is malformed or too large. Do not repeat it.
	ErrInvalid = errors.New("invalid argument")
	// ErrClosed means that the stream has been closed, and takes no more records.
	ErrClosed = errors.New("the stream is closed")
	// ErrMismatch means that the stream does not end where the append required.
	ErrMismatch = errors.New("the stream ends elsewhere")
	// ErrOrder means that [Append.Order] does not sort after the stream's last Order.
	ErrOrder = errors.New("the append is out of order")
	// ErrSequence means that the batch is not its producer's next one.
	ErrSequence = state.ErrSequence
	// ErrStaleProducer means that the batch's producer has a newer epoch.
	ErrStaleProducer = state.ErrStaleProducer
	// ErrTransaction means that a transactional batch has no open transaction, or that
	// a batch which is not transactional comes from a producer that has one open.
	ErrTransaction = state.ErrTransaction
	// ErrDamaged means that stored bytes are missing or fail their checksum. The
	// error names the object, for an operator to restore.
	ErrDamaged = object.ErrDamaged
	// ErrLogChanged means that the log named by [Append.Log] has ended, and may have lost
	// appends that it never acknowledged. Send those again first.
	ErrLogChanged = errors.New("the log has changed")
	// ErrUnknownProducer means that [Append.MayStart] has refused a batch. The batch may be sent again.
	ErrUnknownProducer = errors.New("the stream does not know the producer, whose earlier batches may still be on their way")
)

// Errors that stop an engine, or keep it from opening.
var (
	// ErrFenced means that another engine has taken over. The call has changed nothing.
	ErrFenced = catalog.ErrFenced
	// ErrLocked means that another process is using a directory, or a SQLite database.
	ErrLocked = vfs.ErrLocked
	// ErrForeignCatalog means that the catalog is not the store's own, or is behind
	// the store. The engine stops before it writes or deletes anything.
	ErrForeignCatalog = catalog.ErrForeign
	// ErrOldCatalog is an [ErrForeignCatalog] for a catalog that is behind its store, which a restore can fix.
	ErrOldCatalog = catalog.ErrOld
)

// LostLogError means that a log which may hold acknowledged records cannot be read
// to its end. Put the log back, or give it up with [Config.AbandonLog].
type LostLogError = backend.LostLogError

// unavailableUnlessGone wraps the error of a catalog's call on one stream.
func unavailableUnlessGone(err error) error {
	if errors.Is(err, ErrNotFound) {
		return err
	}
	return work.Unavailable(err)
}
