package core

import (
	"context"
	"errors"
	"fmt"

	"github.com/pico/pico/engine/catalog"
)

// These are the calls with which package cluster moves shards between engines.

// Log is the number of the engine's log. It rises when the log fails or is taken over.
func (e *Engine) Log() int64 { return e.current.Load().life.log }

// Lease is the engine's ownership of a shard. Its epoch is the leader epoch of the shard's streams.
func (e *Engine) Lease(shard int) (catalog.Lease, error) {
	if err := checkShards(shard); err != nil {
		return catalog.Lease{}, err
	}
	return e.current.Load().leases.get(shard)
}

// Claim takes those of the shards that are free. Like Release, it retries until the log ends or the engine is closed.
func (e *Engine) Claim(shards []int) error {
	return e.changeLeases(shards, func(t *term) error { return t.claim(t.life.ctx, shards) })
}

// Release frees those of the shards that the engine owns. They refuse new appends at once, and admitted appends are finished.
func (e *Engine) Release(shards []int) error {
	return e.changeLeases(shards, func(t *term) error {
		return t.leases.release(shards, func() error {
			// After this, an append that had already found its lease has either joined an entry, or will find its stream dropped.
			t.streams.dropUnowned()
			return t.pipeline.flush(t.life.ctx)
		})
	})
}

// changeLeases ends the term if the change fails, since the term may then disagree with the catalog on what it owns.
func (e *Engine) changeLeases(shards []int, change func(*term) error) error {
	if err := checkShards(shards...); err != nil {
		return err
	}
	t := e.current.Load()
	t.leases.changing.Lock()
	defer t.leases.changing.Unlock()
	if err := change(t); err != nil {
		t.life.end(err)
	}
	return t.life.ended()
}

func checkShards(shards ...int) error {
	for _, shard := range shards {
		if shard < 0 || shard >= catalog.Shards {
			return fmt.Errorf("%w: there is no shard %d", ErrInvalid, shard)
		}
	}
	return nil
}

// Checkpoint returns once all the appends admitted so far are in data objects. That makes a Release after it quick.
func (e *Engine) Checkpoint(ctx context.Context) error { return e.current.Load().pipeline.flush(ctx) }

// TakeOver fences another engine's log, recovers it, and frees its shards. It is safe at any
// time, and however many engines do it at once.
func (e *Engine) TakeOver(ctx context.Context, log int64) error {
	t := e.current.Load()
	ctx, release := t.life.join(ctx)
	defer release()
	err := t.recoverer.TakeOver(ctx, log)
	t.spans.wakePruner.Notify()
	t.journal.Changed(true) // the store may lack the other log's last records, and the other node's last changes
	if errors.Is(err, ErrFenced) || errors.Is(err, ErrForeignCatalog) {
		t.life.end(err)
	}
	return err
}

// CheckLive asks the catalog whether the log has been taken over, which an idle engine would not find out by itself.
func (e *Engine) CheckLive(ctx context.Context) error { return e.current.Load().life.checkLive(ctx) }
