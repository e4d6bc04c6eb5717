// Package broker serves topics and partitions to every protocol. It maps names
// to the engine's streams, checks each batch at the door, and is the one place
// where a principal meets a topic.
package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/maypok86/otter/v2"
	"golang.org/x/time/rate"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/cluster"
	"github.com/pico/pico/broker/config"
	"github.com/pico/pico/broker/topic"
	"github.com/pico/pico/engine/core"
)

// Errors of the broker's own. Those of packages engine, batch and topic pass
// through it, as does [auth.Denied], and a failure of the catalog is [core.ErrUnavailable].
var (
	// ErrNoTopic means that no topic has the name or id.
	ErrNoTopic = errors.New("no such topic")
	// ErrNoPartition means that the topic has no partition of that number.
	ErrNoPartition = errors.New("no such partition")
	// ErrTopicExists means that the name is taken.
	ErrTopicExists = errors.New("the topic already exists")
	// ErrInternalTopic means that clients cannot write to or delete the topic.
	ErrInternalTopic = errors.New("the topic is internal")
	// ErrCompacted means that the topic's records go only by compaction, and cannot be trimmed.
	ErrCompacted = errors.New("the topic's cleanup.policy does not include delete")
	// ErrMirroring means that the topic is being copied from another cluster, and takes no other records.
	ErrMirroring = errors.New("the topic is being migrated, and takes producers only after pico migrate cutover")
	// ErrNotMirroring means that the topic takes no records at given offsets.
	ErrNotMirroring = errors.New("the topic is not being migrated")
	// ErrBatchTooLarge means that a batch is over the topic's max.message.bytes.
	ErrBatchTooLarge = errors.New("the batch is too large")
)

// Catalog is the broker's tables. Package meta keeps them in SQL.
type Catalog interface {
	// Create adds a topic and a stream for each partition, all or nothing. It
	// returns [ErrTopicExists] if the name is taken.
	CreateTopic(ctx context.Context, id topic.ID, spec topic.Spec) (*Topic, error)
	// TopicByName and TopicsQQFindByID return [ErrNoTopic] if there is none.
	TopicByName(ctx context.Context, name string) (*Topic, error)
	TopicByID(ctx context.Context, id topic.ID) (*Topic, error)
	// Topics lists the first limit topics of one origin, oldest first, and TopicsFrom
	// those from a name on, in the order of their bytes. Both skip what has expired.
	Topics(ctx context.Context, origin topic.Origin, limit int) ([]*Topic, error)
	TopicsFrom(ctx context.Context, name string, limit int) ([]*Topic, error)
	// TopicNames lists up to limit topics after a number, oldest first. No topic appears later with a
	// lower number. TopicsByNumber loads those that still exist, of numbers that are in order.
	TopicNames(ctx context.Context, after int64, limit int) ([]TopicName, error)
	TopicsByNumber(ctx context.Context, numbers []int64) ([]*Topic, error)
	// TopicsByName loads those that exist, of names that Kafka can spell.
	TopicsByName(ctx context.Context, names []string) ([]*Topic, error)
	// Alter lets alter change a topic's configs and replication factor, and add to its
	// partitions, in one transaction. It returns alter's error, or [ErrNoTopic].
	AlterTopic(ctx context.Context, id topic.ID, alter func(*topic.Spec) error) (*Topic, error)
	// RenewTopic raises a topic's deadline, and never lowers it.
	RenewTopic(ctx context.Context, id topic.ID, deadline int64) error
	// ExpireTopic is TopicsQQDelete for one whose deadline has come by now.
	ExpireTopic(ctx context.Context, id topic.ID, now time.Time) error
	// ExpiredTopics lists up to limit of those.
	ExpiredTopics(ctx context.Context, now time.Time, limit int) ([]*Topic, error)
	// FindByStream finds the topic that has a stream, or returns [ErrNoTopic].
	TopicOfStream(ctx context.Context, id core.StreamID) (*Topic, error)
	// Delete removes a topic with its streams, or returns [ErrNoTopic].
	DeleteTopic(ctx context.Context, id topic.ID) error
	// Configs reads what a scope overrides, and Configured lists those of a kind that override any.
	Configs(ctx context.Context, scope Scope) (config.Values, error)
	Configured(ctx context.Context, source config.Source) ([]string, error)
	// Alter stores what alter makes of a scope's configs, or returns its error. The
	// same transaction gives every stream the [Policy] that follows from the cluster's.
	AlterConfigs(ctx context.Context, scope Scope, alter func(config.Values) (config.Values, error)) error
	// Changes lists up to limit of those after a number, in order. Old ones are forgotten.
	Changes(ctx context.Context, after int64, limit int) ([]Change, error)
	// ReserveProducerIDs returns the first of count ids that nobody else will get.
	ReserveProducerIDs(ctx context.Context, count int64) (int64, error)
}

