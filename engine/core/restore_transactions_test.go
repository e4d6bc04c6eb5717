package core_test

import (
	"slices"
	"testing"
	"time"

	"github.com/pico/pico/broker/group"
	"github.com/pico/pico/broker/txn"
	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/engine/repair"
	"github.com/pico/pico/internal/checktest"
	"github.com/pico/pico/meta/sqldb"
)

// groupOffset reads the offset of the group "g", after setting it if one is given.
func (r *rig) groupOffset(id core.StreamID, set ...int64) (offset int64) {
	r.Helper()
	r.must(r.catalog.RestoreOffset(r.Context(), "g", id, func(o catalog.GroupOffset) catalog.GroupOffset {
		for _, o.Offset = range set {
			o.Time = time.Now().UnixMilli()
		}
		offset = o.Offset
		return o
	}))
	return offset
}

// commitAs writes a commit marker that carries a decision, in which the group "g" goes from one offset of its input to another.
func (p *transactor) commitAs(streams []core.StreamID, input core.StreamID, from, to int64) {
	p.Helper()
	offset := catalog.GroupOffset{Offset: to, Time: time.Now().UnixMilli()}
	decision := catalog.Decision{
		TransactionalID: []byte("copier"), TransactionID: catalog.TransactionID{ProducerID: p.id, Number: p.number}, Streams: streams,
		Offsets: []catalog.DecidedOffset{{Group: "g", Stream: input, GroupOffset: offset, Previous: from}},
	}
	end := core.Ending{ProducerID: p.id, Number: p.number, Commit: true, Decision: decision.Encode()}
	p.must(checktest.ErrorOf(p.EndTransaction(p.Context(), p.stream, end).Wait(p.Context())))
	p.number++
}

func TestARestoreKeepsTransactionsOutcomesAndAbortsOpenOnes(t *testing.T) {
	onBothForms(t, func(r *rig) {
		id := r.start()
		p := r.transactor(id, 1).write("a=lost").end(false).write("a=kept")
		r.checkpoint()
		p.end(true).write("b=lost").end(false)
		pass(5 * time.Minute)
		p.write("c=kept").end(true).write("d=open")
		r.loseEverything()
		r.restore(repair.RestoreConfig{}, repair.Loss{Kind: repair.LossAborted, Stream: id, Start: 8, End: 9})
		r.put(id, keyed(0, "e=after"))
		r.wantCommitted(id, "2:a=kept", "6:c=kept", "10:e=after")
	})
}

func TestARestoreCompletesATransactionThatHasACommitMarkerAnywhere(t *testing.T) {
	onBothForms(t, func(r *rig) {
		first, second, input := r.start(), r.create(), r.create()
		r.put(input, plain("x", "y", "z"))
		r.groupOffset(input, 1)
		pass(time.Minute)
		marked, unmarked := r.transactor(first, 1), r.transactor(second, 1)
		marked.number, unmarked.number = 7, 7
		unmarked.write("b=2")
		marked.write("a=1").commitAs([]core.StreamID{first, second}, input, 1, 3)
		r.loseEverything()
		r.restore(repair.RestoreConfig{})
		r.wantCommitted(first, "0:a=1")
		r.wantCommitted(second, "0:b=2")
		checktest.Equal(r.T, "the group's offset", r.groupOffset(input), 3)
	})
}

// withTwoLogs gives a stream and an input to a node whose log survives, and another stream to the rig's engine.
func withTwoLogs(t *testing.T, test func(r *rig, survivor *rig, safe, exposed, input core.StreamID)) {
	withRig(t, catalog.LogRows, func(r *rig) {
		r.node.Shared, r.node.NodeID = true, 1
		safe, input, exposed := r.start(), r.create(), r.create()
		r.must(r.Claim([]int{catalog.ShardOf(safe), catalog.ShardOf(input)}))
		r.put(input, plain("x", "y", "z"))
		r.groupOffset(input, 1)
		survivor := &rig{T: r.T, Engine: r.Engine}
		r.node.NodeID = 2
		r.open()
		r.must(r.Claim([]int{catalog.ShardOf(exposed)}))
		r.node.Shared = false
		test(r, survivor, safe, exposed, input)
	})
}

