// Package group coordinates Kafka's groups: their members, and the offsets that they commit. It is Pico's own, not a
// promised API. It reaches the database only through [Store], and shards and topics only through [Broker].
//
// Invariants:
//
//   - The calls on one group take effect in the order in which they were made.
//   - No client hears of a generation, an epoch or an assignment that is not durable.
//   - Memory is only a cache of the database. When a save fails or the shard's lease changes, every waiting caller is
//     told to retry and the group is unloaded. The next call loads it again.
//
// A call joins its group's queue, which never blocks, and returns a [Pending] to wait on. While the queue holds calls,
// one goroutine serves it in turns. A turn takes all the queued calls, checks the lease, loads the group if necessary,
// runs the calls, makes one write of all that they changed, and only then sends the answers that depend on the write.
// So the commits of a busy group share a write. Between turns a group with members costs one timer, and an empty group
// is dropped from memory, once its [streak] of commits has ended.
//
// All of that is the same for every kind of group. What differs is behind the [membership] interface.
//
// Besides the errors of this package and of the state machines, a call can fail with [core.ErrUnavailable]. A commit
// that fails with that error may still have taken effect.
package group

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/config"
	"github.com/pico/pico/broker/group/classic"
	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/internal/budget"
)

const (
	minSessionTimeout, maxSessionTimeout    = 6 * time.Second, 30 * time.Minute // as on Kafka
	defaultMaxMembers, defaultMaxStateBytes = 10_000, 128 << 20

	// MaxIDBytes limits a group id, which has to fit in a database index.
	MaxIDBytes = 1024
	// queuedCallsPerMember, times the most members allowed, limits a group's queue.
	queuedCallsPerMember = 8
	// storeTimeout is Kafka's offsets.commit.timeout.ms.
	storeTimeout = 5 * time.Second
)

// The errors that a caller can tell apart.
var (
	ErrNotCoordinator   = errors.New("this node does not coordinate the group")
	ErrInvalidID        = errors.New("invalid group id")
	ErrNoGroup          = errors.New("no such group") // it has never had a member or a commit
	ErrOtherType        = errors.New("the group is not a consumer group")
	ErrOverLimit        = errors.New("the request is over a limit") // too many protocols, or too long a name
	ErrMetadataTooLarge = errors.New("the offset's metadata is too large")
	ErrNotEmpty         = errors.New("the group has members")
	ErrSubscribed       = errors.New("the group is subscribed to the topic")
	ErrTransactionEnded = errors.New("the transaction has ended")
)

var (
	errClosed   = fmt.Errorf("%w: the coordinator has closed", ErrNotCoordinator)
	errNoMemory = fmt.Errorf("%w: consumer groups have reached their memory limit", core.ErrUnavailable)
)

// Broker is the functions of the broker that a coordinator calls: which shards this node owns, and which topics exist.
type Broker struct {
	Lease          func(shard int) (catalog.Lease, error)
	Changes        func() int64
	GroupConfigs   func(ctx context.Context, id string) (config.Values, error)
	Topic          func(ctx context.Context, who auth.Principal, operation auth.Operation, name string) (*broker.Topic, error)
	MatchingTopics func(ctx context.Context, key string, matches func(name string) bool) ([]broker.Match, error)
	PublishOffsets func(source broker.OffsetsSource)
}

// BrokerOf gathers those functions from the parts of b.
func BrokerOf(b *broker.Broker) Broker {
	return Broker{
		Lease: b.Cluster().Lease, Changes: b.Changes, GroupConfigs: b.Configs().OfGroup,
		Topic: b.Topics().Find, MatchingTopics: b.Listings().Matching, PublishOffsets: b.PublishOffsets,
	}
}

// Config configures a [Coordinator].
type Config struct {
	Store  Store
	Broker Broker
	Logger *slog.Logger // nil logs nothing
	// InitialRebalanceDelay is how long an empty group waits for more members after its first.
	InitialRebalanceDelay time.Duration
	MaxMembers            int // of one group; zero means the default
	// MaxStateBytes limits the members, metadata and assignments of all groups in memory. Queued requests have a second
	// budget of the same size. A call that would exceed either fails with [core.ErrUnavailable]. Zero means a share of Scale.
	MaxStateBytes int
	Scale         budget.Scale
}

// Coordinator serves the groups of the shards that this node owns. It is safe for concurrent use.
type Coordinator struct {
	store  Store
	shards *shards
	groups *registry
}

// New returns a coordinator. It reads nothing until a group is used.
func New(config Config) *Coordinator {
	maxBytes := cmp.Or(config.MaxStateBytes, config.Scale.Of(defaultMaxStateBytes))
	env := &environment{
		store: config.Store, broker: config.Broker, shards: &shards{broker: config.Broker},
		logger: cmp.Or(config.Logger, slog.New(slog.DiscardHandler)), stateMemory: budget.New(maxBytes),
		limits: classic.Config{
			InitialRebalanceDelay: config.InitialRebalanceDelay, MaxMembers: cmp.Or(config.MaxMembers, defaultMaxMembers),
			MinSessionTimeout: minSessionTimeout, MaxSessionTimeout: maxSessionTimeout,
		},
	}
	groups := &registry{env: env, queueMemory: budget.New(maxBytes), queues: map[string]*queue{}}
	env.shards.noteLeases()
	config.Broker.PublishOffsets(offsetsSource(config.Store))
	return &Coordinator{store: config.Store, shards: env.shards, groups: groups}
}

// Close lets the writes in flight finish, and fails all other calls with [ErrNotCoordinator].
func (c *Coordinator) Close() { c.groups.close() }

// ShardsChanged must be called when the node gains or loses shards. It unloads the groups that have moved away, and
// fails their waiting requests.
func (c *Coordinator) ShardsChanged() {
	c.shards.noteLeases()
	c.groups.wakeAll()
}

// Pending is the future answer to a queued call.
type Pending[T any] struct {
	done   chan struct{}
	result T
	err    error
}

func newPending[T any]() *Pending[T] { return &Pending[T]{done: make(chan struct{})} }

// Wait returns the answer. If ctx ends first, the call still runs.
func (p *Pending[T]) Wait(ctx context.Context) (none T, _ error) {
	select {
	case <-p.done:
		return p.result, p.err
	case <-ctx.Done():
		return none, publicError(ctx.Err())
	}
}

func (p *Pending[T]) resolve(result T, err error) {
	p.result, p.err = result, err
	close(p.done)
}

func (p *Pending[T]) fail(err error) { p.resolve(p.result, err) }

// publicError turns a failure of the database or the lease into what the caller must do: find the coordinator again, or
// retry. It does not wrap the cause, which a front end might map to a misleading error code.
func publicError(cause error) error {
	switch {
	case cause == nil:
		return nil
	case errors.Is(cause, core.ErrFenced), errors.Is(cause, core.ErrNotOwner):
		return fmt.Errorf("%w: %s", ErrNotCoordinator, cause.Error())
	default:
		return fmt.Errorf("%w: %s", core.ErrUnavailable, cause.Error())
	}
}
