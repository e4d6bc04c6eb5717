// Package broker serves topics and partitions to every protocol. It maps topic names to the engine's
// streams, validates each batch before it is stored, and checks the caller's rights on every topic.
//
// A [Broker] is made of [Topics], [Configs] and [Listings], and opens a [Partition] for reading and writing.
// The package calls the engine, and reaches the database only through [Catalog]. It knows no wire protocol
// and no SQL. It is Pico's own, and not a promised API.
package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/cluster"
	"github.com/pico/pico/broker/config"
	"github.com/pico/pico/broker/topic"
	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/internal/budget"
)

// The broker's own errors. It also passes on [auth.Denied] and the errors of packages core, batch and topic.
// A failure of the database is reported as [core.ErrUnavailable].
var (
	ErrNoTopic       = errors.New("no such topic")
	ErrNoPartition   = errors.New("no such partition")
	ErrTopicExists   = errors.New("the topic already exists")
	ErrInternalTopic = errors.New("the topic is internal")
	// ErrCompacted means that only compaction removes the topic's records, so it cannot be trimmed.
	ErrCompacted = errors.New("the topic's cleanup.policy does not include delete")
	// ErrMirroring means that the topic is being copied from another cluster, and accepts no other records.
	ErrMirroring = errors.New("the topic is being migrated, and takes producers only after pico migrate cutover")
	// ErrNotMirroring means that the caller chose the offsets of its batches, which only a migration may do.
	ErrNotMirroring  = errors.New("the topic is not being migrated")
	ErrBatchTooLarge = errors.New("the batch is too large")
)

// Catalog is the broker's tables in the metadata database. Package meta implements it in SQL.
type Catalog interface {
	topicCatalog
	listingCatalog
	configCatalog
	// Changes lists up to limit changes numbered above after, in order. Old changes are eventually dropped.
	Changes(ctx context.Context, after int64, limit int) ([]Change, error)
	// ReserveProducerIDs returns the first of count consecutive ids that no other caller will get.
	ReserveProducerIDs(ctx context.Context, count int64) (int64, error)
}

// Change records that some node has altered or deleted a topic. If Topic is empty, the change was to
// other configs or to access control.
type Change struct {
	Number  int64
	TopicID topic.ID
	Topic   string
	// Deleted lists the topic's streams if the topic was deleted.
	Deleted []core.StreamID
}

// Config is what a [Broker] is made from.
type Config struct {
	// Scale sizes the caches.
	Scale   budget.Scale
	Engine  *core.Engine
	Catalog Catalog
	Cluster *cluster.Membership
	Guard   *auth.Guard
	// AutoCreateTopics lets a Kafka client create a topic by asking for it.
	AutoCreateTopics bool
	// DefaultPartitions applies when a Kafka client creates a topic without a partition count.
	DefaultPartitions int
	// DefaultRetention, unless it is 0, becomes the retention.ms of a new topic that does not set its own.
	DefaultRetention time.Duration
	// Flags is the node's flags under the names of Kafka's broker configs. They are only shown to clients.
	Flags  config.Values
	Logger *slog.Logger // may be nil
}

// Broker is one node's topics and partitions. It is safe for concurrent use, and so are its parts.
type Broker struct {
	engine  *core.Engine
	catalog Catalog
	cluster *cluster.Membership
	guard   *auth.Guard

	cache       *topicCache
	topics      *Topics
	configs     *Configs
	listings    *Listings
	offsets     *offsetsTopic
	producerIDs *producerIDs
	// changes counts the changes to topics and configs. It rises only after a change can be seen.
	changes atomic.Int64
	// caughtUpIn has, for each shard, the last epoch for which catchUpAsOwner has read the feed of changes.
	caughtUpIn [catalog.Shards]atomic.Pointer[int32]
}

// New returns a broker, and creates __consumer_offsets if that topic does not exist.
func New(ctx context.Context, c Config) (*Broker, error) {
	logger := cmp.Or(c.Logger, slog.Default())
	b := &Broker{engine: c.Engine, catalog: c.Catalog, cluster: c.Cluster, guard: c.Guard}
	b.cache = newTopicCache(c.Catalog, &b.changes)
	b.topics = &Topics{
		catalog: c.Catalog, cache: b.cache, deleteStreams: c.Engine.DeleteStreams, propagate: c.Cluster.Propagate,
		autoCreate: c.AutoCreateTopics, defaultPartitions: c.DefaultPartitions, defaultRetention: c.DefaultRetention,
	}
	b.configs = &Configs{catalog: c.Catalog, nodeID: c.Cluster.ID(), flags: c.Flags, changes: &b.changes, propagate: c.Cluster.Propagate}
	b.listings = newListings(c.Catalog, &b.cache.evictions, c.Scale, logger)
	b.offsets = &offsetsTopic{
		engine: c.Engine, topics: b.topics, logger: logger, updates: newSharedCall[struct{}](), failures: rate.Sometimes{Interval: time.Minute},
	}
	b.producerIDs = &producerIDs{reserve: c.Catalog.ReserveProducerIDs, lock: semaphore.NewWeighted(1)}
	if err := b.configs.loadDefaults(ctx); err != nil {
		return nil, err
	}
	offsets := KafkaSpec(topic.ConsumerOffsets, 1, config.Values{config.CleanupPolicy: "compact"})
	if _, err := b.topics.findOrCreate(ctx, auth.Trusted(), offsets); err != nil {
		return nil, fmt.Errorf("create %s: %w", topic.ConsumerOffsets, err)
	}
	return b, nil
}