func TestARestoreHoldsBackTheOffsetsOfATransactionThatMayLackRecords(t *testing.T) {
	withTwoLogs(t, func(r, survivor *rig, safe, exposed, input core.StreamID) {
		cut := r.transactor(exposed, 1).write("b=copied")
		pass(time.Minute)
		cut.write("c=lost")
		survivor.transactor(safe, 1).write("a=1").commitAs([]core.StreamID{safe, exposed}, input, 1, 3)
		abandon(survivor.Engine)
		r.loseEverything()
		r.restore(repair.RestoreConfig{}, repair.Loss{Kind: repair.LossLog, Node: 2},
			repair.Loss{Kind: repair.LossPartial, Stream: exposed, TransactionalID: "copier"},
			repair.Loss{Kind: repair.LossGone, Stream: exposed, Start: 1, End: skip + 1})
		r.wantCommitted(exposed, "0:b=copied")
		checktest.Equal(r.T, "the group's offset", r.groupOffset(input), 1)
	})
}

func TestARestoreDoesNotCommitAnAbortedTransactionForItsSuccessorsDecision(t *testing.T) {
	withTwoLogs(t, func(r, survivor *rig, safe, exposed, input core.StreamID) {
		cut := r.transactor(exposed, 1).write("b=aborted")
		pass(time.Minute)
		cut.end(false).write("c=lost")
		next := survivor.transactor(safe, 1)
		next.number = 2
		next.write("a=1").commitAs([]core.StreamID{safe, exposed}, input, 1, 3)
		abandon(survivor.Engine)
		r.loseEverything()
		_, _, err := r.tryRestore(repair.RestoreConfig{})
		r.must(err)
		r.open()
		r.wantCommitted(exposed)
	})
}

func TestARestoredGroupIsNeverPastTheEndOfItsStream(t *testing.T) {
	onEveryForm(t, rowBudget, func(r *rig) {
		id := r.start()
		r.put(id, plain("a"))
		r.groupOffset(id, 5)
		pass(time.Minute)
		losses := r.lostEnds(int64(id), 1)
		r.loseEverything()
		r.restore(repair.RestoreConfig{}, losses...)
		checktest.Equal(r.T, "the group's offset", r.groupOffset(id), r.put(id, plain("next")).Offset)
	})
}

func TestARestoreDoesNotRepeatACommitThatTheCatalogHasForgotten(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		ctx := r.Context()
		db := checktest.Must(sqldb.Open(ctx, "sqlite::memory:"))
		r.Cleanup(func() { _ = db.Close() })
		r.catalog = &hookedCatalog{Catalog: db.Catalog()}
		input, transactions := r.start(), db.Transactions()
		r.put(input, plain(slices.Repeat([]string{"x"}, 100)...))
		lease := checktest.Must(r.Lease(0))
		for number := int64(1); number <= 100; number++ {
			checktest.Must(transactions.Update(ctx, "t", func(t *txn.Transaction) error {
				t.Producer.ID, t.Marking.ID, t.State, t.Number, t.Offsets = 5, 5, txn.Ongoing, number, true
				return nil
			}))
			staged := group.Staged{GroupID: "g", Time: time.Now(), Offsets: []group.Offset{{Stream: input, Offset: number}}}
			staged.ID, staged.ProducerID, staged.Number = "t", 5, number
			r.must(db.Groups().Stage(ctx, lease, staged))
			checktest.Must(transactions.Update(ctx, "t", func(t *txn.Transaction) error {
				t.State, t.Offsets = txn.CompleteCommit, false
				return nil
			}))
			pass(100 * time.Millisecond)
		}
		for range 5 {
			r.create()
			pass(time.Minute)
			r.must(transactions.ForgetCommits(ctx))
		}
		checktest.Equal(r.T, "the offset after the commits", r.groupOffset(input), 100)
		r.groupOffset(input, catalog.NoOffset)
		pass(time.Minute)
		r.loseEverything()
		r.restore(repair.RestoreConfig{})
		checktest.Equal(r.T, "the offset that was deleted", r.groupOffset(input), catalog.NoOffset)
	})
}
