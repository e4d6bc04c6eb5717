// Package txn coordinates Kafka's transactions.
//
// It keeps nothing in memory. Each step locks the id's row, and is one SQL transaction. The
// decision is one such step: it also publishes the pending offsets, and turns the list of
// partitions into a queue of markers. So whatever crashes, a transaction is either still
// open, and will time out, or is decided, and will get all its markers.
//
// Any node can take any step. Each partition's owner writes its marker, when it is told or finds
// the transaction decided.
//
// A marker is struck off once it is durable, and a producer's next transaction waits until
// all are. Markers carry the transaction's number, so writing one again, however late, does nothing.
//
// Besides this package's errors, a call can fail with [core.ErrUnavailable], and may then
// have taken effect. Repeating it is safe.
package txn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/cluster"
	"github.com/pico/pico/engine/core"
)

const (
	// defaultMaxTimeout admits Flink's hour.
	defaultMaxTimeout = time.Hour
	// MaxIDBytes bounds a transactional id, which has to fit in a database index.
	MaxIDBytes = 1024
	// MaxPartitions bounds those of one transaction.
	MaxPartitions = 100_000
)

var (
	// ErrInvalidID means that no transaction can have the id.
	ErrInvalidID = fmt.Errorf("a transactional id has from 1 to %d bytes", MaxIDBytes)
	// ErrTimeout means that a transaction cannot have that timeout.
	ErrTimeout = errors.New("invalid transaction timeout")
	// ErrUnknownID means that the id was never used, or has expired.
	ErrUnknownID = errors.New("no such transactional id")
	// ErrOtherProducer means that the producer id is not the transactional id's.
	ErrOtherProducer = errors.New("the transactional id does not have this producer id")
	// ErrFenced means that the id has a newer producer, or that its transaction timed out.
	ErrFenced = errors.New("the producer has been fenced")
	// ErrEnding means that the last transaction is still getting its markers. Try again.
	ErrEnding = errors.New("the last transaction is still ending")
	// ErrState means that the transaction cannot end so: none is open, or it ended the other way.
	ErrState = errors.New("the transaction is not open")
	// ErrNotIncluded means that no open transaction has the partition, or the group's offsets.
	ErrNotIncluded = errors.New("no open transaction includes the partition")
	// ErrTooLarge means that a transaction would pass [MaxPartitions].
	ErrTooLarge = fmt.Errorf("a transaction can have %d partitions", MaxPartitions)
)

// Broker gives out producer ids, and writes markers. A [*broker.Broker] is one.
type Broker interface {
	Cluster() *cluster.Membership
	NewProducerID(ctx context.Context, who auth.Principal) (int64, error)
	EndTransaction(ctx context.Context, streams []core.StreamID, end core.Ending) []error
}

// Config is what a [Coordinator] is made from.
type Config struct {
	Store  Store
	Broker Broker
	Logger *slog.Logger // nil logs nothing
	// MaxTimeout is the longest that a producer may ask for. Zero means [defaultMaxTimeout].
	MaxTimeout time.Duration
	// Now is the wall clock, by which transactions time out.
	Now func() time.Time
}

// Coordinator is safe for concurrent use.
type Coordinator struct {
	store      Store
	broker     Broker
	cluster    *cluster.Membership
	logger     *slog.Logger
	maxTimeout time.Duration
	now        func() time.Time

	// ctx ends the work in the background.
	ctx     context.Context
	stop    context.CancelFunc
	working sync.WaitGroup
	// busy wakes the sweeper.
	busy chan struct{}

	mutex sync.Mutex
	// finishing has the transactions whose markers this node is writing. The last of an id's
	// closes its channel in latest.
	finishing map[attempt]bool
	latest    map[string]chan struct{}
	expecting map[string]map[chan struct{}]bool
}

type attempt struct {
	id     string
	number int64
}

// New starts a coordinator, which at once finishes whatever was decided before a crash.
func New(config Config) *Coordinator {
	c := &Coordinator{
		store: config.Store, broker: config.Broker, cluster: config.Broker.Cluster(), now: config.Now,
		logger:     cmp.Or(config.Logger, slog.New(slog.DiscardHandler)),
		maxTimeout: cmp.Or(config.MaxTimeout, defaultMaxTimeout), busy: make(chan struct{}, 1),
		finishing: map[attempt]bool{}, latest: map[string]chan struct{}{}, expecting: map[string]map[chan struct{}]bool{},
	}
	c.ctx, c.stop = context.WithCancel(context.Background())
	c.working.Go(c.sweep)
	return c
}

// Close leaves all transactions in the store as they are.
func (c *Coordinator) Close() {
	c.mutex.Lock()
	c.stop()
	c.mutex.Unlock()
	c.working.Wait()
}

