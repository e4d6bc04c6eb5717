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

// FetchOffsets reads the group's offsets in those of the streams where it has one.
// It sees every commit that was called before it.
func (c *Coordinator) FetchOffsets(ctx context.Context, who broker.Principal, id string, streams []engine.StreamID) ([]Offset, error) {
	if err := c.awaitEarlierCalls(ctx, who, id); err != nil {
		return nil, err
	}
	offsets, err := c.store.Offsets(ctx, id, streams)
	return offsets, publicError(err)
}

// FetchAllOffsets is [Coordinator.FetchOffsets] for all of the group's offsets, by
// topic name and partition.
func (c *Coordinator) FetchAllOffsets(ctx context.Context, who broker.Principal, id string) ([]PartitionOffset, error) {
	if err := c.awaitEarlierCalls(ctx, who, id); err != nil {
		return nil, err
	}
	offsets, err := c.store.AllOffsets(ctx, id)
	return offsets, publicError(err)
}

// awaitEarlierCalls leaves a quiet group alone, so watching lag loads none.
func (c *Coordinator) awaitEarlierCalls(ctx context.Context, who broker.Principal, id string) error {
	if err := checkID(id); err != nil {
		return err
	}
	c.mutex.Lock()
	r := c.groups[id]
	quiet := !c.closed && (r == nil || !r.serving)
	c.mutex.Unlock()
	if quiet {
		return c.Locate(who, id)
	}
	pending := newPending[struct{}]()
	c.submit(id, call{fail: pending.fail, run: func(t *turn) {
		t.afterWrite = append(t.afterWrite, func(err error) { pending.settle(struct{}{}, err) })
	}})
	_, err := pending.Wait(ctx)
	return err
}
