package broker

import (
	"cmp"
	"context"
	"fmt"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/cluster"
	"github.com/pico/pico/broker/config"
	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/internal/batch"
	"github.com/pico/pico/internal/wake"
)

// Partition is one principal's handle on one partition. Once the topic has been deleted, its methods return
// [core.ErrNotFound].
type Partition struct {
	broker *Broker
	who    auth.Principal
	topic  *Topic
	stream core.StreamID
}

// Partition opens a partition of t. It checks no rights, since finding t did. The methods that read,
// add or delete records check them again.
func (b *Broker) Partition(who auth.Principal, t *Topic, index int32) (Partition, error) {
	if index < 0 || int(index) >= len(t.Streams) {
		return Partition{}, fmt.Errorf("%w: %d, in a topic with %d", ErrNoPartition, index, len(t.Streams))
	}
	return Partition{broker: b, who: who, topic: t, stream: t.Streams[index]}, nil
}

// Stream returns the id under which the engine keeps the partition's records.
func (p Partition) Stream() core.StreamID { return p.stream }

// Owner returns the partition's leader, with the partition's leader epoch in place of the shard's epoch.
// It returns false if the partition is between owners.
func (p Partition) Owner() (cluster.Owner, bool) {
	owner, found := p.broker.cluster.OwnerOfStream(p.stream)
	owner.Epoch += p.epochBase()
	return owner, found
}

// AwaitOwner is [Partition.Owner], but waits for a handover as [cluster.Membership.AwaitOwner] does.
func (p Partition) AwaitOwner(ctx context.Context, former *cluster.Owner) (cluster.Owner, bool) {
	if former != nil {
		former = &cluster.Owner{Epoch: former.Epoch - p.epochBase()}
	}
	owner, found := p.broker.cluster.AwaitOwner(ctx, catalog.ShardOf(p.stream), former)
	owner.Epoch += p.epochBase()
	return owner, found
}

// LeaderEpoch returns the partition's leader epoch, or [core.ErrNotOwner] if this node is not its leader.
func (p Partition) LeaderEpoch() (int32, error) {
	lease, err := p.broker.cluster.Lease(catalog.ShardOf(p.stream))
	return p.epochBase() + lease.Epoch, err
}

// epochBase is added to the shard's epoch, so that a migrated topic's leader epochs stay above those of its source.
func (p Partition) epochBase() int32 { return p.topic.Configs.EpochBase() }

// DecodeBudget is how many more bytes one request may decompress.
type DecodeBudget int

// Check checks a Kafka client's batch. It may correct the batch's header in place.
func (p Partition) Check(ctx context.Context, data []byte, budget *DecodeBudget) (Checked, error) {
	configs := p.configs()
	valid, err := p.validate(ctx, data, batchRules(configs), configs.Int(config.MaxMessageBytes), budget)
	if err != nil {
		return Checked{}, err
	}
	return Checked{valid.AppendTime(), p.broker.engine, p.stream, core.Append{Batch: valid, EpochBase: p.epochBase()}}, nil
}

// Append stores a batch that Pico itself has built and timestamped, and waits until the batch is durable. The topic's
// max.message.bytes applies only if it is set explicitly.
func (p Partition) Append(ctx context.Context, a core.Append) (_ core.Receipt, err error) {
	configs, limit := p.configs(), int64(core.MaxBatchBytes)
	if _, source := configs.Lookup(config.MaxMessageBytes); source != config.FromDefault {
		limit = configs.Int(config.MaxMessageBytes)
	}
	if r := batchRules(configs); len(a.Batch) > 0 && (r.Keyed || r.Codec != nil || r.AppendTime != 0) {
		r.Latest = 0
		if r.AppendTime != 0 {
			r.AppendTime = batch.Batch(a.Batch).MaxTimestamp()
		}
		a.Batch, err = p.validate(ctx, a.Batch, r, limit, new(DecodeBudget(batch.MaxDecodedSize)))
	} else {
		err = p.checkWrite(ctx, len(a.Batch), limit)
	}
	if err != nil {
		return core.Receipt{}, err
	}
	a.EpochBase = p.epochBase()
	return p.broker.engine.Append(ctx, p.stream, a)
}

func (p Partition) configs() config.View { return p.broker.configs.OfTopic(p.topic.Configs) }

// validate returns the batch as it will be stored, perhaps recompressed. As in Kafka, both the given
// and the stored form must be within the limit.
func (p Partition) validate(ctx context.Context, data []byte, r batch.Rules, limit int64, budget *DecodeBudget) (batch.Batch, error) {
	if err := p.checkWrite(ctx, len(data), limit); err != nil {
		return nil, err
	}
	checked, decoded, err := r.Admit(data, int(*budget))
	*budget -= DecodeBudget(decoded)
	return checked, cmp.Or(err, checkSize(len(checked), limit))
}