// Initialize gives a transactional id a new producer. It aborts an open transaction first.
// Had is [NoProducer], or what a producer has had until now.
func (c *Coordinator) Initialize(ctx context.Context, who auth.Principal, id string, had Producer, timeout time.Duration) (Producer, error) {
	if err := admit(who, auth.Write, id); err != nil {
		return NoProducer, err
	}
	if timeout <= 0 || timeout > c.maxTimeout {
		return NoProducer, fmt.Errorf("%w: %v is not from 1ms to %v, the server's --transaction-max-timeout", ErrTimeout, timeout, c.maxTimeout)
	}
	for {
		t, err := c.change(ctx, who, id, func(t *Transaction, m moment) error { return t.initialize(m, had, timeout) })
		if err != nil {
			return NoProducer, err
		}
		if t.State == Empty {
			return t.Producer, nil
		}
	}
}

// Add includes parts in the producer's transaction, which it opens if need be.
func (c *Coordinator) Add(ctx context.Context, who auth.Principal, id string, p Producer, parts Parts) (Transaction, error) {
	return c.change(ctx, who, id, func(t *Transaction, m moment) error { return t.add(m, p, parts) })
}

// Ongoing returns the producer's open transaction, or [ErrNotIncluded].
func (c *Coordinator) Ongoing(ctx context.Context, who auth.Principal, id string, p Producer) (Transaction, error) {
	t, err := c.load(ctx, who, auth.Write, id)
	if err == nil || errors.Is(err, ErrUnknownID) {
		if err = t.checkProducer(p); err == nil && t.State != Ongoing {
			err = ErrNotIncluded
		}
	}
	return t, err
}

// End decides the transaction, and returns once that is durable. Its markers follow. With
// newEpoch, as in KIP-890, it returns the producer of the next one.
func (c *Coordinator) End(ctx context.Context, who auth.Principal, id string, p Producer, commit, newEpoch bool) (Producer, error) {
	end, outcome := (*Transaction).end, PrepareAbort
	if newEpoch {
		end = (*Transaction).endEpoch
	}
	if commit {
		outcome = PrepareCommit
	}
	t, err := c.change(ctx, who, id, func(t *Transaction, m moment) error { return end(t, m, p, outcome) })
	if err != nil {
		return NoProducer, err
	}
	return t.Producer, nil
}

// change takes a step. Where Kafka has the client try again until the last transaction's
// markers are written, it waits for them as long as ctx allows.
func (c *Coordinator) change(ctx context.Context, who auth.Principal, id string, step func(*Transaction, moment) error) (Transaction, error) {
	if err := admit(who, auth.Write, id); err != nil {
		return Transaction{}, err
	}
	defer c.Wake()
	completion, stop := c.expect(id)
	defer stop()
	for m, tries := (moment{spareID: -1}), 0; ; {
		if !c.awaitOwn(ctx, id) {
			return Transaction{}, ErrEnding
		}
		var found Transaction
		var refusal error
		t, err := c.store.Update(ctx, id, func(t *Transaction) error {
			found, m.now = *t, c.now().UnixMilli()
			refusal = step(t, m)
			return refusal
		})
		switch {
		case err == nil:
			c.startFinish(t, true)
			return t, nil
		case !errors.Is(err, refusal):
			return t, unavailable(err)
		case errors.Is(err, errNeedsID):
			if m.spareID, err = c.broker.NewProducerID(ctx, auth.Trusted()); err != nil {
				return t, err
			}
		case errors.Is(err, ErrEnding) && c.cluster.Alone() && tries == 0:
			c.startFinish(found, false)
			tries++
		case errors.Is(err, ErrEnding) && !c.cluster.Alone():
			select {
			case <-completion:
			case <-time.After(othersPatience):
				c.startFinish(found, true)
			case <-ctx.Done():
				return t, err
			}
		default:
			return t, err
		}
	}
}

// coordinates reports whether this is the node that lists the id, and times its transactions out.
func (c *Coordinator) coordinates(id string) bool {
	owner, _ := c.cluster.Owner(cluster.ShardOf(id))
	return owner.Local
}

func admit(who auth.Principal, operation auth.Operation, id string) error {
	if err := who.Check(operation, auth.TransactionalID(id)); err != nil {
		return err
	}
	if id == "" || len(id) > MaxIDBytes {
		return ErrInvalidID
	}
	return nil
}

// unavailable does not wrap the cause, which may mean something else to a front end.
func unavailable(cause error) error {
	if cause == nil {
		return nil
	}
	return fmt.Errorf("%w: %s", core.ErrUnavailable, cause.Error())
}
