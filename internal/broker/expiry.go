package broker

import (
	"context"
	"errors"
	"time"

	"github.com/pico/pico/engine"
	"github.com/pico/pico/internal/topic"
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
		err = b.remove(ctx, t, func(ctx context.Context) error { return b.config.Catalog.ExpireTopic(ctx, t.ID, now) })
		if err != nil && !errors.Is(err, ErrNoTopic) {
			return nil, err
		}
	}
}

// use comes before each append and read, which put off an idle topic's expiry.
func (p Partition) use(ctx context.Context) error {
	if p.topic.Expiry.Kind == topic.Never {
		return nil
	}
	b, now := p.broker, time.Now()
	t, err := b.TopicByID(ctx, p.who, p.topic.ID)
	if errors.Is(err, ErrNoTopic) {
		return engine.ErrNotFound
	}
	if err != nil || !t.Expiry.Outgrown(t.Deadline, now) {
		return err
	}
	defer b.forget(t)
	return catalogError(b.config.Catalog.RenewTopic(ctx, t.ID, t.Expiry.Deadline(now)))
}

// Patience is how long a reader may wait before it reads again: to keep an idle
// topic alive, or to learn that the topic has expired.
func (p Partition) Patience(most time.Duration) time.Duration {
	millis := most.Milliseconds()
	switch expiry := p.topic.Expiry; expiry.Kind {
	case topic.WhenIdle:
		millis = min(millis, expiry.Millis/2)
	case topic.AtTime:
		millis = min(millis, expiry.Millis-time.Now().UnixMilli())
	}
	return time.Duration(max(millis, 1)) * time.Millisecond
}
