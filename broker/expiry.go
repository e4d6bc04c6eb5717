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

// unexpired deletes the topic that it finds if that is due, and then looks again.
func (b *Broker) unexpired(ctx context.Context, find func() (*Topic, error)) (*Topic, error) {
	for {
		t, err := find()
		now := time.Now()
		if err != nil || !t.expired(now) {
			return t, err
		}
		if err := b.expire(ctx, t, now); err != nil {
			return nil, err
		}
	}
}

// expire leaves a topic that has been renewed meanwhile.
func (b *Broker) expire(ctx context.Context, t *Topic, now time.Time) error {
	err := b.remove(ctx, t, func(ctx context.Context) error { return b.config.Catalog.ExpireTopic(ctx, t.ID, now) })
	if errors.Is(err, ErrNoTopic) {
		return nil
	}
	return err
}

// DeleteExpired deletes those that have expired with nobody asking for them.
func (b *Topics) DeleteExpired(ctx context.Context) error {
	const atOnce = 64 // they share a commit
	for now := time.Now(); ; {
		topics, err := b.config.Catalog.ExpiredTopics(ctx, now, atOnce)
		var expiries errgroup.Group
		for _, t := range topics {
			expiries.Go(func() error { return b.expire(ctx, t, now) })
		}
		if err := cmp.Or(err, expiries.Wait()); err != nil || len(topics) < atOnce {
			return err
		}
	}
}

// use comes before each append and read, which put off an idle topic's expiry.
func (p Partition) use(ctx context.Context) error {
	if p.topic.Expiry.Kind == topic.Never {
		return nil
	}
	b, now := p.broker, time.Now()
	t, err := b.topicByID(ctx, p.topic.ID)
	if errors.Is(err, ErrNoTopic) {
		return core.ErrNotFound
	}
	if err != nil || !t.Expiry.NeedsRenewal(t.Deadline, now) {
		return err
	}
	defer b.forget(t)
	return catalogError(b.config.Catalog.RenewTopic(ctx, t.ID, t.Expiry.Deadline(now)))
}

// Patience is how long a reader may wait before it reads again: to keep an idle
// topic alive, or to learn that the topic has expired.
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
