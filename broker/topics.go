package broker

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"time"

	"github.com/maypok86/otter/v2"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/config"
	"github.com/pico/pico/broker/topic"
	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/core"
)

const topicCacheBytes = 8 << 20

// Topic is a topic as the catalog has it. It is shared, and never changes.
type Topic struct {
	topic.Spec
	ID topic.ID
	// Streams has each partition's stream.
	Streams []core.StreamID
	// Deadline is when it expires, if it does, in Unix milliseconds.
	Deadline int64
}

// Shard returns the shard that a partition belongs to.
func (t *Topic) Shard(partition int) int { return catalog.ShardOf(t.Streams[partition]) }

func newTopicCache[K comparable]() *otter.Cache[K, *Topic] {
	return otter.Must(&otter.Options[K, *Topic]{
		MaximumWeight: topicCacheBytes,
		Weigher: func(_ K, t *Topic) uint32 {
			return uint32(400 + len(t.Name) + len(t.Path) + 8*len(t.Streams) + 100*len(t.Configs))
		},
	})
}

// cachedTopic shares one look-up among concurrent callers, so no single caller
// may cancel it.
func cachedTopic[K comparable](
	ctx context.Context, cache *otter.Cache[K, *Topic], key K, load func(context.Context, K) (*Topic, error),
) (*Topic, error) {
	if t, ok := cache.GetIfPresent(key); ok {
		return t, nil
	}
	t, err := cache.Get(context.WithoutCancel(ctx), key, otter.LoaderFunc[K, *Topic](load))
	return t, catalogError(err)
}

// Topic finds a topic by name, for an operation. A refusal does not depend on whether there is one.
func (b *Topics) Find(ctx context.Context, who auth.Principal, operation auth.Operation, name string) (*Topic, error) {
	if err := who.Check(operation, auth.Topic(name)); err != nil {
		return nil, err
	}
	return b.topicByName(ctx, name)
}

// FindByID finds a topic by id, for an operation.
func (b *Topics) FindByID(ctx context.Context, who auth.Principal, operation auth.Operation, id topic.ID) (*Topic, error) {
	t, err := b.topicByID(ctx, id)
	return permitted(who, operation, t, err)
}

func permitted(who auth.Principal, operation auth.Operation, t *Topic, err error) (*Topic, error) {
	if err == nil {
		err = who.Check(operation, auth.Topic(t.Name))
	}
	if err != nil {
		return nil, err
	}
	return t, nil
}

func (b *Broker) topicByName(ctx context.Context, name string) (*Topic, error) {
	if t := preloadedTopic(ctx, name); t != nil {
		return t, nil
	}
	return b.unexpired(ctx, func() (*Topic, error) { return cachedTopic(ctx, b.byName, name, b.config.Catalog.TopicByName) })
}

func (b *Broker) topicByID(ctx context.Context, id topic.ID) (*Topic, error) {
	return b.unexpired(ctx, func() (*Topic, error) { return cachedTopic(ctx, b.byID, id, b.config.Catalog.TopicByID) })
}

// AutoCreate is [Broker.Topic] for a Kafka client that would have a missing
// topic created, which it is if the node allows that.
func (b *Topics) AutoCreate(ctx context.Context, who auth.Principal, name string) (*Topic, error) {
	if !b.config.AutoCreateTopics {
		return b.Topics().Find(ctx, who, auth.Describe, name)
	}
	return b.topicOrCreate(ctx, who, name, b.config.DefaultPartitions, nil)
}

func (b *Broker) topicOrCreate(ctx context.Context, who auth.Principal, name string, partitions int, configs config.Values) (*Topic, error) {
	t, err := b.Topics().Find(ctx, who, auth.Describe, name)
	if errors.Is(err, ErrNoTopic) {
		t, err = b.Topics().Create(ctx, who, KafkaSpec(name, partitions, configs))
	}
	if errors.Is(err, ErrTopicExists) {
		return b.topicByName(ctx, name)
	}
	return t, err
}

// CheckCreate returns nil if who may create the topic, and nothing has its name.
func (b *Topics) CheckCreate(ctx context.Context, who auth.Principal, name string) error {
	who, _ = who.WithClusterRight(auth.Create)
	if topic.CheckKafkaName(name) != nil {
		return who.Check(auth.Create, auth.Topic(name))
	}
	switch _, err := b.Topics().Find(ctx, who, auth.Create, name); {
	case err == nil:
		return fmt.Errorf("%w: %s", ErrTopicExists, name)
	case errors.Is(err, ErrNoTopic):
		return nil
	default:
		return err
	}
}

// KafkaSpec describes a topic that a Kafka client creates.
func KafkaSpec(name string, partitions int, configs config.Values) topic.Spec {
	return topic.Spec{
		Name: name, Path: "/" + name, Origin: topic.OriginKafka,
		Partitions: partitions, ContentType: topic.DefaultContentType, Configs: configs,
	}
}

