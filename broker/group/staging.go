package group

import (
	"errors"
	"slices"
	"sync"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/group/classic"
)

// Transaction names an open transaction.
type Transaction struct {
	ID                 string
	ProducerID, Number int64
}

// AdmitStaged checks the sender of a transaction's offsets, and stores nothing.
func (c *Coordinator) AdmitStaged(who auth.Principal, id string, commit Commit) *Pending[struct{}] {
	return submit(c.groups, call{who: who, operation: auth.Read, id: id}, func(t *turn, pending *Pending[struct{}]) {
		pending.resolve(struct{}{}, checkStagedCommit(t, commit))
	})
}

// checkStagedCommit is more lenient than [checkCommit]. It accepts a producer that names no member, since producers
// older than KIP-447 cannot. During a rebalance it rejects only an old generation.
func checkStagedCommit(t *turn, commit Commit) error {
	if commit.Generation < 0 && commit.Identity == (classic.Identity{}) {
		return nil
	}
	commit.KnowsEpochs = true
	if err := checkCommit(t, commit); !errors.Is(err, classic.ErrRebalancing) {
		return err
	}
	return nil
}

// stagedCommit is a transactional commit that a turn has accepted.
type stagedCommit struct {
	Staged
	answer func(error)
}

// writeStaged stages and answers the turn's transactional commits. Each has a write of its own, since the database may
// reject any of them. All are durable before the turn ends, and so before a later generation can read offsets.
func (t *turn) writeStaged() {
	if len(t.staged) == 0 {
		return
	}
	var offsets int
	for _, commit := range t.staged {
		offsets += len(commit.Offsets)
	}
	ctx, cancel := writeContext(offsets)
	defer cancel()
	var writes sync.WaitGroup
	errs := make([]error, len(t.staged))
	for i, commit := range t.staged {
		writes.Go(func() { errs[i] = t.store.Stage(ctx, t.lease, commit.Staged) })
	}
	writes.Wait()
	for i, err := range errs {
		if !errors.Is(err, ErrTransactionEnded) {
			err = publicError(err)
		}
		t.staged[i].answer(err)
	}
	t.stored = t.stored || slices.Contains(errs, nil)
}
