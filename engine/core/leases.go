package core

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/internal/work"
)

// noEpoch is the epoch of a shard that the log does not own.
const noEpoch = -1

type epochs [catalog.Shards]int32

// leases is the shards that a log owns, each with its epoch.
type leases struct {
	life *lifetime
	// epochs is replaced, never changed, so that appends and reads need no lock.
	epochs atomic.Pointer[epochs]
	// changing is held while shards are claimed or released.
	changing sync.Mutex
}

func newLeases(life *lifetime) *leases {
	l := &leases{life: life}
	l.replace(nil)
	return l
}

func (l *leases) replace(owned []catalog.Lease) {
	var all epochs
	for shard := range all {
		all[shard] = noEpoch
	}
	for _, lease := range owned {
		all[lease.Shard] = lease.Epoch
	}
	l.epochs.Store(&all)
}

func (l *leases) epoch(shard int) int32 { return l.epochs.Load()[shard] }

func (l *leases) owns(shard int) bool { return l.epoch(shard) != noEpoch }

func (l *leases) get(shard int) (catalog.Lease, error) {
	if err := l.life.ended(); err != nil {
		return catalog.Lease{}, err
	}
	if epoch := l.epoch(shard); epoch != noEpoch {
		return catalog.Lease{Shard: shard, Epoch: epoch}, nil
	}
	return catalog.Lease{}, ErrNotOwner
}

// claim takes shards, and serves them only after journal has succeeded. So a restore knows which log has each stream's newest records.
func (l *leases) claim(ctx context.Context, shards []int, journal func(context.Context) error) error {
	return l.life.retrier.Do(ctx, work.Background, "claim shards", func() error {
		owned, err := l.life.catalog.Claim(ctx, l.life.log, shards)
		if err == nil {
			err = journal(ctx)
		}
		if err == nil {
			l.replace(owned)
		}
		return err
	})
}

// release gives shards up. It first stops admitting appends to them, then calls drain to checkpoint those that were
// admitted, and only then frees the shards in the catalog. So a free shard's streams are complete
// in the catalog, and moving a shard copies nothing.
func (l *leases) release(shards []int, drain func() error) error {
	kept := *l.epochs.Load()
	for _, shard := range shards {
		kept[shard] = noEpoch
	}
	l.epochs.Store(&kept)
	if err := drain(); err != nil {
		return err
	}
	life := l.life
	return life.retrier.Do(life.ctx, work.Background, "free shards", func() error { return life.catalog.Free(life.ctx, life.log, shards) })
}
