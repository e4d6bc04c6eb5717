package group

import (
	"context"
	"errors"
	"sync"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/group/classic"
)

// ErrTransactionEnded means that a commit's transaction is no longer open.
var ErrTransactionEnded = errors.New("the transaction has ended")

// Transaction names an open one.
type Transaction struct {
	ID                 string
	ProducerID, Number int64
}

// A staging is a transaction's commit that has been admitted, and awaits the turn's write.
type staging struct {
	Staged
	report func(error)
	err    error
}

// AdmitStaged checks the sender of a transaction's offsets, and stores none.
func (c *Coordinator) AdmitStaged(who auth.Principal, id string, commit Commit) *Pending[struct{}] {
	pending := newPending[struct{}]()
	c.submit(who, auth.Read, id, call{fail: pending.fail, run: func(t *turn) { pending.settle(struct{}{}, t.admitStaged(commit)) }})
	return pending
}

// admitStaged differs from a plain commit's check. A producer that names no member is always
// admitted, since those before KIP-447 cannot, and a rebalance stops only an old generation.
func (t *turn) admitStaged(commit Commit) error {
	switch {
	case commit.Generation < 0 && commit.Identity == classic.Identity{}:
		return nil
	case t.consumer != nil:
		commit.KnowsEpochs = true
	}
	if err := t.admit(commit); !errors.Is(err, classic.ErrRebalancing) {
		return err
	}
	return nil
}

// stage makes a write for each transaction, as any of them may be refused. They are all durable
// before the turn ends, and so before a member of a later generation can read offsets.
func (c *Coordinator) stage(t *turn) {
	if len(t.stagings) == 0 {
		return
	}
	var offsets int
	for _, s := range t.stagings {
		offsets += len(s.Offsets)
	}
	ctx, cancel := context.WithTimeout(context.Background(), writeTimeout(offsets))
	defer cancel()
	var writes sync.WaitGroup
	for _, s := range t.stagings {
		writes.Go(func() { s.err = c.store.Stage(ctx, t.lease, s.Staged) })
	}
	writes.Wait()
	for _, s := range t.stagings {
		if t.stored = t.stored || s.err == nil; !errors.Is(s.err, ErrTransactionEnded) {
			s.err = publicError(s.err)
		}
		s.report(s.err)
	}
}
