package group

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/group/classic"
	"github.com/pico/pico/engine/core"
)

// MaxMetadataBytes limits the metadata of one offset.
const MaxMetadataBytes = 4096

// Commit is a request to commit offsets.
type Commit struct {
	classic.Identity
	Generation  int32             // the member's generation or epoch; negative if the client is not a member
	KnowsEpochs bool              // the request's version is new enough for a member of the consumer protocol
	Offsets     []PartitionOffset // if a stream appears twice, its last offset counts
	In          *Transaction      // if set, the offsets take effect when this transaction commits
}

// CommitOffsets stores offsets, and answers once they are durable. Unless the whole call fails, the result has an error
// or nil for each offset.
func (c *Coordinator) CommitOffsets(who auth.Principal, id string, commit Commit) *Pending[[]error] {
	return submit(c.groups, call{who: who, operation: auth.Read, id: id}, func(t *turn, pending *Pending[[]error]) {
		check := checkCommit
		if commit.In != nil {
			check = checkStagedCommit
		}
		if err := check(t, commit); err != nil {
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
		if commit.In != nil {
			t.staged = append(t.staged, stagedCommit{Staged{*commit.In, id, t.now, offsets}, func(err error) { pending.resolve(errs, err) }})
			return
		}
		if t.change.Offsets == nil {
			t.change.Offsets = offsets
		} else {
			t.change.Offsets = append(t.change.Offsets, offsets...)
		}
		pending.resolveWhenWritten(t, errs)
	})
}

func checkCommit(t *turn, commit Commit) error {
	if commit.Generation >= 0 && !t.exists() {
		return ErrNoGroup
	}
	return t.members.checkCommit(t.now, commit)
}

// AdmitFetch checks a client that is about to read offsets as a member of the group.
func (c *Coordinator) AdmitFetch(who auth.Principal, id string, member classic.MemberID, epoch int32) *Pending[struct{}] {
	return submit(c.groups, call{who: who, operation: auth.Describe, id: id}, func(t *turn, pending *Pending[struct{}]) {
		pending.resolve(struct{}{}, t.members.AdmitFetch(member, epoch))
	})
}

// FetchOffsets reads the group's offsets in the streams, and omits the streams where it has none. It sees every commit
// that was submitted before it.
func (c *Coordinator) FetchOffsets(ctx context.Context, who auth.Principal, id string, streams []core.StreamID) ([]Offset, error) {
	if err := c.awaitEarlierCalls(ctx, who, id); err != nil {
		return nil, err
	}
	offsets, err := c.store.Offsets(ctx, id, streams)
	return offsets, publicError(err)
}

// FetchAllOffsets is [Coordinator.FetchOffsets] for all the topics that who may describe, by name and partition.
func (c *Coordinator) FetchAllOffsets(ctx context.Context, who auth.Principal, id string) ([]PartitionOffset, error) {
	if err := c.awaitEarlierCalls(ctx, who, id); err != nil {
		return nil, err
	}
	offsets, err := c.store.AllOffsets(ctx, id)
	return slices.DeleteFunc(offsets, func(o PartitionOffset) bool { return !who.May(auth.Describe, auth.Topic(o.Topic)) }), publicError(err)
}

// awaitEarlierCalls queues no call on an idle group, so that a lag monitor does not cause groups to be loaded.
func (c *Coordinator) awaitEarlierCalls(ctx context.Context, who auth.Principal, id string) error {
	read := call{who: who, operation: auth.Describe, id: id}
	if err := read.check(); err != nil {
		return err
	}
	if _, idle := c.groups.status(id); idle {
		_, err := c.shards.lease(id)
		return err
	}
	_, err := submit(c.groups, read, func(t *turn, pending *Pending[struct{}]) { pending.resolveWhenWritten(t, struct{}{}) }).Wait(ctx)
	return err
}

// DeleteOffsets removes the group's offsets in some partitions. Unless the whole call fails, the result has an error or
// nil for each partition.
func (c *Coordinator) DeleteOffsets(who auth.Principal, id string, partitions []PartitionOffset) *Pending[[]error] {
	return submit(c.groups, call{who: who, operation: auth.Delete, id: id, needsID: true}, func(t *turn, pending *Pending[[]error]) {
		if !t.exists() {
			pending.fail(ErrNoGroup)
			return
		}
		subscribed, err := t.members.subscribed(t, who)
		if err != nil {
			pending.fail(err)
			return
		}
		errs, dropped := make([]error, len(partitions)), map[core.StreamID]bool{}
		for i, p := range partitions {
			if subscribed(p.Topic) {
				errs[i] = ErrSubscribed
				continue
			}
			dropped[p.Stream] = true
			t.change.DropOffsets = append(t.change.DropOffsets, p.Stream)
		}
		t.change.Offsets = slices.DeleteFunc(t.change.Offsets, func(o Offset) bool { return dropped[o.Stream] })
		pending.resolveWhenWritten(t, errs)
	})
}

// ExpireOffsets drops the offsets that were committed before a time, in the groups that have been empty since then. It
// deletes such a group with its last offset. A group whose members all died unnoticed counts as empty from this call
// on.
func (c *Coordinator) ExpireOffsets(ctx context.Context, before time.Time) (failure error) {
	read := func(ctx context.Context, from Age, limit int) ([]Age, error) {
		return c.store.Unchanged(ctx, before, from, limit)
	}
	expire := func(t *turn, pending *Pending[struct{}]) {
		if t.stored && t.members.Vacant() {
			t.change.ExpireBefore = before
		}
		pending.resolveWhenWritten(t, struct{}{})
	}
	for page, err := range pages(ctx, pageLength, Age{}, read, func(a Age) Age { return a }) {
		for _, group := range page {
			inUse, _ := c.groups.status(group.ID)
			if _, err := c.shards.lease(group.ID); err == nil && !inUse && ctx.Err() == nil {
				_, err := submit(c.groups, call{who: auth.Trusted(), operation: auth.Delete, id: group.ID}, expire).Wait(ctx)
				failure = cmp.Or(failure, err)
			}
		}
		failure = cmp.Or(failure, err)
	}
	return failure
}
