package sqldb_test

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/config"
	"github.com/pico/pico/broker/topic"
	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/internal/checktest"
)

func TestATopicsLife(t *testing.T) {
	onEachDatabase(t, func(c contract) {
		ctx, topics := c.Context(), c.db.Topics()
		spec := topic.Spec{
			Name: `it's.заказы`, Path: `/it's/заказы`, Origin: topic.OriginHTTP, Partitions: 3, ReplicationFactor: 2,
			ContentType: "text/plain", Configs: config.Values{config.RetentionMs: "9223372036854775807"},
		}
		want := &broker.Topic{Spec: spec, ID: topic.ID{1}, Streams: []catalog.StreamID{1, 2, 3}}
		equal(c, checktest.Must(topics.CreateTopic(ctx, want.ID, spec)), want)
		c.is(checktest.ErrorOf(topics.CreateTopic(ctx, topic.ID{2}, spec)), broker.ErrTopicExists)
		other := checktest.Must(topics.CreateTopic(ctx, topic.ID{3}, broker.KafkaSpec("other", 2, nil)))

		equal(c, checktest.Must(topics.TopicByName(ctx, spec.Name)), want)
		equal(c, checktest.Must(topics.TopicByID(ctx, want.ID)), want)
		equal(c, checktest.Must(topics.Topics(ctx, topic.OriginHTTP, 1)), []*broker.Topic{want})
		equal(c, checktest.Must(topics.Topics(ctx, topic.OriginKafka, 9)), []*broker.Topic{other})
		equal(c, checktest.Must(topics.TopicNames(ctx, 1, 9)), []broker.TopicName{{Number: 4, Name: "other", Origin: topic.OriginKafka}})
		equal(c, checktest.Must(topics.TopicsByName(ctx, []string{"missing", "other"})), []*broker.Topic{other})
		equal(c, checktest.Must(topics.TopicsByNumber(ctx, []int64{1, 2, 4})), []*broker.Topic{want, other})

		c.is(topics.DeleteTopic(ctx, want.ID), nil)
		c.is(topics.DeleteTopic(ctx, want.ID), broker.ErrNoTopic)
		c.is(checktest.ErrorOf(topics.TopicByName(ctx, spec.Name)), broker.ErrNoTopic)
		equal(c, checktest.Must(c.Streams(ctx, want.Streams)), nil)
		equal(c, checktest.Must(topics.CreateTopic(ctx, topic.ID{4}, spec)).Streams, []catalog.StreamID{6, 7, 8})
	})
}

func TestARefusedWriteHarmsNoOtherInItsCommit(t *testing.T) {
	onEachDatabase(t, func(c contract) {
		var writers sync.WaitGroup
		var refused atomic.Int32
		for i := range 200 {
			writers.Go(func() {
				_, err := c.db.Topics().CreateTopic(c.Context(), topic.ID{1, byte(i)}, broker.KafkaSpec(fmt.Sprint(i/2), 1, nil))
				if errors.Is(err, broker.ErrTopicExists) {
					refused.Add(1)
				} else if err != nil {
					c.Error(err)
				}
			})
		}
		writers.Wait()
		equal(c, refused.Load(), 100)
		equal(c, len(checktest.Must(c.db.Topics().Topics(c.Context(), topic.OriginKafka, 999))), 100)
		equal(c, checktest.Must(c.Cluster(c.Context())).LastStream, 100) // the refused ones were undone
	})
}

func TestProducerIDsStartClearOfKafkasAndOfAnotherPicos(t *testing.T) {
	taken := map[int64]bool{}
	onEachDatabase(t, func(c contract) {
		first := checktest.Must(c.db.Topics().ReserveProducerIDs(c.Context(), 10))
		if first < 1<<48 || taken[first] {
			c.Errorf("they start at %d, and others at %v", first, taken)
		}
		taken[first] = true
		equal(c, checktest.Must(c.db.Topics().ReserveProducerIDs(c.Context(), 10)), first+10)
	})
}