// Topics returns the part that finds, creates, alters and deletes topics.
func (b *Broker) Topics() *Topics { return b.topics }

// Configs returns the part that holds the configs of the cluster, its nodes and its groups.
func (b *Broker) Configs() *Configs { return b.configs }

// Listings returns the part that lists and searches topics.
func (b *Broker) Listings() *Listings { return b.listings }

// Cluster returns this node's membership, which knows the other nodes and the owner of each shard.
func (b *Broker) Cluster() *cluster.Membership { return b.cluster }

// Guard returns what authenticates clients and holds the ACLs.
func (b *Broker) Guard() *auth.Guard { return b.guard }

// ClusterID returns the id that the database and the store share.
func (b *Broker) ClusterID() string { return b.engine.ClusterID() }

// Ready returns nil while the node serves appends.
func (b *Broker) Ready() error { return cmp.Or(b.engine.Serving(), b.cluster.Ready()) }

// CheckLive asks the database whether this node has been taken over, which the node may not have noticed.
func (b *Broker) CheckLive(ctx context.Context) error { return b.engine.CheckLive(ctx) }

// Prefetch is [core.Engine.Prefetch]. It checks no rights, since it returns no records.
func (b *Broker) Prefetch(ctx context.Context, wants []core.Want) bool {
	return b.engine.Prefetch(ctx, wants)
}

// Preload loads many streams with a few queries. It skips a set so small that this would save nothing.
func (b *Broker) Preload(ctx context.Context, streams []core.StreamID) {
	const fewest, most = 4, 2048
	for chunk := range slices.Chunk(streams, most) {
		if len(chunk) >= fewest {
			b.engine.Preload(ctx, chunk)
		}
	}
}

// Sizes returns the bytes that each stream holds, if who may describe the cluster.
func (b *Broker) Sizes(ctx context.Context, who auth.Principal, streams []core.StreamID) (map[core.StreamID]int64, error) {
	if err := who.Check(auth.Describe, auth.Cluster()); err != nil {
		return nil, err
	}
	return b.engine.Sizes(ctx, streams)
}

// PublishOffsets sets where the records of __consumer_offsets come from.
func (b *Broker) PublishOffsets(source OffsetsSource) { b.offsets.source.Store(&source) }

// Changes returns a number that rises after any change to topics, configs or ACLs.
// Anything looked up after a call is still current for as long as later calls return the same number.
func (b *Broker) Changes() int64 { return b.changes.Load() + b.guard.Version() }

// NoteCreated tells the broker that another node may have created a topic.
func (b *Broker) NoteCreated() { b.changes.Add(1) }

// CatchUp applies the changes numbered above after to this node's caches. It returns the last number applied.
func (b *Broker) CatchUp(ctx context.Context, after int64) (int64, error) {
	const pageLength = 256
	defer b.changes.Add(1)
	for {
		changes, err := b.catalog.Changes(ctx, after, pageLength)
		if err != nil {
			return after, err
		}
		for _, c := range changes {
			if err := b.applyChange(ctx, c, c.Number != after+1); err != nil {
				return after, err
			}
			after = c.Number
		}
		if len(changes) < pageLength {
			return after, nil
		}
	}
}

// applyChange drops everything cached if missedSome, as nothing tells what the missed changes touched.
func (b *Broker) applyChange(ctx context.Context, c Change, missedSome bool) error {
	b.cache.evict(c.TopicID, c.Topic)
	if missedSome {
		b.cache.clear()
	}
	if c.Topic == "" || missedSome {
		if err := errors.Join(b.configs.loadDefaults(ctx), b.guard.Refresh(ctx)); err != nil {
			return err
		}
	}
	local := slices.DeleteFunc(c.Deleted, func(id core.StreamID) bool {
		owner, _ := b.cluster.OwnerOfStream(id)
		return !owner.Local
	})
	if len(local) == 0 {
		return nil
	}
	return b.engine.DeleteStreams(ctx, local...)
}

// catalogError passes on the catalog's answers, and marks its failures as worth retrying.
func catalogError(err error) error {
	if err == nil || errors.Is(err, ErrNoTopic) || errors.Is(err, ErrTopicExists) {
		return err
	}
	return fmt.Errorf("%w: %w", core.ErrUnavailable, err)
}

// EndTransaction writes a commit or abort marker to each stream, and returns an error or nil for each.
// The error is [core.ErrNotFound] if the stream's topic has been deleted.
func (b *Broker) EndTransaction(ctx context.Context, streams []core.StreamID, end core.Ending) []error {
	errs, topics, pending := make([]error, len(streams)), make([]*Topic, len(streams)), make([]core.Pending, len(streams))
	// Every look-up comes before the first marker is submitted, so that one write can carry all the markers.
	for i, stream := range streams {
		topics[i], errs[i] = b.cache.getByStream(ctx, stream)
	}
	for i, stream := range streams {
		if errs[i] == nil {
			end.EpochBase, end.More = topics[i].Configs.EpochBase(), i < len(streams)-1
			pending[i] = b.engine.EndTransaction(ctx, stream, end)
			if pending[i].Admitted() {
				end.Decision = nil // the log cannot keep a later marker and lose this one
			}
		}
	}
	for i, err := range errs {
		if err == nil {
			_, errs[i] = pending[i].Wait(ctx)
		} else if errors.Is(err, ErrNoTopic) {
			errs[i] = core.ErrNotFound
		}
	}
	return errs
}
