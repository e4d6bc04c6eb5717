package batch

import (
	"errors"
	"fmt"
)

// Every error from this package, except [ErrOldFormat], wraps exactly one of these.
var (
	// ErrCorrupt is Kafka's CORRUPT_MESSAGE: the bytes may have been damaged on
	// their way, and clients send them again.
	ErrCorrupt = errors.New("corrupt record batch")
	// ErrInvalid is Kafka's INVALID_RECORD: the batch breaks a rule, so sending
	// it again cannot help.
	ErrInvalid = errors.New("invalid record batch")
	// ErrTooLarge is Kafka's MESSAGE_TOO_LARGE: decoding the records would take
	// more memory than is allowed.
	ErrTooLarge = errors.New("record batch too large")
)

// These wrap [ErrInvalid], but Kafka gives them other error codes.
var (
	// ErrTimestamp is Kafka's INVALID_TIMESTAMP.
	ErrTimestamp = fmt.Errorf("%w: bad timestamp", ErrInvalid)
	// ErrCompression is an unknown codec, or bytes that the codec cannot read.
	// Kafka lets these escape as UNKNOWN_SERVER_ERROR.
	ErrCompression = fmt.Errorf("%w: cannot decompress", ErrInvalid)
)

// ErrNotOneBatch wraps [ErrInvalid]. It means that the bytes are not exactly one batch of version 2.
var ErrNotOneBatch = fmt.Errorf("%w: not one batch", ErrInvalid)

// ErrOldFormat means that another broker's records are in a format from before Kafka 0.11.
var ErrOldFormat = errors.New("the records are in a format older than version 2")