// InitialConfigs are those that a topic made from spec begins with.
func (b *Topics) InitialConfigs(spec topic.Spec) config.Values {
	configs := config.Values{}
	if b.config.DefaultRetention > 0 {
		configs[config.RetentionMs] = strconv.FormatInt(b.config.DefaultRetention.Milliseconds(), 10)
	}
	maps.Copy(configs, spec.Configs)
	delete(configs, config.TopicID)
	return configs
}

// Create checks spec and creates the topic.
func (b *Topics) Create(ctx context.Context, who auth.Principal, spec topic.Spec) (*Topic, error) {
	creator, _ := who.WithClusterRight(auth.Create)
	if err := cmp.Or(creator.Check(auth.Create, auth.Topic(spec.Name)), b.Topics().CheckSpec(ctx, who, spec)); err != nil {
		return nil, err
	}
	id := cmp.Or(givenID(spec), newTopicID())
	spec.Configs = b.Topics().InitialConfigs(spec)
	for {
		forgotten := b.forgotten.Load()
		t, err := b.config.Catalog.CreateTopic(ctx, id, spec)
		// A look-up from before the commit must not answer a caller from after it.
		if b.byName.Invalidate(spec.Name); err == nil {
			b.remember(t, forgotten)
		}
		b.changes.Add(1)
		if !errors.Is(err, ErrTopicExists) {
			return t, catalogError(err)
		}
		if _, lookErr := b.topicByName(ctx, spec.Name); !errors.Is(lookErr, ErrNoTopic) {
			return nil, err // else the name's topic had expired
		}
	}
}

// Alter lets alter change the topic's configs and replication factor, and raise its number of partitions.
// With dryRun it only checks the outcome, and alter must then not change the configs in place.
func (b *Topics) Alter(ctx context.Context, who auth.Principal, t *Topic, dryRun bool, alter func(*topic.Spec) error) (*Topic, error) {
	mayGrow, mayConfigure := who.Check(auth.Alter, auth.Topic(t.Name)), who.Check(auth.AlterConfigs, auth.Topic(t.Name))
	if mayGrow != nil && mayConfigure != nil {
		return nil, mayGrow
	}
	var refusal error
	checked := func(spec *topic.Spec) error {
		partitions, factor, configs := spec.Partitions, spec.ReplicationFactor, maps.Clone(spec.Configs)
		switch refusal = alter(spec); {
		case refusal != nil:
		case (spec.Partitions != partitions || spec.ReplicationFactor != factor) && mayGrow != nil:
			refusal = mayGrow
		case !maps.Equal(spec.Configs, configs) && mayConfigure != nil:
			refusal = mayConfigure
		case spec.Partitions != partitions && configs.Mirroring() && checkAdministrator(who) != nil:
			refusal = ErrMirroring
		case spec.Partitions < partitions:
			refusal = fmt.Errorf("%w: the topic has %d, and they can only grow", topic.ErrInvalidPartitions, partitions)
		default:
			refusal = cmp.Or(checkMigration(who, configs, spec.Configs), spec.Check(), config.CheckTopicChange(configs, spec.Configs))
		}
		return refusal
	}
	if dryRun {
		return t, checked(new(t.Spec))
	}
	altered, err := b.config.Catalog.AlterTopic(context.WithoutCancel(ctx), t.ID, checked)
	if b.forget(t); err == nil {
		b.Cluster().Propagate(ctx)
	}
	return altered, cmp.Or(refusal, catalogError(err))
}

// newTopicID begins with the time, so that the catalog's index of ids grows at one end.
// So too, like Kafka's, its base64 form never starts with a dash.
func newTopicID() (id topic.ID) {
	binary.BigEndian.PutUint64(id[:], uint64(time.Now().UnixMilli())<<16)
	_, _ = rand.Read(id[6:]) // it cannot fail
	return id
}

// remember caches a new topic, unless any has been forgotten since the count was taken.
func (b *Broker) remember(t *Topic, forgotten int64) {
	b.byName.ComputeIfAbsent(t.Name, func() (_ *Topic, cancel bool) { return t, b.forgotten.Load() != forgotten })
}

func (b *Broker) forget(t *Topic) {
	b.forgotten.Add(1)
	b.byName.Invalidate(t.Name)
	b.byID.Invalidate(t.ID)
	b.changes.Add(1)
}

// Delete deletes a topic. Its name is free at once, on every node.
func (b *Topics) Delete(ctx context.Context, who auth.Principal, t *Topic) error {
	who, _ = who.WithClusterRight(auth.Delete)
	if err := who.Check(auth.Delete, auth.Topic(t.Name)); err != nil {
		return err
	}
	if t.Internal() {
		return ErrInternalTopic
	}
	defer b.Cluster().Propagate(ctx)
	return b.remove(ctx, t, func(ctx context.Context) error { return b.config.Catalog.DeleteTopic(ctx, t.ID) })
}

func (b *Broker) remove(ctx context.Context, t *Topic, deleteRow func(context.Context) error) error {
	// Were the caller to give up, the commit could land after the caches are cleared.
	ctx = context.WithoutCancel(ctx)
	err := deleteRow(ctx)
	if b.forget(t); err != nil {
		return catalogError(err)
	}
	return b.config.Engine.DeleteStreams(ctx, t.Streams...)
}
