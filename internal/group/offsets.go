package group

import (
	"context"

	"github.com/pico/pico/engine"
	"github.com/pico/pico/internal/broker"
	"github.com/pico/pico/internal/group/classic"
)

// MaxMetadataBytes bounds the metadata of one offset.
const MaxMetadataBytes = 4096

// Commit is a request to commit offsets.
type Commit struct {
	classic.Identity
	// Generation is negative from a client that is not a member.
	Generation int32
	// Offsets may name a stream twice, and then the last one counts.
	Offsets []Offset
}

// CommitOffsets stores offsets, and answers once they are durable. Unless the
// whole call fails, the result has an error or nil for each offset.
func (c *Coordinator) CommitOffsets(_ broker.Principal, id string, commit Commit) *Pending[[]error] {
	pending := newPending[[]error]()
	c.submit(id, call{fail: pending.fail, run: func(t *turn) {
		if commit.Generation >= 0 && !t.exists() {
			pending.fail(ErrNoGroup)
			return
		}
		if err := t.machine.AdmitCommit(t.now, commit.Identity, commit.Generation); err != nil {
			pending.fail(err)
			return
		}
		errs := make([]error, len(commit.Offsets))
		for i, offset := range commit.Offsets {
			if len(offset.Metadata) > MaxMetadataBytes {
				errs[i] = ErrMetadataTooLarge
				continue
			}
			t.offsets[offset.Stream] = offset
		}
		t.afterWrite = append(t.afterWrite, func(err error) { pending.settle(errs, err) })
	}})
	return pending
}

// Offsets reads a group's offsets. It sees every commit that was called before
// it was made, and perhaps later ones.
type Offsets struct {
	store Store
	id    string
	ready *Pending[struct{}]
}

// FetchOffsets takes a place behind the group's earlier calls, from which to read
// its offsets. It does not load the group, so watching lag keeps none in memory.
func (c *Coordinator) FetchOffsets(who broker.Principal, id string) Offsets {
	ready := newPending[struct{}]()
	c.mutex.Lock()
	r, closed := c.groups[id], c.closed
	busy := r != nil && r.serving
	c.mutex.Unlock()

	switch err := checkID(id); {
	case err != nil:
		ready.fail(err)
	case busy || closed:
		c.submit(id, call{fail: ready.fail, run: func(t *turn) {
			t.afterWrite = append(t.afterWrite, func(err error) { ready.settle(struct{}{}, err) })
		}})
	default:
		ready.settle(struct{}{}, c.Locate(who, id))
	}
	return Offsets{store: c.store, id: id, ready: ready}
}

// In returns the offsets in those of the streams where the group has one.
func (o Offsets) In(ctx context.Context, streams []engine.StreamID) ([]Offset, error) {
	return readAfter(ctx, o.ready, func(ctx context.Context) ([]Offset, error) {
		return o.store.Offsets(ctx, o.id, streams)
	})
}

// All returns all of the group's offsets, by topic name and partition.
func (o Offsets) All(ctx context.Context) ([]PartitionOffset, error) {
	return readAfter(ctx, o.ready, func(ctx context.Context) ([]PartitionOffset, error) {
		return o.store.AllOffsets(ctx, o.id)
	})
}

func readAfter[T any](ctx context.Context, ready *Pending[struct{}], read func(context.Context) ([]T, error)) ([]T, error) {
	if _, err := ready.Wait(ctx); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	rows, err := read(ctx)
	if err != nil {
		return nil, unavailable(err)
	}
	return rows, nil
}
