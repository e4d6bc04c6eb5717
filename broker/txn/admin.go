package txn

import (
	"context"
	"iter"
	"time"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/engine/core"
)

// Describe reads a transactional id and its transaction.
func (c *Coordinator) Describe(ctx context.Context, who auth.Principal, id string) (Transaction, error) {
	return c.load(ctx, who, auth.Describe, id)
}

func (c *Coordinator) load(ctx context.Context, who auth.Principal, operation auth.Operation, id string) (Transaction, error) {
	if err := checkAccess(who, operation, id); err != nil {
		return Transaction{}, err
	}
	t, err := c.config.Store.Load(ctx, id)
	if err == nil && t.State == "" {
		return t, ErrUnknownID
	}
	return t, unavailable(err)
}

// List iterates over the ids that this node coordinates and who may describe, without their [Parts]. An error ends the
// sequence.
func (c *Coordinator) List(ctx context.Context, who auth.Principal) iter.Seq2[Transaction, error] {
	return func(yield func(Transaction, error) bool) {
		for after := ""; ; {
			page, err := c.config.Store.List(ctx, after, pageLength)
			if err != nil {
				yield(Transaction{}, unavailable(err))
				return
			}
			for _, t := range page {
				after = t.ID
				if c.coordinates(t.ID) && who.May(auth.Describe, auth.TransactionalID(t.ID)) && !yield(t, nil) {
					return
				}
			}
			if len(page) < pageLength {
				return
			}
		}
	}
}

// ForceAbort is an operator's abort of the transaction that a producer has open in a stream, from the offset first. If
// the database knows the transaction, it is aborted in all its partitions and its producer is fenced, so that it cannot
// commit without these records. A decided transaction keeps its outcome, and for a commit ForceAbort returns [ErrState].
func (c *Coordinator) ForceAbort(ctx context.Context, who auth.Principal, p Producer, stream core.StreamID, first int64) error {
	who, err := who.WithClusterRight(auth.Alter)
	if err != nil {
		return err
	}
	ids, err := c.config.Store.OfProducer(ctx, p.ID)
	if err != nil {
		return unavailable(err)
	}
	for _, id := range ids {
		step := func(t *Transaction, in stepInput) error {
			switch {
			case !t.Has(stream):
				return nil
			case t.State == PrepareCommit:
				return ErrState
			case t.State.Decided():
				return ErrEnding
			}
			return t.decide(in, PrepareAbort, true)
		}
		for unmarked := true; unmarked; { // the first pass aborts, and the next waits for the marker
			t, err := c.update(ctx, who, id, step)
			if err != nil {
				return err
			}
			unmarked = t.Has(stream)
		}
	}
	return c.config.Broker.EndTransaction(ctx, []core.StreamID{stream}, core.Ending{ProducerID: p.ID, Epoch: p.Epoch, First: first})[0]
}

// ExpireIDs forgets the transactional ids that have been idle since a time, and the decisions of old commits.
func (c *Coordinator) ExpireIDs(ctx context.Context, before time.Time) error {
	if err := c.config.Store.ForgetCommits(ctx); err != nil {
		return err
	}
	for {
		if count, err := c.config.Store.Expire(ctx, before.UnixMilli(), pageLength); count < pageLength {
			return err
		}
	}
}
