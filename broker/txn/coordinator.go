// Package txn coordinates Kafka's transactions. It is Pico's own, not a promised API. It reaches the database only
// through [Store], and partitions only through [Broker].
//
// Invariants:
//
//   - All state is in the database, so any node can take any step. A step locks the transactional id's row, and is one SQL
//     transaction.
//   - After any crash, a transaction is either open, and will time out, or decided, and will get all its markers.
//   - A producer's next transaction does not begin until every marker of its last transaction is durable.
//   - A marker carries its transaction's number, so writing the marker again, however late, does nothing.
//
// The step that decides a transaction also publishes or drops its pending offsets, and turns its list of partitions
// into a list of markers to write. Each partition's owner writes that partition's marker when it gets a hint from the
// deciding node, or when the producer's next request or the owner's sweeper finds the transaction. The owner then removes
// the partition from the list. When the list is empty, the transaction is complete.
//
// Besides this package's errors, a call can fail with [core.ErrUnavailable], and may then have taken effect. Repeating
// the call is safe.
package txn

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/cluster"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/internal/wake"
)

const (
	// MaxIDBytes limits a transactional id, which has to fit in a database index.
	MaxIDBytes = 1024
	// MaxPartitions limits the partitions of one transaction.
	MaxPartitions = 100_000

	defaultMaxTimeout = time.Hour // Flink asks for an hour
	// completionTimeout is how long to wait for a hint that other nodes have written their markers, before asking again.
	completionTimeout = 100 * time.Millisecond
)

// The errors that a caller can tell apart.
var (
	ErrInvalidID     = fmt.Errorf("a transactional id has from 1 to %d bytes", MaxIDBytes)
	ErrTimeout       = errors.New("invalid transaction timeout")
	ErrUnknownID     = errors.New("no such transactional id") // it was never used, or has expired
	ErrOtherProducer = errors.New("the transactional id does not have this producer id")
	ErrFenced        = errors.New("the producer has been fenced")               // by a newer producer, or because its transaction timed out
	ErrEnding        = errors.New("the last transaction is still ending")       // its markers are being written, so retry
	ErrState         = errors.New("the transaction is not open")                // it never began, or it ended the other way
	ErrNotIncluded   = errors.New("no open transaction includes the partition") // or the group's offsets
	ErrTooLarge      = fmt.Errorf("a transaction can have at most %d partitions", MaxPartitions)
)

// Broker gives out producer ids, and writes markers. A [*broker.Broker] implements it.
type Broker interface {
	Cluster() *cluster.Membership
	NewProducerID(ctx context.Context, who auth.Principal) (int64, error)
	EndTransaction(ctx context.Context, streams []core.StreamID, end core.Ending) []error
}

// Config configures a [Coordinator].
type Config struct {
	Store      Store
	Broker     Broker
	Logger     *slog.Logger     // nil logs nothing
	MaxTimeout time.Duration    // the longest transaction timeout that a producer may ask for; zero means an hour
	Now        func() time.Time // the wall clock, by which transactions time out
}

// Coordinator serves producers' and operators' requests on transactions. It is safe for concurrent use.
type Coordinator struct {
	config      Config
	cluster     *cluster.Membership
	tasks       *background
	markers     *markerWriter
	sweeper     *sweeper
	completions *completionWaiters
}

// New starts a coordinator, which at once finishes the transactions that were decided before a crash.
func New(config Config) *Coordinator {
	config.Logger, config.MaxTimeout = cmp.Or(config.Logger, slog.New(slog.DiscardHandler)), cmp.Or(config.MaxTimeout, defaultMaxTimeout)
	c := &Coordinator{config: config, cluster: config.Broker.Cluster(), tasks: &background{}}
	c.tasks.ctx, c.tasks.cancel = context.WithCancel(context.Background())
	c.completions = &completionWaiters{byID: map[string][]chan struct{}{}}
	c.markers = &markerWriter{
		Config: config, tasks: c.tasks, completions: c.completions, writing: map[transactionKey]bool{}, latest: map[string]chan struct{}{},
	}
	c.sweeper = &sweeper{Config: config, handle: c.handleDue, wake: make(chan struct{}, 1)}
	c.tasks.start(c.sweeper.run)
	return c
}

