package core

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/pico/pico/engine/catalog"
)

// A log gains a shard when the catalog says so. It gives one up in the other order: it
// stops admitting, checkpoints all that it admitted, and only then has the catalog free
// the shard. So a free shard's streams are whole in the catalog, and moving one copies nothing.

// noEpoch is that of a shard which the log does not own.
const noEpoch = -1

// epochs has each shard's. It is replaced, never changed.
type epochs [catalog.Shards]int32

func epochsOf(leases []catalog.Lease) *epochs {
	var all epochs
	for shard := range all {
		all[shard] = noEpoch
	}
	for _, lease := range leases {
		all[lease.Shard] = lease.Epoch
	}
	return &all
}

// Lease is the engine's ownership of a shard. Its epoch is the leader epoch of the shard's streams.
func (e *Engine) Lease(shard int) (catalog.Lease, error) {
	if err := checkShards(shard); err != nil {
		return catalog.Lease{}, err
	}
	return e.current.Load().lease(shard)
}

func checkShards(shards ...int) error {
	for _, shard := range shards {
		if shard < 0 || shard >= catalog.Shards {
			return fmt.Errorf("%w: there is no shard %d", ErrInvalid, shard)
		}
	}
	return nil
}

// Log is the number of the engine's log. It rises when one fails or is taken over.
func (e *Engine) Log() int64 { return e.current.Load().number }

// Claim takes those of the shards that are free. Like Release it rides out failures,
// until the log ends or the engine is closed.
func (e *Engine) Claim(shards []int) error {
	return e.reassign(shards, func(t *tenure) error { return t.claim(t.ctx, shards) })
}

// Release frees those of the shards that the engine owns. They refuse appends at once, and
// those that they have admitted are finished.
func (e *Engine) Release(shards []int) error {
	return e.reassign(shards, func(t *tenure) error { return t.release(shards) })
}

// reassign ends the tenure if that may no longer agree with the catalog on what it owns.
func (e *Engine) reassign(shards []int, change func(*tenure) error) error {
	if err := checkShards(shards...); err != nil {
		return err
	}
	t := e.current.Load()
	t.reassigning.Lock()
	defer t.reassigning.Unlock()
	if err := change(t); err != nil {
		t.end(err)
	}
	return t.ended()
}

// Checkpoint returns once all that has been admitted so far is in data objects. That makes a
// Release after it quick.
func (e *Engine) Checkpoint(ctx context.Context) error { return e.current.Load().flush(ctx) }

// TakeOver fences another engine's log, recovers it, and frees its shards. It is safe at any
// time, and however many engines do it at once.
func (e *Engine) TakeOver(ctx context.Context, log int64) error {
	t := e.current.Load()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(t.ctx, cancel)()
	err := t.takeOver(ctx, log)
	if errors.Is(err, ErrFenced) || errors.Is(err, ErrForeignCatalog) {
		t.end(err)
	}
	return err
}

// CheckLive asks the catalog whether the log has been taken over, which an idle engine would not
// find out by itself.
func (e *Engine) CheckLive(ctx context.Context) error { return e.current.Load().checkLive(ctx) }

func (t *tenure) lease(shard int) (catalog.Lease, error) {
	if err := t.ended(); err != nil {
		return catalog.Lease{}, err
	}
	if epoch := t.epochs.Load()[shard]; epoch != noEpoch {
		return catalog.Lease{Shard: shard, Epoch: epoch}, nil
	}
	return catalog.Lease{}, ErrNotOwner
}

func (t *tenure) owns(id StreamID) bool { return t.epochs.Load()[catalog.ShardOf(id)] != noEpoch }

// isSteward reports whether the tenure does the work that belongs to no shard.
func (t *tenure) isSteward() bool { return t.epochs.Load()[catalog.ControllerShard] != noEpoch }

func (t *tenure) claim(ctx context.Context, shards []int) error {
	return t.persist(ctx, backgroundWork, "claim shards", func() error {
		leases, err := t.Catalog.Claim(ctx, t.number, shards)
		if err == nil {
			t.epochs.Store(epochsOf(leases))
			notify(t.litter.signal)
		}
		return err
	})
}

func (t *tenure) release(shards []int) error {
	kept := *t.epochs.Load()
	for _, shard := range shards {
		kept[shard] = noEpoch
	}
	t.epochs.Store(&kept)
	// Whoever had found a lease by now has either joined an entry, or will find its stream dropped.
	t.streams.each(func(s *stream) {
		if !t.owns(s.id) {
			t.streams.drop(s)
		}
	})
	if err := t.flush(t.ctx); err != nil {
		return err
	}
	return t.persist(t.ctx, backgroundWork, "free shards", func() error { return t.Catalog.Free(t.ctx, t.number, shards) })
}

func (t *tenure) flush(ctx context.Context) error {
	select {
	case <-t.pipeline.flush():
		return nil
	case <-t.ctx.Done():
		return t.ended()
	case <-ctx.Done():
		return unavailable(ctx.Err())
	}
}

// checkLive asks the catalog whether the log still owns its shards.
func (t *tenure) checkLive(ctx context.Context) error {
	logs, err := t.Catalog.Logs(ctx)
	if err != nil {
		return unavailable(err)
	}
	if !slices.ContainsFunc(logs, func(l catalog.Log) bool { return l.Number == t.number && l.State == catalog.LogLive }) {
		t.end(ErrFenced)
	}
	return t.ended()
}