// Config is what a [Broker] is made from.
type Config struct {
	Engine  *core.Engine
	Catalog Catalog
	Cluster *cluster.Membership
	Guard   *auth.Guard
	// AutoCreateTopics lets a Kafka client create a topic by asking for it.
	AutoCreateTopics bool
	// DefaultPartitions is for a topic made through Kafka that names no number.
	DefaultPartitions int
	// DefaultRetention, unless it is 0, becomes the retention.ms of a new topic that names none.
	DefaultRetention time.Duration
	// Flags is the node's flags under the names of Kafka's broker configs, to be shown.
	Flags config.Values
	// Logger may be nil.
	Logger *slog.Logger
}

// Broker is safe for concurrent use.
type Broker struct {
	config      Config
	byName      *otter.Cache[string, *Topic]
	byID        *otter.Cache[topic.ID, *Topic]
	topicIDs    *otter.Cache[core.StreamID, topic.ID] // a stream never changes its topic
	searches    *otter.Cache[string, search]
	producerIDs producerIDs
	offsets     *offsetsTopic
	// forgotten rises before a topic is dropped from the caches, and changes after.
	forgotten, changes atomic.Int64

	listings     *sharedCall[httpListing]
	fullListings rate.Sometimes // logs that a listing left topics out

	// defaults has one layer: the cluster's configs.
	defaults        atomic.Pointer[[]config.Layer]
	loadingDefaults sync.Mutex
}

// New makes a broker, and the internal topic if the catalog lacks it.
func New(ctx context.Context, c Config) (*Broker, error) {
	c.Logger = cmp.Or(c.Logger, slog.Default())
	b := &Broker{
		config: c, byName: newTopicCache[string](), byID: newTopicCache[topic.ID](), searches: newSearchCache(),
		listings: newSharedCall[httpListing](), fullListings: rate.Sometimes{Interval: time.Hour},
	}
	b.topicIDs = otter.Must(&otter.Options[core.StreamID, topic.ID]{MaximumSize: markedStreams})
	b.offsets = newOffsetsTopic(b)
	b.producerIDs.turn = make(chan struct{}, 1)
	if err := b.loadDefaults(ctx); err != nil {
		return nil, err
	}
	_, err := b.topicOrCreate(ctx, auth.Trusted(), topic.ConsumerOffsets, 1, config.Values{config.CleanupPolicy: "compact"})
	if err != nil {
		return nil, fmt.Errorf("create %s: %w", topic.ConsumerOffsets, err)
	}
	return b, nil
}

// Cluster knows the other nodes, and which serves what.
func (b *Broker) Cluster() *cluster.Membership { return b.config.Cluster }

// Guard turns credentials into principals, and keeps the ACLs.
func (b *Broker) Guard() *auth.Guard { return b.config.Guard }

// ClusterID is the id that the catalog and the store share.
func (b *Broker) ClusterID() string { return b.config.Engine.ClusterID() }

// DefaultPartitions is for a topic made through Kafka that names no number.
func (b *Topics) DefaultPartitions() int { return b.config.DefaultPartitions }

// FindByStream finds the topic that has a stream.
func (b *Topics) FindByStream(ctx context.Context, who auth.Principal, stream core.StreamID) (*Topic, error) {
	t, err := b.config.Catalog.TopicOfStream(ctx, stream)
	return permitted(who, auth.Describe, t, catalogError(err))
}

// Ready returns nil while appends are served.
func (b *Broker) Ready() error {
	return cmp.Or(b.config.Engine.Serving(), b.config.Cluster.Ready())
}

// CheckLive asks the catalog whether this node has been replaced, which it may not have noticed.
func (b *Broker) CheckLive(ctx context.Context) error { return b.config.Engine.CheckLive(ctx) }

// catalogError keeps the catalog's answers, and turns its failures into a
// reason to try again.
func catalogError(err error) error {
	if err == nil || errors.Is(err, ErrNoTopic) || errors.Is(err, ErrTopicExists) {
		return err
	}
	return fmt.Errorf("%w: %w", core.ErrUnavailable, err)
}

// Preload is [core.Engine.Preload], unless the streams are so few that it would save nothing.
func (b *Broker) Preload(ctx context.Context, streams []core.StreamID) {
	const fewest, most = 4, 2048
	for chunk := range slices.Chunk(streams, most) {
		if len(chunk) >= fewest {
			b.config.Engine.Preload(ctx, chunk)
		}
	}
}

// Sizes is [core.Engine.Sizes].
func (b *Broker) Sizes(ctx context.Context, who auth.Principal, streams []core.StreamID) (map[core.StreamID]int64, error) {
	if err := who.Check(auth.Describe, auth.Cluster()); err != nil {
		return nil, err
	}
	return b.config.Engine.Sizes(ctx, streams)
}

// Topics finds, creates, alters and deletes topics.
type Topics struct{ *Broker }

// Topics finds, creates, alters and deletes topics.
func (b *Broker) Topics() *Topics { return &Topics{b} }

// Configs reads and alters the configs of the cluster, nodes and groups.
type Configs struct{ *Broker }

// Configs reads and alters the configs of the cluster, nodes and groups.
func (b *Broker) Configs() *Configs { return &Configs{b} }

// Listings lists and searches topics.
type Listings struct{ *Broker }

// Listings lists and searches topics.
func (b *Broker) Listings() *Listings { return &Listings{b} }
