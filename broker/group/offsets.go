package group

import (
	"cmp"
	"context"
	"slices"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/group/classic"
	"github.com/pico/pico/broker/group/consumer"
	"github.com/pico/pico/engine/core"
)

// MaxMetadataBytes bounds the metadata of one offset.
const MaxMetadataBytes = 4096

// Commit is a request to commit offsets.
type Commit struct {
	classic.Identity
	// Generation is the member's generation or epoch, or negative from a client that is not one.
	Generation int32
	// KnowsEpochs says that the client can be a member of the consumer protocol.
	KnowsEpochs bool
	// Offsets may name a stream twice, and then the last one counts.
	Offsets []PartitionOffset
	// In, if set, is the transaction with which they take effect.
	In *Transaction
}

// CommitOffsets stores offsets, and answers once they are durable. Unless the
// whole call fails, the result has an error or nil for each offset.
func (c *Coordinator) CommitOffsets(who auth.Principal, id string, commit Commit) *Pending[[]error] {
	pending := newPending[[]error]()
	c.submit(who, auth.Read, id, call{fail: pending.fail, run: func(t *turn) {
		admit := t.admit
		if commit.In != nil {
			admit = t.admitStaged
		}
		if err := admit(commit); err != nil {
			pending.fail(err)
			return
		}
		errs, offsets := make([]error, len(commit.Offsets)), make([]Offset, 0, len(commit.Offsets))
		for i, offset := range commit.Offsets {
			if len(offset.Metadata) > MaxMetadataBytes {
				errs[i] = ErrMetadataTooLarge
			} else {
				offsets = append(offsets, offset.Offset)
			}
		}
		report := func(err error) { pending.settle(errs, err) }
		if commit.In != nil {
			t.stagings = append(t.stagings, &staging{Staged: Staged{*commit.In, id, t.now, offsets}, report: report})
			return
		}
		for _, offset := range offsets {
			t.offsets[offset.Stream] = offset
		}
		t.afterWrite = append(t.afterWrite, report)
	}})
	return pending
}

func (t *turn) admit(commit Commit) error {
	if commit.Generation >= 0 && !t.exists() {
		return ErrNoGroup
	}
	if t.consumer == nil {
		return t.classic.AdmitCommit(t.now, commit.Identity, commit.Generation)
	}
	partitions := make([]consumer.Partition, 0, len(commit.Offsets))
	for _, o := range commit.Offsets {
		if len(o.Metadata) <= MaxMetadataBytes {
			partitions = append(partitions, consumer.Partition{TopicID: o.TopicID, Index: o.Partition})
		}
	}
	return t.consumer.AdmitCommit(commit.MemberID, commit.Generation, commit.KnowsEpochs, partitions)
}

// AdmitFetch checks a client that is about to read offsets as a member. Only a consumer
// group ever refuses.
func (c *Coordinator) AdmitFetch(who auth.Principal, id string, member classic.MemberID, epoch int32) *Pending[struct{}] {
	pending := newPending[struct{}]()
	c.submit(who, auth.Describe, id, call{fail: pending.fail, run: func(t *turn) {
		var err error
		if t.consumer != nil {
			err = t.consumer.AdmitFetch(member, epoch)
		}
		pending.settle(struct{}{}, err)
	}})
	return pending
}

// FetchOffsets reads the group's offsets in those of the streams where it has one.
// It sees every commit that was called before it.
func (c *Coordinator) FetchOffsets(ctx context.Context, who auth.Principal, id string, streams []core.StreamID) ([]Offset, error) {
	if err := c.awaitEarlierCalls(ctx, who, id); err != nil {
		return nil, err
	}
	offsets, err := c.store.Offsets(ctx, id, streams)
	return offsets, publicError(err)
}

// FetchAllOffsets is [Coordinator.FetchOffsets] for all of the group's offsets in the
// topics that who may describe, by name and partition.
func (c *Coordinator) FetchAllOffsets(ctx context.Context, who auth.Principal, id string) ([]PartitionOffset, error) {
	if err := c.awaitEarlierCalls(ctx, who, id); err != nil {
		return nil, err
	}
	offsets, err := c.store.AllOffsets(ctx, id)
	return slices.DeleteFunc(offsets, func(o PartitionOffset) bool { return !who.May(auth.Describe, auth.Topic(o.Topic)) }), publicError(err)
}

// awaitEarlierCalls leaves a quiet group alone, so watching lag loads none.
func (c *Coordinator) awaitEarlierCalls(ctx context.Context, who auth.Principal, id string) error {
	if err := cmp.Or(who.Check(auth.Describe, auth.Group(id)), checkID(id)); err != nil {
		return err
	}
	c.mutex.Lock()
	r := c.groups[id]
	quiet := !c.closed && (r == nil || !r.serving)
	c.mutex.Unlock()
	if quiet {
		return c.locate(id)
	}
	return c.awaitTurn(ctx, who, auth.Describe, id, func(*turn) {})
}

// awaitTurn runs a step in the group's next turn, and waits until what that turn changed is written.
func (c *Coordinator) awaitTurn(ctx context.Context, who auth.Principal, operation auth.Operation, id string, step func(*turn)) error {
	pending := newPending[struct{}]()
	c.submit(who, operation, id, call{fail: pending.fail, run: func(t *turn) {
		step(t)
		t.afterWrite = append(t.afterWrite, func(err error) { pending.settle(struct{}{}, err) })
	}})
	_, err := pending.Wait(ctx)
	return err
}
