package broker

import (
	"context"
	"fmt"

	"github.com/pico/pico/engine"
	"github.com/pico/pico/internal/batch"
	"github.com/pico/pico/internal/topic"
)

// Partition is one principal's handle on one partition. Once its topic has been
// deleted its calls return [engine.ErrNotFound].
type Partition struct {
	broker *Broker
	engine *engine.Engine
	who    Principal
	topic  *Topic
	stream engine.StreamID
}

// Partition opens a partition of t.
func (b *Broker) Partition(who Principal, t *Topic, index int32) (Partition, error) {
	if index < 0 || int(index) >= len(t.Streams) {
		return Partition{}, fmt.Errorf("%w: %d, in a topic with %d", ErrNoPartition, index, len(t.Streams))
	}
	return Partition{broker: b, engine: b.config.Engine, who: who, topic: t, stream: t.Streams[index]}, nil
}

// Stream is the partition's stream.
func (p Partition) Stream() engine.StreamID { return p.stream }

// LeaderEpoch is the partition's leader epoch, if this node is its leader.
func (p Partition) LeaderEpoch() (int32, error) {
	lease, err := p.engine.Lease(p.stream.Shard())
	return lease.Epoch, err
}

// DecodeBudget is how many decompressed bytes one request may still cost.
type DecodeBudget int

// Produce checks a Kafka client's batch and submits it, as [engine.Engine.Submit]
// does. It may correct the batch's header in place, and keeps no reference to it.
func (p Partition) Produce(ctx context.Context, a engine.Append, budget *DecodeBudget) (engine.Pending, error) {
	limit, _ := p.topic.Configs.Int(topic.MaxMessageBytes)
	if err := p.checkWrite(ctx, len(a.Batch), limit); err != nil {
		return engine.Pending{}, err
	}
	validate := batch.Validate
	if p.topic.Configs.Compacts() {
		validate = batch.ValidateKeyed
	}
	checked, decoded, err := validate(a.Batch, int(*budget))
	*budget -= DecodeBudget(decoded)
	if err != nil {
		return engine.Pending{}, err
	}
	if checked.Transactional() {
		return engine.Pending{}, ErrNoTransaction
	}
	return p.engine.Submit(ctx, p.stream, a), nil
}

// Append stores a batch that Pico itself has built, and waits until it is
// durable. Only a max.message.bytes that the topic sets limits it.
func (p Partition) Append(ctx context.Context, a engine.Append) (engine.Receipt, error) {
	limit, set := p.topic.Configs.Int(topic.MaxMessageBytes)
	if !set {
		limit = engine.MaxBatchBytes
	}
	if err := p.checkWrite(ctx, len(a.Batch), limit); err != nil {
		return engine.Receipt{}, err
	}
	if len(a.Batch) > 0 && p.topic.Configs.Compacts() {
		if _, _, err := batch.ValidateKeyed(a.Batch, batch.MaxDecodedSize); err != nil {
			return engine.Receipt{}, err
		}
	}
	return p.engine.Append(ctx, p.stream, a)
}

func (p Partition) checkWrite(ctx context.Context, size int, limit int64) error {
	if p.topic.Internal() {
		return ErrInternalTopic
	}
	if limit = min(limit, engine.MaxBatchBytes); int64(size) > limit {
		return fmt.Errorf("%w: it has %d bytes, and the topic's limit is %d", ErrBatchTooLarge, size, limit)
	}
	return p.use(ctx)
}

// Trim is [engine.Engine.Trim] on the partition.
func (p Partition) Trim(ctx context.Context, start int64) error {
	if p.topic.Internal() {
		return ErrInternalTopic
	}
	if configs := p.topic.Configs; configs.Compacts() && !configs.Deletes() {
		return ErrCompacted
	}
	return p.engine.Trim(ctx, p.stream, start)
}

// Stat is [engine.Engine.Stat] on the partition.
func (p Partition) Stat(ctx context.Context) (engine.StreamInfo, error) {
	return p.engine.Stat(ctx, p.stream)
}

// Read is [engine.Engine.Read] on the partition.
func (p Partition) Read(ctx context.Context, r engine.Read) (engine.Page, error) {
	if err := p.use(ctx); err != nil {
		return engine.Page{}, err
	}
	return p.engine.Read(ctx, p.stream, r)
}

// Watch is [engine.Engine.Watch] on the partition.
func (p Partition) Watch(ctx context.Context, signal chan<- struct{}) (stop func(), err error) {
	return p.engine.Watch(ctx, p.stream, signal)
}

// FindTime is [engine.Engine.FindTime] on the partition.
func (p Partition) FindTime(ctx context.Context, timestamp int64) (engine.Found, error) {
	return p.engine.FindTime(ctx, p.stream, timestamp)
}

// FindMaxTime is [engine.Engine.FindMaxTime] on the partition.
func (p Partition) FindMaxTime(ctx context.Context) (engine.Found, error) {
	return p.engine.FindMaxTime(ctx, p.stream)
}
