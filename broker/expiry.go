package broker

import (
	"cmp"
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/pico/pico/broker/topic"
	"github.com/pico/pico/engine/core"
)

func (t *Topic) expired(now time.Time) bool {
	return t.Expiry.Kind != topic.Never && t.Deadline <= now.UnixMilli()
}

// unexpired calls find. If the topic found has expired, unexpired deletes it and looks again.
func (ts *Topics) unexpired(ctx context.Context, find func() (*Topic, error)) (*Topic, error) {
	for {
		t, err := find()
		now := time.Now()
		if err != nil || !t.expired(now) {
			return t, err
		}
		if err := ts.expire(ctx, t, now); err != nil {
			return nil, err
		}
	}
}

// expire deletes a topic, unless its deadline has been raised since t was read.
func (ts *Topics) expire(ctx context.Context, t *Topic, now time.Time) error {
	return ignoreNoTopic(ts.remove(ctx, t, func(ctx context.Context) error { return ts.catalog.ExpireTopic(ctx, t.ID, now) }))
}

// DeleteExpired deletes the expired topics that no look-up has come across.
func (ts *Topics) DeleteExpired(ctx context.Context) error {
	const atOnce = 64 // concurrent deletions share a commit
	for now := time.Now(); ; {
		topics, err := ts.catalog.ExpiredTopics(ctx, now, atOnce)
		var deletions errgroup.Group
		for _, t := range topics {
			deletions.Go(func() error { return ts.expire(ctx, t, now) })
		}
		if err := cmp.Or(err, deletions.Wait()); err != nil || len(topics) < atOnce {
			return err
		}
	}
}

// noteUse comes before each append and read. It postpones the deadline of a topic that expires when idle,
// and returns [core.ErrNotFound] if the topic has expired.
func (ts *Topics) noteUse(ctx context.Context, t *Topic) error {
	if t.Expiry.Kind == topic.Never {
		return nil
	}
	now := time.Now()
	t, err := ts.byID(ctx, t.ID)
	if errors.Is(err, ErrNoTopic) {
		return core.ErrNotFound
	}
	if err != nil || !t.Expiry.NeedsRenewal(t.Deadline, now) {
		return err
	}
	defer ts.cache.evict(t.ID, t.Name)
	return catalogError(ts.catalog.RenewTopic(ctx, t.ID, t.Expiry.Deadline(now)))
}

// Expires reports whether the topic has an expiry. If so, a reader must not skip reads, as each counts as a use.
func (p Partition) Expires() bool { return p.topic.Expiry.Kind != topic.Never }

// MaxReadWait returns how long, up to most, a reader may wait before it reads again. Reading again keeps
// an idle topic alive, or tells the reader that the topic has expired.
func (p Partition) MaxReadWait(most time.Duration) time.Duration {
	millis := most.Milliseconds()
	switch expiry := p.topic.Expiry; expiry.Kind {
	case topic.WhenIdle:
		millis = min(millis, expiry.Millis/2)
	case topic.AtTime:
		millis = min(millis, expiry.Millis-time.Now().UnixMilli())
	}
	return time.Duration(max(millis, 1)) * time.Millisecond
}
