package broker

import (
	"context"
	"time"

	"github.com/pico/pico/engine/catalog"
)

// FormerCount is a partition count that a topic had before it gained partitions.
type FormerCount struct {
	Partitions int
	// Until is when the topic gained partitions, in Unix milliseconds.
	Until int64
}

// FormerCountsSince returns the partition counts that the topic has had since a time, apart from its present count.
func (t *Topic) FormerCountsSince(since time.Time) (counts []int) {
	for _, former := range t.FormerCounts {
		if former.Until >= since.UnixMilli() {
			counts = append(counts, former.Partitions)
		}
	}
	return counts
}

// OwnersTopic returns the partition's topic as this node knows it, or [core.ErrNotOwner] if this node does not own the
// partition. The result has every change that an earlier owner of the partition had seen.
func (p Partition) OwnersTopic(ctx context.Context) (*Topic, error) {
	if err := p.broker.catchUpAsOwner(ctx, catalog.ShardOf(p.stream)); err != nil {
		return nil, err
	}
	t, err := p.broker.topics.byName(ctx, p.topic.Name)
	if err == nil && t.ID != p.topic.ID {
		return nil, ErrNoTopic
	}
	return t, err
}

// catchUpAsOwner reads the feed of changes, once for each epoch in which this node owns the shard. A node can claim a
// shard before it has applied all the changes that the last owner had applied.
func (b *Broker) catchUpAsOwner(ctx context.Context, shard int) error {
	if b.cluster.Alone() {
		return nil
	}
	lease, err := b.cluster.Lease(shard)
	if err != nil {
		return err
	}
	if caughtUp := b.caughtUpIn[shard].Load(); caughtUp != nil && *caughtUp == lease.Epoch {
		return nil
	}
	if _, err := b.CatchUp(ctx, b.cluster.AppliedChange()); err != nil {
		return catalogError(err)
	}
	b.caughtUpIn[shard].Store(new(lease.Epoch))
	return nil
}
