package txn

import (
	"context"
	"iter"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/engine/core"
)

// Describe reads an id as it is now.
func (c *Coordinator) Describe(ctx context.Context, who auth.Principal, id string) (Transaction, error) {
	return c.load(ctx, who, auth.Describe, id)
}

func (c *Coordinator) load(ctx context.Context, who auth.Principal, operation auth.Operation, id string) (Transaction, error) {
	if err := admit(who, operation, id); err != nil {
		return Transaction{}, err
	}
	t, err := c.store.Load(ctx, id)
	if err == nil && t.State == "" {
		return t, ErrUnknownID
	}
	return t, unavailable(err)
}

// List goes through the ids that this node coordinates and who may describe, and leaves out
// their parts. An error ends the sequence.
func (c *Coordinator) List(ctx context.Context, who auth.Principal) iter.Seq2[Transaction, error] {
	return func(yield func(Transaction, error) bool) {
		for after := ""; ; {
			page, err := c.store.List(ctx, after, pageLength)
			if err != nil {
				yield(Transaction{}, unavailable(err))
				return
			}
			for _, t := range page {
				if after = t.ID; c.coordinates(t.ID) && who.May(auth.Describe, auth.TransactionalID(t.ID)) && !yield(t, nil) {
					return
				}
			}
			if len(page) < pageLength {
				return
			}
		}
	}
}

// ForceAbort is an operator's abort of the transaction that a producer has open in a stream,
// from the offset first. If a coordinator knows of it, it is aborted in all its partitions and its
// producer is fenced, or else it could still commit without these records. One that has
// already been decided ends as it was to, and if that is a commit it returns [ErrState].
func (c *Coordinator) ForceAbort(ctx context.Context, who auth.Principal, p Producer, stream core.StreamID, first int64) error {
	who, err := who.WithClusterRight(auth.Alter)
	if err != nil {
		return err
	}
	ids, err := c.store.OfProducer(ctx, p.ID)
	if err != nil {
		return unavailable(err)
	}
	for _, id := range ids {
		step := func(t *Transaction, m moment) error {
			switch {
			case !t.Has(stream):
				return nil
			case t.State == PrepareCommit:
				return ErrState
			case t.State.Decided():
				return ErrEnding
			}
			return t.decide(m, PrepareAbort, true)
		}
		for t := (Transaction{State: PrepareAbort, Parts: Parts{Streams: []core.StreamID{stream}}}); t.Has(stream); {
			if t, err = c.change(ctx, who, id, step); err != nil {
				return err
			}
		}
	}
	return c.broker.EndTransaction(ctx, []core.StreamID{stream}, core.Ending{ProducerID: p.ID, Epoch: p.Epoch, First: first})[0]
}
