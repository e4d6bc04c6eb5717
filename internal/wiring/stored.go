package wiring

import "github.com/pico/pico/internal/catalog"

// StoredRun is consecutive batches of one stream, as a file has them.
type StoredRun struct {
	// Entry is its entry's number in a log, or 0 in a data object.
	Entry      int64
	Stream     catalog.StreamID
	Start, End int64
	// The times are Unix milliseconds.
	MaxTimestamp, AppendTime int64
	Position, Length         int64
	// Batches is as in a page, unless Err says that they are damaged.
	Batches [][]byte
	Err     error
}
