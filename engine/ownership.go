package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/pico/pico/internal/catalog"
	"github.com/pico/pico/internal/wiring"
)

// A log gains a shard when the catalog says so. It gives one up in the other order: it
// stops admitting, checkpoints all that it admitted, and only then has the catalog free
// the shard. So a free shard's streams are whole in the catalog, and moving one copies nothing.

// noEpoch is that of a shard which the log does not own.
const noEpoch = -1

// epochs has each shard's. It is replaced, never changed.
type epochs [catalog.Shards]int32

func epochsOf(leases []wiring.Lease) *epochs {
	var all epochs
	for shard := range all {
		all[shard] = noEpoch
	}
	for _, lease := range leases {
		all[lease.Shard] = lease.Epoch
	}
	return &all
}

func (e wired) Lease(shard int) (wiring.Lease, error) {
	if err := checkShards(shard); err != nil {
		return wiring.Lease{}, err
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

func (e wired) Log() int64 { return e.current.Load().number }

func (e wired) Claim(shards []int) error {
	return e.reassign(shards, func(t *tenure) error { return t.claim(t.ctx, shards) })
}

func (e wired) Release(shards []int) error {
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

func (e wired) Checkpoint(ctx context.Context) error { return e.current.Load().flush(ctx) }

func (e wired) TakeOver(ctx context.Context, log int64) error {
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

func (e wired) CheckLive(ctx context.Context) error { return e.current.Load().checkLive(ctx) }

func (t *tenure) lease(shard int) (wiring.Lease, error) {
	if err := t.ended(); err != nil {
		return wiring.Lease{}, err
	}
	if epoch := t.epochs.Load()[shard]; epoch != noEpoch {
		return wiring.Lease{Shard: shard, Epoch: epoch}, nil
	}
	return wiring.Lease{}, ErrNotOwner
}

func (t *tenure) owns(id StreamID) bool { return t.epochs.Load()[catalog.ShardOf(id)] != noEpoch }

// isSteward reports whether the tenure does the work that belongs to no shard.
func (t *tenure) isSteward() bool { return t.epochs.Load()[catalog.StewardShard] != noEpoch }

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
