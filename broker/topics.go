package broker

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/config"
	"github.com/pico/pico/broker/topic"
	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/core"
)

// Topic is a topic as the database has it. It is shared, and must not be changed.
type Topic struct {
	topic.Spec
	ID topic.ID
	// Streams has each partition's stream.
	Streams []core.StreamID
	// FormerCounts has the partition counts that the topic has outgrown, the oldest first.
	FormerCounts []FormerCount
	// Deadline is when the topic expires, in Unix milliseconds, if it has an expiry.
	Deadline int64
}

// Shard returns the shard that a partition belongs to.
func (t *Topic) Shard(partition int) int { return catalog.ShardOf(t.Streams[partition]) }

func (t *Topic) number() int64 { return int64(t.Streams[0]) }

// topicCatalog is the part of [Catalog] that [Topics] uses. A call on a single missing topic returns [ErrNoTopic].
type topicCatalog interface {
	// CreateTopic adds a topic and a stream for each partition, all or nothing. It
	// returns [ErrTopicExists] if the name is taken.
	CreateTopic(ctx context.Context, id topic.ID, spec topic.Spec) (*Topic, error)
	TopicByName(ctx context.Context, name string) (*Topic, error)
	TopicByID(ctx context.Context, id topic.ID) (*Topic, error)
	TopicOfStream(ctx context.Context, id core.StreamID) (*Topic, error)
	// TopicsByName skips the topics that do not exist. Every name must be valid in Kafka.
	TopicsByName(ctx context.Context, names []string) ([]*Topic, error)
	// AlterTopic lets alter change a topic's configs and replication factor, and add partitions,
	// in one transaction. If alter returns an error, nothing changes and AlterTopic returns that error.
	AlterTopic(ctx context.Context, id topic.ID, alter func(*topic.Spec) error) (*Topic, error)
	// DeleteTopic removes a topic and its streams.
	DeleteTopic(ctx context.Context, id topic.ID) error
	// RenewTopic raises a topic's deadline, and never lowers it.
	RenewTopic(ctx context.Context, id topic.ID, deadline int64) error
	// ExpireTopic deletes a topic only if its deadline has passed by now. ExpiredTopics lists up to limit such topics.
	ExpireTopic(ctx context.Context, id topic.ID, now time.Time) error
	ExpiredTopics(ctx context.Context, now time.Time, limit int) ([]*Topic, error)
}

// Topics finds, creates, alters and deletes topics on behalf of a principal.
type Topics struct {
	catalog       topicCatalog
	cache         *topicCache
	deleteStreams func(context.Context, ...core.StreamID) error
	// propagate waits until the other nodes have applied a change.
	propagate func(context.Context)

	autoCreate        bool
	defaultPartitions int
	defaultRetention  time.Duration
}

// Find returns the topic with a name, if who may do the operation on it. A denial does not reveal whether the topic exists.
func (ts *Topics) Find(ctx context.Context, who auth.Principal, operation auth.Operation, name string) (*Topic, error) {
	if err := who.Check(operation, auth.Topic(name)); err != nil {
		return nil, err
	}
	return ts.byName(ctx, name)
}

// FindByID returns the topic with an id, if who may do the operation on it.
func (ts *Topics) FindByID(ctx context.Context, who auth.Principal, operation auth.Operation, id topic.ID) (*Topic, error) {
	t, err := ts.byID(ctx, id)
	return ifAllowed(who, operation, t, err)
}

// FindByStream returns the topic that a stream belongs to, if who may describe it.
func (ts *Topics) FindByStream(ctx context.Context, who auth.Principal, stream core.StreamID) (*Topic, error) {
	t, err := ts.catalog.TopicOfStream(ctx, stream)
	return ifAllowed(who, auth.Describe, t, catalogError(err))
}

func ifAllowed(who auth.Principal, operation auth.Operation, t *Topic, err error) (*Topic, error) {
	if err == nil {
		err = who.Check(operation, auth.Topic(t.Name))
	}
	if err != nil {
		return nil, err
	}
	return t, nil
}

func (ts *Topics) byName(ctx context.Context, name string) (*Topic, error) {
	if preloaded, _ := ctx.Value(preloadedKey{}).(map[string]*Topic); preloaded[name] != nil {
		return preloaded[name], nil
	}
	return ts.unexpired(ctx, func() (*Topic, error) { return ts.cache.byName.getOrLoad(ctx, name) })
}

