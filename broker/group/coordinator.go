// Package group coordinates consumer groups: their members, and the offsets that
// they commit.
//
// A call that can change a group has two phases. It first joins the group's
// queue, which never blocks and fixes its order, and returns a [Pending] to wait
// on. It copies what it keeps of the caller's bytes.
//
// While a group's queue holds calls, one goroutine serves it in turns. A turn
// takes all that is queued, checks the shard's lease, loads the group if need be,
// steps the state machine through the calls, makes one write of all that they
// changed, and only then gives the answers that rest on that write. So calls take
// effect in order, a busy group's commits share a write, and nobody hears of a
// generation that is not durable.
//
// The store is the truth, and memory is a cache of it. When a save fails or the
// lease changes, everyone who waits is told to retry and the group is forgotten;
// the next call loads it again. Between turns a group with members costs one
// timer, and any other group costs nothing.
//
// A group has one of two machines, package classic's or package consumer's, and
// changes from one to the other with the protocol of its members.
//
// Besides this package's errors and those of the machines, a call can fail with
// [core.ErrUnavailable]. A commit that fails so may still have taken effect.
package group

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/cluster"
	"github.com/pico/pico/broker/config"
	"github.com/pico/pico/broker/group/classic"
	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/core"
)

const (
	minSessionTimeout, maxSessionTimeout    = 6 * time.Second, 30 * time.Minute // as on Kafka
	defaultMaxMembers, defaultMaxStateBytes = 10_000, 128 << 20

	// MaxIDBytes bounds a group id, which has to fit in a database index.
	MaxIDBytes = 1024
	// queuedCallsPerMember, times the most members allowed, bounds a group's queue.
	queuedCallsPerMember = 8
	// storeTimeout is Kafka's offsets.commit.timeout.ms.
	storeTimeout = 5 * time.Second
	// timeoutPerThousand is added for the offsets of a write, so that a very large commit can succeed.
	timeoutPerThousand = 250 * time.Millisecond
)

var (
	// ErrNotCoordinator means that this node does not own the group's shard.
	ErrNotCoordinator = errors.New("this node does not coordinate the group")
	// ErrInvalidID means that no group can have the id.
	ErrInvalidID = errors.New("invalid group id")
	// ErrNoGroup means that the group has never had a member or a commit.
	ErrNoGroup = errors.New("no such group")
	// ErrOtherType means that the call is for a consumer group, and the group is classic.
	ErrOtherType = errors.New("the group is not a consumer group")
	// ErrOverLimit means that a request has too many protocols, or too long a name.
	ErrOverLimit = errors.New("the request is over a limit")
	// ErrMetadataTooLarge means that an offset's metadata is over [MaxMetadataBytes].
	ErrMetadataTooLarge = errors.New("the offset's metadata is too large")

	errClosed = fmt.Errorf("%w: the coordinator has closed", ErrNotCoordinator)
)

// Broker says which shards this node owns, and which topics there are. A [*broker.Broker] is one.
type Broker interface {
	Lease(shard int) (catalog.Lease, error)
	Changes() int64
	GroupConfigs(ctx context.Context, id string) (config.Values, error)
	Topic(ctx context.Context, who auth.Principal, operation auth.Operation, name string) (*broker.Topic, error)
	MatchingTopics(ctx context.Context, key string, matches func(name string) bool) ([]broker.Match, error)
	PublishOffsets(source broker.OffsetsSource)
}

// Config is what a [Coordinator] is made from.
type Config struct {
	Store  Store
	Broker Broker
	Logger *slog.Logger // nil logs nothing
	// InitialRebalanceDelay is how long an empty group waits for more members after
	// its first.
	InitialRebalanceDelay time.Duration

	// Zero in either of these means its default.
	MaxMembers int
	// MaxStateBytes bounds the members, metadata and assignments of all groups in
	// memory. The joins and syncs in their queues may hold as much again. A call that
	// would pass either fails with [core.ErrUnavailable].
	MaxStateBytes int
}

// Coordinator serves the groups of the shards that this node owns. It is safe
// for concurrent use.
type Coordinator struct {
	store   Store
	broker  Broker
	logger  *slog.Logger
	classic classic.Config
	tenures tenures
	serving sync.WaitGroup

	stateMemory, queueMemory budget

	mutex  sync.Mutex
	groups map[string]*resident
	closed bool
}

// New returns a coordinator. It reads nothing until a group is used.
func New(config Config) *Coordinator {
	c := &Coordinator{
		store:  config.Store,
		broker: config.Broker,
		logger: cmp.Or(config.Logger, slog.New(slog.DiscardHandler)),
		classic: classic.Config{
			InitialRebalanceDelay: config.InitialRebalanceDelay,
			MinSessionTimeout:     minSessionTimeout,
			MaxSessionTimeout:     maxSessionTimeout,
			MaxMembers:            cmp.Or(config.MaxMembers, defaultMaxMembers),
		},
		groups: map[string]*resident{},
	}
	c.stateMemory.free = cmp.Or(config.MaxStateBytes, defaultMaxStateBytes)
	c.queueMemory.free = c.stateMemory.free
	c.ShardsChanged()
	c.broker.PublishOffsets(c.records)
	return c
}

// Close lets the writes in flight finish, and sends all other callers elsewhere.
// The groups stay in the store as they are.
func (c *Coordinator) Close() {
	c.mutex.Lock()
	c.closed = true
	for _, r := range c.groups {
		c.wake(r)
	}
	c.mutex.Unlock()
	c.serving.Wait()
}

// ShardsChanged follows a change in the node's shards. The members of a group that has gone are told so.
func (c *Coordinator) ShardsChanged() {
	for shard := range catalog.Shards {
		if lease, err := c.broker.Lease(shard); err == nil {
			c.tenures.start(lease)
		}
	}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	for _, r := range c.groups {
		c.wake(r)
	}
}

func writeTimeout(offsets int) time.Duration {
	return storeTimeout + time.Duration(offsets/1000)*timeoutPerThousand
}

// locate returns nil if this node coordinates the group.
func (c *Coordinator) locate(id string) error {
	_, err := c.broker.Lease(cluster.ShardOf(id))
	return publicError(err)
}

// checkID allows the empty id, under which old clients commit offsets.
func checkID(id string) error {
	switch {
	case len(id) > MaxIDBytes:
		return fmt.Errorf("%w: it has %d bytes, and the limit is %d", ErrInvalidID, len(id), MaxIDBytes)
	case !isText(id):
		return fmt.Errorf("%w: %q is not UTF-8 text", ErrInvalidID, id)
	}
	return nil
}

// isText reports whether every database can store s as text.
func isText(s string) bool { return utf8.ValidString(s) && !strings.Contains(s, "\x00") }

// Pending is the answer to a call that has taken its place in line.
type Pending[T any] struct {
	done   chan struct{}
	result T
	err    error
}

func newPending[T any]() *Pending[T] { return &Pending[T]{done: make(chan struct{})} }

// Wait returns the answer. If ctx ends first, the call still runs its course.
func (p *Pending[T]) Wait(ctx context.Context) (T, error) {
	select {
	case <-p.done:
		return p.result, p.err
	case <-ctx.Done():
		var none T
		return none, publicError(ctx.Err())
	}
}

func (p *Pending[T]) settle(result T, err error) {
	p.result, p.err = result, err
	close(p.done)
}

func (p *Pending[T]) fail(err error) {
	var none T
	p.settle(none, err)
}

// publicError turns a failure of the store or the lease into what the caller must
// do: go elsewhere, or try again. It does not wrap the cause, which may be an
// error that means something else to a front end.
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
