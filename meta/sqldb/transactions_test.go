package sqldb_test

import (
	"math"
	"testing"

	"github.com/pico/pico/broker/txn"
	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/internal/checktest"
	"github.com/pico/pico/internal/pgtest"
)

// putTransaction gives the transactional id "id" a state and a number, and adds streams to it.
func (c contract) putTransaction(state txn.State, number int64, streams ...catalog.StreamID) txn.Transaction {
	return checktest.Must(c.db.Transactions().Update(c.Context(), "id", func(t *txn.Transaction) error {
		t.State, t.Number, t.Changed, t.Streams = state, number, 1000, append(t.Streams, streams...)
		return nil
	}))
}

func (c contract) transaction() txn.Transaction {
	return checktest.Must(c.db.Transactions().Load(c.Context(), "id"))
}

func (c contract) removeMarked(t txn.Transaction, streams ...catalog.StreamID) (complete bool) {
	return checktest.Must(c.db.Transactions().RemoveMarked(c.Context(), t, streams))
}

func TestRemovingTheLastStreamCompletesATransaction(t *testing.T) {
	onEachDatabase(t, func(c contract) {
		var streams []catalog.StreamID
		for stream := range catalog.StreamID(500) {
			streams = append(streams, stream+1)
		}
		store, decided := c.db.Transactions(), c.putTransaction(txn.PrepareAbort, 1, streams...)
		for range 2 {
			equal(c, c.removeMarked(decided, streams[1:]...), false)
			equal(c, c.transaction().State, txn.PrepareAbort)
			equal(c, c.transaction().Streams, streams[:1])
		}
		equal(c, c.removeMarked(decided, streams[0]), true)
		equal(c, c.transaction().State, txn.CompleteAbort)
		equal(c, checktest.Must(store.Busy(c.Context(), txn.Deadline{At: math.MinInt64}, 1)), nil)
		equal(c, checktest.Must(store.Expire(c.Context(), decided.Changed-1, 1)), 0)
		equal(c, checktest.Must(store.Expire(c.Context(), decided.Changed, 1)), 1)
	})
}

func TestTryAddAddsOnlyForTheProducerAndNotWhileMarkersAreOutstanding(t *testing.T) {
	onEachDatabase(t, func(c contract) {
		tryAdd := func(p txn.Producer, stream catalog.StreamID) txn.Transaction {
			got := checktest.Must(c.db.Transactions().TryAdd(c.Context(), "id", p, stream, 5000))
			equal(c, c.transaction(), got)
			return got
		}
		equal(c, tryAdd(txn.Producer{}, 7), txn.Transaction{ID: "id"})
		decided := c.putTransaction(txn.PrepareCommit, 1, 3)
		equal(c, tryAdd(decided.Producer, 7), decided)
		c.removeMarked(decided, 3)
		completed, others := c.transaction(), []txn.Producer{{ID: 1}, {Epoch: 1}}
		for _, other := range others {
			equal(c, tryAdd(other, 7), completed)
		}

		open := completed
		open.State, open.Number, open.Began, open.Changed, open.Streams = txn.Ongoing, 2, 5000, 5000, []catalog.StreamID{7}
		equal(c, tryAdd(open.Producer, 7), open)
		equal(c, checktest.Must(c.db.Transactions().Busy(c.Context(), txn.Deadline{At: math.MinInt64}, 2)), []txn.Deadline{{At: 5000, ID: "id"}})
		open.Streams = []catalog.StreamID{5, 7}
		for _, p := range append(others, open.Producer, open.Producer) {
			equal(c, len(tryAdd(p, 5).Streams) == 2, p == open.Producer)
		}
		equal(c, c.transaction(), open)
	})
}

func TestTryAddAddsNothingToATransactionThatIsBeingDecided(t *testing.T) {
	c, url, _ := onPostgres(t)
	open := c.putTransaction(txn.Ongoing, 1, 3)
	rival := c.rival(url, `UPDATE transactions SET state = 'PrepareCommit'`)
	added := c.startAndBlock(func() error {
		return checktest.ErrorOf(c.db.Transactions().TryAdd(c.Context(), "id", open.Producer, 7, 5000))
	})
	checktest.Must(rival.Exec(c.Context(), `COMMIT`))
	c.is(<-added, nil)
	equal(c, c.transaction().Streams, open.Streams)
}

func TestALateRemovalLeavesTheNextTransactionAlone(t *testing.T) {
	onEachDatabase(t, func(c contract) {
		first := c.putTransaction(txn.PrepareCommit, 1, 7)
		equal(c, c.removeMarked(first, 7), true)
		c.putTransaction(txn.Ongoing, 2, 7)
		for _, state := range []txn.State{txn.Ongoing, txn.PrepareCommit} {
			next := c.putTransaction(state, 2)
			equal(c, c.removeMarked(first, 7), false)
			equal(c, c.transaction(), next)
		}
	})
}

func TestOfTwoConcurrentRemovalsTheSecondCompletesTheTransaction(t *testing.T) {
	c, url, _ := onPostgres(t)
	decided := c.putTransaction(txn.PrepareCommit, 1, 7, 8)
	c.is(c.behind(url, `UPDATE transactions SET number = number; DELETE FROM transaction_streams WHERE stream = 7`, func() error {
		return checktest.ErrorOf(c.db.Transactions().RemoveMarked(c.Context(), decided, []catalog.StreamID{8}))
	}), nil)
	equal(c, c.transaction().State, txn.CompleteCommit)
}

func TestAStepSeesTheWriteThatItWaitedFor(t *testing.T) {
	c, url, _ := onPostgres(t)
	c.putTransaction(txn.Ongoing, 1, 7)
	var seen txn.Transaction
	c.is(c.behind(url, `UPDATE transactions SET has_offsets = TRUE; INSERT INTO transaction_streams VALUES ('id', 8)`, func() (err error) {
		seen, err = c.db.Transactions().Update(c.Context(), "id", func(*txn.Transaction) error { return nil })
		return err
	}), nil)
	equal(c, seen.Parts, txn.Parts{Streams: []catalog.StreamID{7, 8}, Offsets: true})
}

func TestARemovalDoesNotWaitForTheStandbyButTheNextStepDoes(t *testing.T) {
	t.Parallel()
	primary := pgtest.StartServer(t, nil, "synchronous_commit=local", "synchronous_standby_names=*")
	standby := pgtest.StartStandby(t, primary)
	db := openURL(t, primary.URL+"&pool_max_conns=1") // so the next step gets the session that made the removal
	c := contract{t, db.Catalog(), db}
	decided := c.putTransaction(txn.PrepareCommit, 1, 7)
	standby.Stop()
	equal(c, c.removeMarked(decided, 7), true)
	wantWaitForStandby(t, primary.URL, "the next step", func() error {
		return checktest.ErrorOf(db.Transactions().Update(t.Context(), "id", func(*txn.Transaction) error { return nil }))
	})
}