func (ts *Topics) byID(ctx context.Context, id topic.ID) (*Topic, error) {
	return ts.unexpired(ctx, func() (*Topic, error) { return ts.cache.byID.getOrLoad(ctx, id) })
}

type preloadedKey struct{}

// Preload reads many topics with a few queries, for a request that is about to look them all up by name.
// Look-ups with the returned context find those topics as they were during this call.
// Preload ignores failures, because the look-ups will meet and report them.
func (ts *Topics) Preload(ctx context.Context, names []string) context.Context {
	// A request that names fewer topics than this can go through the cache without pushing all other topics out.
	const fewest = 2000
	if len(names) < fewest {
		return ctx
	}
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	names = slices.DeleteFunc(names, func(name string) bool { return topic.CheckKafkaName(name) != nil })
	preloaded := map[string]*Topic{}
	for chunk := range slices.Chunk(names, namesPerPage) {
		topics, err := ts.catalog.TopicsByName(ctx, chunk)
		if err != nil {
			break
		}
		for _, t := range topics {
			if t.Expiry.Kind == topic.Never { // any other topic needs its deadline checked at each look-up
				preloaded[t.Name] = t
			}
		}
	}
	return context.WithValue(ctx, preloadedKey{}, preloaded)
}

// DefaultPartitions returns the partition count of a topic that a Kafka client creates without giving a count.
func (ts *Topics) DefaultPartitions() int { return ts.defaultPartitions }

// AutoCreate finds a topic for a Kafka client, and creates a missing topic if the node allows that.
func (ts *Topics) AutoCreate(ctx context.Context, who auth.Principal, name string) (*Topic, error) {
	if !ts.autoCreate {
		return ts.Find(ctx, who, auth.Describe, name)
	}
	return ts.findOrCreate(ctx, who, KafkaSpec(name, ts.defaultPartitions, nil))
}

func (ts *Topics) findOrCreate(ctx context.Context, who auth.Principal, spec topic.Spec) (*Topic, error) {
	t, err := ts.Find(ctx, who, auth.Describe, spec.Name)
	if errors.Is(err, ErrNoTopic) {
		t, err = ts.Create(ctx, who, spec)
	}
	if errors.Is(err, ErrTopicExists) {
		return ts.byName(ctx, spec.Name)
	}
	return t, err
}

// KafkaSpec describes a topic that a Kafka client creates.
func KafkaSpec(name string, partitions int, configs config.Values) topic.Spec {
	return topic.Spec{
		Name: name, Path: "/" + name, Origin: topic.OriginKafka,
		Partitions: partitions, ContentType: topic.DefaultContentType, Configs: configs,
	}
}

// CheckCreate returns nil if who may create a topic with this name, and the name is free.
func (ts *Topics) CheckCreate(ctx context.Context, who auth.Principal, name string) error {
	who, _ = who.WithClusterRight(auth.Create)
	if topic.CheckKafkaName(name) != nil {
		return who.Check(auth.Create, auth.Topic(name))
	}
	_, err := ts.Find(ctx, who, auth.Create, name)
	if err == nil {
		return fmt.Errorf("%w: %s", ErrTopicExists, name)
	}
	return ignoreNoTopic(err)
}

func ignoreNoTopic(err error) error {
	if errors.Is(err, ErrNoTopic) {
		return nil
	}
	return err
}

// CheckSpec returns nil if spec is valid, and who may give a new topic all of its configs.
func (ts *Topics) CheckSpec(ctx context.Context, who auth.Principal, spec topic.Spec) error {
	if err := cmp.Or(checkMigration(who, nil, spec.Configs), spec.Check()); err != nil {
		return err
	}
	if _, given := spec.Configs[config.TopicID]; !given {
		return nil
	}
	id := givenID(spec)
	if id == (topic.ID{}) {
		return fmt.Errorf("%w: %s cannot be zero", config.ErrInvalid, config.TopicID)
	}
	other, err := ts.byID(ctx, id)
	if err == nil && other.Name != spec.Name {
		return fmt.Errorf("%w: topic %q has the id %s", config.ErrInvalid, other.Name, id.Text())
	}
	return ignoreNoTopic(err)
}

func givenID(spec topic.Spec) topic.ID {
	return topic.ParseID(strings.TrimSpace(spec.Configs[config.TopicID]))
}