func (p Partition) checkWrite(ctx context.Context, size int, limit int64) error {
	if err := cmp.Or(p.checkMayChange(auth.Write), p.CheckNotMirroring(), checkSize(size, limit)); err != nil {
		return err
	}
	return p.broker.topics.noteUse(ctx, p.topic)
}

func (p Partition) checkMayChange(operation auth.Operation) error {
	err := p.who.Check(operation, auth.Topic(p.topic.Name))
	if err == nil && p.topic.Internal() {
		return ErrInternalTopic
	}
	return err
}

func checkSize(size int, limit int64) error {
	limit = min(limit, core.MaxBatchBytes)
	if int64(size) > limit {
		return fmt.Errorf("%w: it has %d bytes, and the topic's limit is %d", ErrBatchTooLarge, size, limit)
	}
	return nil
}

// Trim deletes the records before the offset start.
func (p Partition) Trim(ctx context.Context, start int64) error {
	if err := p.checkMayChange(auth.Delete); err != nil {
		return err
	}
	switch configs, mirroring := p.configs(), p.topic.Configs.Mirroring(); {
	case mirroring && checkAdministrator(p.who) != nil:
		return ErrMirroring
	case !mirroring && configs.Compacts() && !configs.Deletes():
		return ErrCompacted
	}
	return p.broker.engine.Trim(ctx, p.stream, start)
}

// Stat is [core.Engine.Stat] on the partition.
func (p Partition) Stat(ctx context.Context) (core.StreamInfo, error) {
	return p.broker.engine.Stat(ctx, p.stream)
}

// Read is [core.Engine.Read] on the partition.
func (p Partition) Read(ctx context.Context, r core.Read) (core.Page, error) {
	if err := p.beginRead(ctx); err != nil {
		return core.Page{}, err
	}
	return p.broker.engine.Read(ctx, p.stream, r)
}

// Lend is [core.Engine.Lend] on the partition.
func (p Partition) Lend(ctx context.Context, r core.Read, loan *core.Loan) (core.LentPage, error) {
	if err := p.beginRead(ctx); err != nil {
		return core.LentPage{}, err
	}
	return p.broker.engine.Lend(ctx, p.stream, r, loan)
}

func (p Partition) beginRead(ctx context.Context) error {
	if err := p.who.Check(auth.Read, auth.Topic(p.topic.Name)); err != nil {
		return err
	}
	if err := p.broker.topics.noteUse(ctx, p.topic); err != nil || !p.readsOffsets() {
		return err
	}
	return p.broker.offsets.updateIfStale(ctx)
}

// readsOffsets reports whether this is the partition of __consumer_offsets that has records, and p.who may read it.
func (p Partition) readsOffsets() bool {
	return p.topic.Internal() && p.stream == p.topic.Streams[0] && p.who.May(auth.Read, auth.Topic(p.topic.Name))
}

// Refresh updates __consumer_offsets for a reader that is about to list its offsets. On other topics it does nothing.
func (p Partition) Refresh(ctx context.Context) error {
	if !p.readsOffsets() {
		return nil
	}
	return p.broker.offsets.update(ctx)
}

// Watch sends on signal whenever the partition changes. The channel needs a buffer of one.
func (p Partition) Watch(ctx context.Context, signal chan<- struct{}) (stop func(), err error) {
	return p.OnChange(ctx, func() {
		wake.Notify(signal)
	})
}

// OnChange is [core.Engine.OnChange] on the partition.
func (p Partition) OnChange(ctx context.Context, changed func()) (stop func(), err error) {
	stopWatching, err := p.broker.engine.OnChange(ctx, p.stream, changed)
	if err != nil || !p.readsOffsets() {
		return stopWatching, err
	}
	stopUpdating := p.broker.offsets.watch()
	return func() {
		stopWatching()
		stopUpdating()
	}, nil
}

// Producers is [core.Engine.Producers] on the partition.
func (p Partition) Producers(ctx context.Context) ([]core.Producer, error) {
	return p.broker.engine.Producers(ctx, p.stream)
}

// LastOffset is [core.Engine.LastOffset] on the partition.
func (p Partition) LastOffset(ctx context.Context, writer string) (int64, error) {
	return p.broker.engine.LastOffset(ctx, p.stream, writer)
}

// InTransaction is [core.Engine.InTransaction] on the partition.
func (p Partition) InTransaction(ctx context.Context, producerID int64, epoch int16) (bool, error) {
	return p.broker.engine.InTransaction(ctx, p.stream, producerID, epoch)
}

// FindTime is [core.Engine.FindTime] on the partition.
func (p Partition) FindTime(ctx context.Context, timestamp int64) (core.Found, error) {
	return p.broker.engine.FindTime(ctx, p.stream, timestamp)
}

// FindMaxTime is [core.Engine.FindMaxTime] on the partition.
func (p Partition) FindMaxTime(ctx context.Context) (core.Found, error) {
	return p.broker.engine.FindMaxTime(ctx, p.stream)
}
