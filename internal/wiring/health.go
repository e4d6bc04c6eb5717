package wiring

import "context"

// Health is the part of an [Engine] that says what it can still do.
type Health interface {
	// Serving returns nil while appends are acknowledged, and otherwise why they are not. Unlike the
	// engine's Ready, it is nil while only work in the background fails.
	Serving() error
	// StoreTrouble returns an error if a kind of request to the stores has had no success for
	// seconds. It does not block.
	StoreTrouble() error
	// ProbeStores writes and reads a small object wherever the engine keeps records.
	ProbeStores(ctx context.Context) error
}