// newTopicID returns an id that begins with the time, so that the database's index of ids grows at one end.
// That also keeps its base64 form from starting with a dash, which Kafka's ids never do.
func newTopicID() (id topic.ID) {
	binary.BigEndian.PutUint64(id[:], uint64(time.Now().UnixMilli())<<16)
	_, _ = rand.Read(id[6:]) // it cannot fail
	return id
}

// InitialConfigs returns the configs that a topic created from spec is stored with.
func (ts *Topics) InitialConfigs(spec topic.Spec) config.Values {
	configs := config.Values{}
	if ts.defaultRetention > 0 {
		configs[config.RetentionMs] = strconv.FormatInt(ts.defaultRetention.Milliseconds(), 10)
	}
	maps.Copy(configs, spec.Configs)
	delete(configs, config.TopicID)
	return configs
}

// Create checks spec and creates the topic.
func (ts *Topics) Create(ctx context.Context, who auth.Principal, spec topic.Spec) (*Topic, error) {
	creator, _ := who.WithClusterRight(auth.Create)
	if err := cmp.Or(creator.Check(auth.Create, auth.Topic(spec.Name)), ts.CheckSpec(ctx, who, spec)); err != nil {
		return nil, err
	}
	id := cmp.Or(givenID(spec), newTopicID())
	spec.Configs = ts.InitialConfigs(spec)
	for {
		t, err := ts.cache.create(ctx, id, spec)
		if !errors.Is(err, ErrTopicExists) {
			return t, err
		}
		// If the topic that has the name has expired, this look-up deletes it, and the next attempt can succeed.
		if _, lookErr := ts.byName(ctx, spec.Name); !errors.Is(lookErr, ErrNoTopic) {
			return nil, err
		}
	}
}

// Alter lets alter change the topic's configs and replication factor, and raise its partition count.
// With dryRun it only checks the outcome, and alter must then not change the configs in place.
func (ts *Topics) Alter(ctx context.Context, who auth.Principal, t *Topic, dryRun bool, alter func(*topic.Spec) error) (*Topic, error) {
	growErr, configureErr := who.Check(auth.Alter, auth.Topic(t.Name)), who.Check(auth.AlterConfigs, auth.Topic(t.Name))
	if growErr != nil && configureErr != nil {
		return nil, growErr
	}
	var rejection error
	checked := func(spec *topic.Spec) error {
		partitions, factor, configs := spec.Partitions, spec.ReplicationFactor, maps.Clone(spec.Configs)
		rejection = alter(spec)
		switch {
		case rejection != nil:
		case (spec.Partitions != partitions || spec.ReplicationFactor != factor) && growErr != nil:
			rejection = growErr
		case !maps.Equal(spec.Configs, configs) && configureErr != nil:
			rejection = configureErr
		case spec.Partitions != partitions && configs.Mirroring() && checkAdministrator(who) != nil:
			rejection = ErrMirroring
		case spec.Partitions < partitions:
			rejection = fmt.Errorf("%w: the topic has %d, and they can only grow", topic.ErrInvalidPartitions, partitions)
		default:
			rejection = cmp.Or(checkMigration(who, configs, spec.Configs), spec.Check(), config.CheckTopicChange(configs, spec.Configs))
		}
		return rejection
	}
	if dryRun {
		return t, checked(new(t.Spec))
	}
	altered, err := ts.catalog.AlterTopic(context.WithoutCancel(ctx), t.ID, checked)
	ts.cache.evict(t.ID, t.Name)
	if err == nil {
		ts.propagate(ctx)
	}
	return altered, cmp.Or(rejection, catalogError(err))
}

// Delete deletes a topic. When it returns, the name is free on every node.
func (ts *Topics) Delete(ctx context.Context, who auth.Principal, t *Topic) error {
	who, _ = who.WithClusterRight(auth.Delete)
	if err := who.Check(auth.Delete, auth.Topic(t.Name)); err != nil {
		return err
	}
	if t.Internal() {
		return ErrInternalTopic
	}
	defer ts.propagate(ctx)
	return ts.remove(ctx, t, func(ctx context.Context) error { return ts.catalog.DeleteTopic(ctx, t.ID) })
}

func (ts *Topics) remove(ctx context.Context, t *Topic, deleteRow func(context.Context) error) error {
	// If the caller could cancel, the commit might take effect after the eviction, and leave a stale topic cached.
	ctx = context.WithoutCancel(ctx)
	err := deleteRow(ctx)
	ts.cache.evict(t.ID, t.Name)
	if err != nil {
		return catalogError(err)
	}
	return ts.deleteStreams(ctx, t.Streams...)
}