// Close stops the background work, and leaves all transactions in the database as they are.
func (c *Coordinator) Close() { c.tasks.stop() }

// Wake makes the coordinator look for transactions that are due to time out or that need markers.
func (c *Coordinator) Wake() { wake.Notify(c.sweeper.wake) }

// HandleHint acts on a hint from another node. It does not block.
func (c *Coordinator) HandleHint(h cluster.Hint) {
	switch id, err := hex.DecodeString(h.Key); {
	case err != nil:
	case h.Subject == hintDecided:
		c.tasks.start(func(ctx context.Context) { _ = c.handleDue(ctx, string(id)) }) // the sweeper retries after a failure
	case h.Subject == hintCompleted:
		c.completions.notify(string(id))
	}
}

// Initialize gives a transactional id a new producer. It aborts an open transaction first. The argument had is the id
// and epoch that the producer has been using, or [NoProducer].
func (c *Coordinator) Initialize(
	ctx context.Context, who auth.Principal, id string, had Producer, timeout time.Duration,
) (Producer, error) {
	if err := checkAccess(who, auth.Write, id); err != nil {
		return NoProducer, err
	}
	if timeout <= 0 || timeout > c.config.MaxTimeout {
		return NoProducer, fmt.Errorf("%w: %v is not from 1ms to %v, the server's --transaction-max-timeout",
			ErrTimeout, timeout, c.config.MaxTimeout)
	}
	for {
		t, err := c.update(ctx, who, id, func(t *Transaction, in stepInput) error { return t.initialize(in, had, timeout) })
		if err != nil {
			return NoProducer, err
		}
		if t.State == Empty {
			return t.Producer, nil
		}
	}
}

// Add includes parts in the producer's transaction, and opens the transaction if necessary.
func (c *Coordinator) Add(ctx context.Context, who auth.Principal, id string, p Producer, parts Parts) (Transaction, error) {
	step := func(t *Transaction, in stepInput) error { return t.add(in, p, parts) }
	if c.cluster.Alone() || parts.Offsets || len(parts.Streams) != 1 {
		return c.update(ctx, who, id, step)
	}
	// The owners of a transaction's partitions all add theirs at once, and would otherwise wait for each other's round trips.
	return c.updateBy(ctx, who, id, step, func(ctx context.Context, id string, check func(*Transaction) error) (Transaction, error) {
		t, err := c.config.Store.TryAdd(ctx, id, p, parts.Streams[0], c.config.Now().UnixMilli())
		switch {
		case err != nil:
			return t, err
		case t.State.Decided():
			return t, check(&t)
		case t.State == Ongoing && t.Producer == p && t.Has(parts.Streams[0]):
			return t, nil
		}
		return c.config.Store.Update(ctx, id, check)
	})
}

// Ongoing returns the producer's open transaction, or [ErrNotIncluded].
func (c *Coordinator) Ongoing(ctx context.Context, who auth.Principal, id string, p Producer) (Transaction, error) {
	t, err := c.load(ctx, who, auth.Write, id)
	if err == nil || errors.Is(err, ErrUnknownID) {
		err = t.checkProducer(p)
	}
	if err == nil && t.State != Ongoing {
		err = ErrNotIncluded
	}
	return t, err
}

// End decides the transaction, and returns once the decision is durable. The markers are written afterwards. With
// newEpoch, as in KIP-890, the result is the producer id and epoch for the next transaction.
func (c *Coordinator) End(ctx context.Context, who auth.Principal, id string, p Producer, commit, newEpoch bool) (Producer, error) {
	end, outcome := (*Transaction).end, PrepareAbort
	if newEpoch {
		end = (*Transaction).endEpoch
	}
	if commit {
		outcome = PrepareCommit
	}
	t, err := c.update(ctx, who, id, func(t *Transaction, in stepInput) error { return end(t, in, p, outcome) })
	if err != nil {
		return NoProducer, err
	}
	return t.Producer, nil
}

