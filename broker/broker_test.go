package broker_test

import (
	"slices"
	"sync"
	"testing"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/brokertest"
	"github.com/pico/pico/broker/topic"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/internal/checktest"
)

var who = auth.Trusted()

func TestARecreatedTopicIsANewOne(t *testing.T) {
	b, ctx := brokertest.Start(t, brokertest.Options{}).Broker, t.Context()
	old, err := b.Topics().AutoCreate(ctx, who, "orders")
	checktest.ErrorIs(t, err, nil)
	_, err = b.Topics().FindByID(ctx, who, auth.Describe, old.ID)
	checktest.ErrorIs(t, err, nil)
	stale, err := b.Partition(who, old, 0)
	checktest.ErrorIs(t, err, nil)
	_, err = stale.Append(ctx, core.Append{Batch: core.NewBatch(core.Record{})})
	checktest.ErrorIs(t, err, nil)

	checktest.ErrorIs(t, b.Topics().Delete(ctx, who, old), nil)
	fresh, err := b.Topics().AutoCreate(ctx, who, "orders")
	if checktest.ErrorIs(t, err, nil); fresh.ID == old.ID || fresh.Streams[0] == old.Streams[0] {
		t.Fatalf("%+v came back as %+v", old, fresh)
	}
	_, err = b.Topics().FindByID(ctx, who, auth.Describe, old.ID)
	checktest.ErrorIs(t, err, broker.ErrNoTopic)
	_, err = stale.Append(ctx, core.Append{Batch: core.NewBatch(core.Record{})})
	checktest.ErrorIs(t, err, core.ErrNotFound)
	checktest.ErrorIs(t, b.Topics().Delete(ctx, who, old), broker.ErrNoTopic)
}

func TestClientsThatCreateATopicTogetherGetTheSameOne(t *testing.T) {
	b := brokertest.Start(t, brokertest.Options{}).Broker
	ids := make([]topic.ID, 50)
	var clients sync.WaitGroup
	for i := range ids {
		clients.Go(func() {
			if found, err := b.Topics().AutoCreate(t.Context(), who, "orders"); err != nil {
				t.Error(err)
			} else {
				ids[i] = found.ID
			}
		})
	}
	if clients.Wait(); len(slices.Compact(ids)) != 1 {
		t.Fatalf("they got %x", ids)
	}
}

func TestProducerIDsNeverRepeat(t *testing.T) {
	node, last := brokertest.Start(t, brokertest.Options{}), int64(1<<48-1)
	for range 2 {
		for range 1500 {
			id, err := node.Broker.NewProducerID(t.Context(), who)
			if checktest.ErrorIs(t, err, nil); id <= last {
				t.Fatalf("%d came after %d", id, last)
			}
			last = id
		}
		node = node.Crash()
	}
}
