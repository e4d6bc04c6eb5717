// Package engine keeps durable streams of record batches in an object store,
// with their metadata in a catalog. It is a library, and needs no server.
//
// An append is acknowledged, and becomes readable, only once it is in the
// write-ahead log, which all streams share. Checkpoints move the log's entries
// into data objects. [Open] recovers whatever an earlier engine left, by the same
// code whether that engine crashed, is frozen, or still runs.
//
// This package is the part of packages core and repair that Pico promises to other programs. It has no logic of its own.
// The types and functions that it names have the full documentation.
package engine

import (
	"context"

	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/engine/repair"
)

// Engine serves a catalog's streams. It is safe for concurrent use.
type Engine struct{ core *core.Engine }

// Open starts an engine. It takes over every earlier log, so an engine that is
// still running on the same catalog stops, having lost nothing. A directory
// admits one engine at a time: a second gets [ErrLocked].
func Open(ctx context.Context, config Config) (*Engine, error) {
	e, err := core.Open(ctx, config, core.Node{})
	if err != nil {
		return nil, err
	}
	return &Engine{e}, nil
}

// Close refuses new appends, finishes those that were admitted, and checkpoints them. If ctx ends first, Close stops
// where it is. That loses nothing that was acknowledged, because the next [Open] recovers the log.
func (e *Engine) Close(ctx context.Context) error { return e.core.Close(ctx) }

// Done is closed when the engine has stopped, through Close or by itself.
func (e *Engine) Done() <-chan struct{} { return e.core.Done() }

// Err says why the engine stopped by itself, and is nil if it has not. It matches [ErrFenced] or [ErrForeignCatalog].
func (e *Engine) Err() error { return e.core.Err() }

// Ready returns nil while the engine's storage works, and otherwise what is failing.
func (e *Engine) Ready() error { return e.core.Ready() }

// ClusterID is the id that the catalog and the store share.
func (e *Engine) ClusterID() string { return e.core.ClusterID() }

// Stats returns the engine's counters and gauges.
func (e *Engine) Stats() Stats { return e.core.Stats() }

// Check reads everything that the catalog names, and reports what is missing or damaged. It changes nothing.
func Check(ctx context.Context, config CheckConfig) (CheckSummary, error) {
	return repair.Check(ctx, config)
}

// Restore rebuilds a catalog from its store. The catalog is new, or is a backup. No engine may be using it.
func Restore(ctx context.Context, config RestoreConfig) (RestoreSummary, error) {
	return repair.Restore(ctx, config)
}