// update runs a step of the state machine on the id's row. Where Kafka makes the client retry until the last
// transaction's markers are written, update waits for the markers as long as ctx allows.
func (c *Coordinator) update(ctx context.Context, who auth.Principal, id string, step stepFunc) (Transaction, error) {
	return c.updateBy(ctx, who, id, step, c.config.Store.Update)
}

// An updateFunc does what [Store.Update] does.
type updateFunc func(ctx context.Context, id string, step func(*Transaction) error) (Transaction, error)

func (c *Coordinator) updateBy(ctx context.Context, who auth.Principal, id string, step stepFunc, store updateFunc) (Transaction, error) {
	if err := checkAccess(who, auth.Write, id); err != nil {
		return Transaction{}, err
	}
	defer c.Wake()
	completed := make(chan struct{}, 1)
	if !c.cluster.Alone() {
		c.completions.add(id, completed)
		defer c.completions.remove(id, completed)
	}
	for in, retried := (stepInput{spareID: -1}), false; ; {
		if err := c.markers.wait(ctx, id); err != nil {
			return Transaction{}, err
		}
		var before Transaction
		var stepErr error
		t, err := store(ctx, id, func(t *Transaction) error {
			before, in.now = *t, c.config.Now().UnixMilli()
			stepErr = step(t, in)
			return stepErr
		})
		switch {
		case err == nil:
			c.markers.start(t, true)
			return t, nil
		case !errors.Is(err, stepErr):
			return t, unavailable(err)
		case errors.Is(err, errNeedsID):
			in.spareID, err = c.config.Broker.NewProducerID(ctx, auth.Trusted())
			if err != nil {
				return t, err
			}
		case errors.Is(err, ErrEnding) && c.cluster.Alone() && !retried:
			c.markers.start(before, false)
			retried = true
		case errors.Is(err, ErrEnding) && !c.cluster.Alone():
			c.markers.start(before, false) // a fast producer gets here before the deciding node's hint does
			select {
			case <-completed:
			case <-time.After(completionTimeout):
				c.markers.start(before, true)
			case <-ctx.Done():
				return t, err
			}
		default:
			return t, err
		}
	}
}

// handleDue aborts the id's transaction if it has timed out, or writes this node's markers if it is decided.
func (c *Coordinator) handleDue(ctx context.Context, id string) error {
	t, err := c.config.Store.Load(ctx, id)
	if err != nil {
		return err
	}
	if !t.timedOut(c.config.Now().UnixMilli()) || !c.coordinates(id) {
		c.markers.start(t, false)
		return nil
	}
	after, err := c.update(ctx, auth.Trusted(), id, (*Transaction).timeOut)
	if err == nil && after.Producer != t.Producer {
		c.config.Logger.Info("Aborted a transaction that timed out", "id", id, "timeout", t.Timeout)
	}
	return err
}

// coordinates reports whether this is the node that lists the id, and times its transactions out.
func (c *Coordinator) coordinates(id string) bool {
	owner, _ := c.cluster.Owner(cluster.ShardOf(id))
	return owner.Local
}

func checkAccess(who auth.Principal, operation auth.Operation, id string) error {
	if err := who.Check(operation, auth.TransactionalID(id)); err != nil {
		return err
	}
	if id == "" || len(id) > MaxIDBytes {
		return ErrInvalidID
	}
	return nil
}

// unavailable does not wrap the cause, which a front end might map to a misleading error code.
func unavailable(cause error) error {
	if cause == nil {
		return nil
	}
	return fmt.Errorf("%w: %s", core.ErrUnavailable, cause.Error())
}
