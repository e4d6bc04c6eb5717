package bench

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	deliveryTimeout = time.Minute
	// defaultReplicas leaves the number to the broker.
	defaultReplicas = -1
)

type kafkaDriver struct {
	address string
	writers []*kgo.Client
}

// Kafka drives a Kafka address with one idempotent producer per connection, at acks=all, with no compression or
// linger.
func Kafka(address string, connections int) (Driver, error) {
	d := kafkaDriver{address: address}
	for range connections {
		producer, err := kgo.NewClient(kgo.SeedBrokers(address), kgo.ProducerBatchCompression(kgo.NoCompression()),
			kgo.ProducerLinger(0), kgo.RecordDeliveryTimeout(deliveryTimeout), kgo.MetadataMinAge(100*time.Millisecond))
		if err != nil {
			d.Disconnect()
			return nil, err
		}
		d.writers = append(d.writers, producer)
	}
	return d, nil
}

func (d kafkaDriver) create(ctx context.Context, topic string) error {
	if _, err := kadm.NewClient(d.writers[0]).CreateTopic(ctx, 1, defaultReplicas, nil, topic); err != nil {
		return fmt.Errorf("create a topic at %s: %w", d.address, err)
	}
	// Sending an empty record, which readers skip, makes each producer find the leader in advance.
	for _, producer := range d.writers {
		if err := producer.ProduceSync(ctx, &kgo.Record{Topic: topic}).FirstErr(); err != nil {
			return errors.Join(err, d.remove(ctx, topic))
		}
	}
	return nil
}

func (d kafkaDriver) remove(ctx context.Context, topic string) error {
	_, err := kadm.NewClient(d.writers[0]).DeleteTopic(ctx, topic)
	return err
}

func (d kafkaDriver) append(ctx context.Context, writer int, topic string, bodies [][]byte) error {
	records := make([]*kgo.Record, len(bodies))
	for i, body := range bodies {
		records[i] = &kgo.Record{Topic: topic, Value: body}
	}
	return d.writers[writer%len(d.writers)].ProduceSync(ctx, records...).FirstErr()
}

func (d kafkaDriver) follow(ctx context.Context, topic string, visit func([]byte)) error {
	consumer, err := kgo.NewClient(kgo.SeedBrokers(d.address), kgo.ConsumeTopics(topic), kgo.ConsumeResetOffset(kgo.NewOffset().AtStart()))
	if err != nil {
		return err
	}
	defer consumer.Close()
	for {
		fetches := consumer.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return err
		}
		fetches.EachRecord(func(r *kgo.Record) { visit(r.Value) })
	}
}

func (d kafkaDriver) Disconnect() {
	for _, producer := range d.writers {
		producer.Close()
	}
}
