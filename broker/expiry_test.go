package broker_test

import (
	"testing"
	"time"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/brokertest"
	"github.com/pico/pico/broker/topic"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/internal/bubbletest"
	"github.com/pico/pico/internal/checktest"
)

func openExpiring(t *testing.T, b *broker.Broker, expiry topic.Expiry) broker.Partition {
	t.Helper()
	spec := broker.KafkaSpec("t", 1, nil)
	spec.Expiry = expiry
	created, err := b.Topics().Create(t.Context(), who, spec)
	checktest.ErrorIs(t, err, nil)
	p, err := b.Partition(who, created, 0)
	checktest.ErrorIs(t, err, nil)
	return p
}

func TestAnIdleTopicExpires(t *testing.T) {
	bubbletest.Run(t, func(t *testing.T) {
		node, ctx := brokertest.Start(t, brokertest.Options{}), t.Context()
		p := openExpiring(t, node.Broker, topic.Expiry{Kind: topic.WhenIdle, Millis: 10_000})
		for range 3 {
			time.Sleep(9 * time.Second)
			_, err := p.Append(ctx, core.Append{Batch: core.NewBatch(core.Record{})})
			checktest.ErrorIs(t, err, nil)
			time.Sleep(9 * time.Second)
			_, err = p.Read(ctx, core.Read{})
			checktest.ErrorIs(t, err, nil)
		}
		b := node.Crash().Broker
		time.Sleep(9 * time.Second)
		_, err := b.Topics().Find(ctx, who, auth.Describe, "t") // a look-up does not count as a use
		checktest.ErrorIs(t, err, nil)
		time.Sleep(2 * time.Second)
		_, err = b.Topics().Find(ctx, who, auth.Describe, "t")
		checktest.ErrorIs(t, err, broker.ErrNoTopic)
	})
}

func TestUseDoesNotPutOffATimeOfExpiry(t *testing.T) {
	bubbletest.Run(t, func(t *testing.T) {
		b, ctx := brokertest.Start(t, brokertest.Options{}).Broker, t.Context()
		p := openExpiring(t, b, topic.Expiry{Kind: topic.AtTime, Millis: time.Now().Add(time.Second).UnixMilli()})
		for _, want := range []error{nil, core.ErrNotFound} {
			time.Sleep(999 * time.Millisecond)
			_, err := p.Append(ctx, core.Append{Batch: core.NewBatch(core.Record{})})
			checktest.ErrorIs(t, err, want)
		}
		if info, err := openExpiring(t, b, topic.Expiry{}).Stat(ctx); err != nil || info.End != 0 {
			t.Fatalf("the name's next topic has %+v, %v", info, err)
		}
	})
}
