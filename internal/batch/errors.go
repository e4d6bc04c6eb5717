package batch

import "errors"

// Every error from this package wraps exactly one of these.
var (
	// ErrCorrupt is Kafka's CORRUPT_MESSAGE: the bytes may have been damaged on
	// their way, and clients send them again.
	ErrCorrupt = errors.New("corrupt record batch")
	// ErrInvalid is Kafka's INVALID_RECORD: the batch arrived as it was written
	// and breaks a rule, so sending it again cannot help.
	ErrInvalid = errors.New("invalid record batch")
	// ErrTooLarge is Kafka's MESSAGE_TOO_LARGE: the records decompress to more
	// than is allowed.
	ErrTooLarge = errors.New("record batch too large")
)
