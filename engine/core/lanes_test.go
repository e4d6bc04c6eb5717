package core_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/engine/storetest"
	"github.com/pico/pico/internal/checktest"
)

// large is a value that does not fit [rowBudget], and is too small to make its sender a bulk sender.
func large(name string) string { return name + filler(100<<10) }

// logKeys lists the keys of all logs that have a suffix.
func (r *rig) logKeys(suffix string) []string {
	return slices.DeleteFunc(r.keys("logs/"), func(key string) bool { return !strings.HasSuffix(key, suffix) })
}

func (r *rig) wantLogKeys(suffix string, count int) []string {
	r.Helper()
	keys := r.logKeys(suffix)
	if len(keys) != count {
		r.Fatalf("the store has %q, want %d keys that end in %s", keys, count, suffix)
	}
	return keys
}

func (r *rig) entryRows(log int64) []catalog.EntryRow {
	return checktest.Must(r.catalog.ReadEntries(r.Context(), log, 0, 1<<30))
}

// prepare gives the batch a sender of its own.
func (r *rig) prepare(id core.StreamID, value string) core.Append {
	return core.Append{Prepared: r.Prepare(r.Context(), id, new(core.Sender), plain(value).Batch)}
}

func (r *rig) delayStaging(delay time.Duration) {
	r.store.SetHook(func(_ context.Context, call storetest.Call, run func() error) error {
		if call.Op == storetest.Put && strings.HasSuffix(call.Key, ".staged") {
			time.Sleep(delay)
		}
		return run()
	})
}

// holdNextInsert keeps one insert from reaching the catalog until release, or for ever if its engine stops first.
func (r *rig) holdNextInsert() (release func()) {
	var held atomic.Bool
	gate := make(chan struct{})
	r.catalog.on("InsertEntry", func(ctx context.Context, run func() error) error {
		if !held.Swap(true) {
			select {
			case <-gate:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		return run()
	})
	return func() { close(gate) }
}

// putAndLoseRow has an append acknowledged by a database that then loses its row, as a failover to a standby can.
func (r *rig) putAndLoseRow(id core.StreamID, a core.Append) {
	r.catalog.on("InsertEntry", func(context.Context, func() error) error { return nil })
	r.put(id, a)
	r.catalog.setHook(nil)
}

func TestARunWithBatchesOfBothLanesIsRecovered(t *testing.T) {
	withRig(t, catalog.LogRows, func(r *rig) {
		id := r.start()
		r.put(id, plain("first"))
		run := []core.Append{r.prepare(id, "a"), r.prepare(id, large("b")), r.prepare(id, large("c")), r.prepare(id, "d")}
		pass(time.Second)
		for _, a := range run {
			a.More = true
			r.Submit(r.Context(), id, a)
		}
		pass(time.Second)
		r.wantLogKeys(".staged", 1)
		if rows := r.entryRows(r.Log()); len(rows) != 2 || len(rows[1].Frame) > 1<<10 {
			r.Fatalf("the catalog has %d rows, of which the last has %d bytes", len(rows), len(rows[len(rows)-1].Frame))
		}
		want := []string{"0:first", "1:a", "2:" + large("b"), "3:" + large("c"), "4:d"}
		r.want(id, want...)
		r.crashAndOpen()
		r.want(id, want...)
		r.wantSound()
	})
}

func TestASlowPutHoldsUpOnlyItsOwnSenders(t *testing.T) {
	withRig(t, catalog.LogRows, func(r *rig) {
		id := r.start()
		r.delayStaging(time.Minute)
		slow := r.prepare(id, large("slow"))
		pass(time.Second)
		r.must(checktest.ErrorOf(outcome(r.submit(id, plain("quick")))))
		r.put(id, slow)
		r.want(id, "0:quick", "1:"+large("slow"))
	})
}

func TestOnlyTheLogThatStagedABatchAcceptsIt(t *testing.T) {
	withRig(t, catalog.LogRows, func(r *rig) {
		r.node.Shared = true
		id := r.start()
		r.must(r.Claim(catalog.AllShards()))
		stale, first := r.prepare(id, large("stale")), r.Log()
		checktest.Must(r.catalog.Fence(r.Context(), first))
		r.submit(id, plain("meets the fence"))
		pass(time.Second)
		if r.Log() == first {
			r.Fatal("there is no new log")
		}
		r.must(r.Claim(catalog.AllShards()))

		r.wantError(r.submit(id, stale).Refused(), core.ErrNotOwner)
		r.put(id, plain(large("fresh")))
		r.node.Shared = false
		r.crashAndOpen()
		r.want(id, "0:"+large("fresh"))
	})
}

func TestAStagedObjectStaysWhilePartOfItWaitsForAdmission(t *testing.T) {
	withRig(t, catalog.LogRows, func(r *rig) {
		id := r.start()
		early, late := r.prepare(id, large("early")), r.prepare(id, large("late"))
		r.put(id, early)
		r.wantLogKeys(".staged", 1)
		pass(10 * time.Minute)
		if r.row(id).End != 1 {
			r.Fatal("the first batch is not checkpointed")
		}
		r.put(id, late)
		r.crashAndOpen()
		r.want(id, "0:"+large("early"), "1:"+large("late"))
	})
}

func TestAStagedObjectStaysUntilItsEntryIsCheckpointed(t *testing.T) {
	withRig(t, catalog.LogRows, func(r *rig) {
		id := r.start()
		r.catalog.fail("Commit")
		r.put(id, plain(large("a")))
		pass(10 * time.Minute)
		r.wantLogKeys(".trail", 1)
		r.crashAndOpen()
		r.want(id, "0:"+large("a"))
	})
}

func TestAStagedObjectThatNoEntryNamesIsDeleted(t *testing.T) {
	withRig(t, catalog.LogRows, func(r *rig) {
		id := r.start()
		r.put(id, sequenced(0, large("a")))
		pass(2 * time.Minute)
		discarded := r.prepare(id, large("discarded"))
		pass(time.Second)
		discarded.Prepared.Discard()
		if !r.put(id, sequenced(0, large("a"))).Duplicate {
			r.Fatal("the repeat was stored")
		}
		r.wantError(checktest.ErrorOf(r.Append(r.Context(), id, sequenced(5, large("refused")))), core.ErrSequence)
		r.wantLogKeys(".staged", 3)
		pass(time.Minute)
		r.wantLogKeys(".staged", 0)
		if held := r.Stats().UncheckpointedBytes; held != 0 {
			r.Fatalf("%d bytes of memory are still held", held)
		}
	})
}

func TestAFailedPutHasWrittenNothing(t *testing.T) {
	withRig(t, catalog.LogRows, func(r *rig) {
		id := r.start()
		r.put(id, sequenced(0, large("a")))
		r.store.SetHook(func(_ context.Context, call storetest.Call, run func() error) error {
			if strings.HasSuffix(call.Key, ".staged") && call.Op == storetest.Put {
				return errors.Join(run(), errInjected) // only the answer is lost
			}
			return run()
		})
		r.wantError(r.submit(id, sequenced(1, large("refused"))).Refused(), core.ErrUnavailable, errInjected.Error())
		if !r.put(id, sequenced(0, large("a"))).Duplicate { // "not written" would be false
			r.Fatal("the repeat was stored")
		}
		pass(2 * time.Second)
		r.put(id, sequenced(1, "b"))
		pass(30 * time.Second)
		r.wantLogKeys(".staged", 1)
		r.crashAndOpen()
		r.want(id, "0:"+large("a"), "1:b")
	})
}

func TestAMissingOrDamagedStagedObjectIsAnErrorAndNotTheEndOfTheLog(t *testing.T) {
	for name, harm := range map[string]func(r *rig, key string, data []byte){
		"missing":   func(r *rig, key string, _ []byte) { r.must(r.store.Delete(r.Context(), []string{key})) },
		"flipped":   func(r *rig, key string, _ []byte) { r.flipBit(key, 5000) },
		"cut short": func(r *rig, key string, data []byte) { r.must(r.store.Put(r.Context(), key, [][]byte{data[:5000]})) },
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, catalog.LogRows, func(r *rig) {
				id := r.start()
				r.put(id, plain("a"))
				r.put(id, plain(large("b")))
				r.crash(nil)
				key := r.wantLogKeys(".staged", 1)[0]
				saved := checktest.Must(r.store.Get(r.Context(), key, 0, -1))
				harm(r, key, saved)
				r.wantError(checktest.ErrorOf(r.tryOpen()), core.ErrDamaged, key)

				r.must(r.store.Put(r.Context(), key, [][]byte{saved}))
				r.open()
				r.want(id, "0:a", "1:"+large("b"))
			})
		})
	}
}

func TestARowIsAcknowledgedOnlyAfterEveryEarlierRow(t *testing.T) {
	for _, crashes := range []bool{false, true} {
		withRig(t, catalog.LogRows, func(r *rig) {
			id, other := r.start(), r.create()
			release := r.holdNextInsert()
			r.submit(id, plain("held"))
			second := r.submit(other, plain("past the hole"))
			if rows := r.entryRows(r.Log()); len(rows) != 1 || rows[0].Number != 2 {
				r.Fatalf("the catalog has %v", rows)
			}
			r.wantUnanswered(second)
			r.want(other)
			if crashes {
				r.crashAndOpen()
				r.want(other)
				return
			}
			release()
			r.must(checktest.ErrorOf(outcome(second)))
		})
	}
}

func TestAFencedLogOfRowsAcknowledgesNothing(t *testing.T) {
	withRig(t, catalog.LogRows, func(r *rig) {
		id := r.start()
		r.put(id, plain("acknowledged"))
		release := r.holdNextInsert()
		late := r.submit(id, plain("arrives after the takeover"))
		r.open()
		release()
		r.wantError(checktest.ErrorOf(late.Wait(r.Context())), core.ErrUnknownOutcome)
		r.want(id, "0:acknowledged")
	})
}

func TestALostRowThatALaterRowVouchesForIsAnError(t *testing.T) {
	withRig(t, catalog.LogRows, func(r *rig) {
		id := r.start()
		r.putAndLoseRow(id, plain("a"))
		r.put(id, plain("b"))
		r.crash(nil)
		r.wantError(checktest.ErrorOf(r.tryOpen()), core.ErrDamaged, "entry 1 of the log is missing")
	})
}

func TestAnIdleLogOfRowsSendsNoRequestsAndKeepsOnlyItsHead(t *testing.T) {
	withRig(t, catalog.LogRows, func(r *rig) {
		r.config.PurgeAfter = 10 * time.Minute
		id, crashed := r.start(), r.Log()
		r.put(id, plain(large("a")))
		pass(10 * time.Second)
		r.crashAndOpen()
		r.put(id, plain("b"))
		r.put(id, plain(large("c")))
		pass(5 * time.Minute)
		_, prefix := r.lastLog()
		rows := len(r.entryRows(crashed)) + len(r.entryRows(r.Log()))
		if keys := r.keys("logs/"); rows > 0 || !slices.Equal(keys, []string{prefix + "head"}) {
			r.Fatalf("%d rows are left, and the keys %q", rows, keys)
		}

		pass(3 * time.Hour) // upkeep and the searches for orphans come to an end
		r.store.SetHook(func(_ context.Context, call storetest.Call, run func() error) error {
			r.Errorf("the store got %+v", call)
			return run()
		})
		r.catalog.setHook(func(_ context.Context, method string, run func() error) error {
			if slices.Contains([]string{"InsertEntry", "PruneEntries", "RaiseFormat", "Commit"}, method) {
				r.Errorf("the catalog got %s", method)
			}
			return run()
		})
		pass(3 * time.Hour)
		r.store.SetHook(nil)
	})
}

func TestALogInTheStoreGivesWayToTwoLanesOnceTheFormatRises(t *testing.T) {
	withRig(t, catalog.LogRows, func(r *rig) {
		r.catalog.on("RaiseFormat", func(context.Context, func() error) error { return nil }) // as if an older node ran
		id := r.start()
		r.put(id, plain(large("a")))
		pass(10 * time.Second)
		if log, _ := r.lastLog(); log.Form != catalog.LogObjects || len(r.logKeys(".staged"))+len(r.logKeys(".trail")) > 0 {
			r.Fatalf("beside an older node the log is of %s, and has %q", log.Form, r.keys("logs/"))
		}
		r.catalog.setHook(nil)
		pass(2 * time.Second)
		r.put(id, plain(large("b")))
		if log, _ := r.lastLog(); log.Form != catalog.LogRows || r.stagedBytes.Load() == 0 {
			r.Fatalf("the log is of %s, and has staged %d bytes", log.Form, r.stagedBytes.Load())
		}
		r.crashAndOpen()
		r.want(id, "0:"+large("a"), "1:"+large("b"))
	})
}

func TestALightSenderDoesNotWaitForMemoryBehindABulkSender(t *testing.T) {
	withRig(t, catalog.LogRows, func(r *rig) {
		r.config.LogCacheBytes = 4 << 20
		light, bulk := r.start(), r.create()
		r.catalog.fail("Commit")
		var firehose sync.WaitGroup
		firehose.Go(func() {
			for range 6 {
				if _, err := r.Append(r.Context(), bulk, plain(filler(1<<20))); err != nil {
					r.Error(err)
				}
			}
		})
		pass(time.Second)
		ctx, cancel := context.WithTimeout(r.Context(), time.Second)
		defer cancel()
		_, err := r.Append(ctx, light, plain("a"))
		if waiting := r.Stats().WaitingWriters; err != nil || waiting != 1 {
			r.Errorf("with %d writers waiting, the light one got %v", waiting, err)
		}
		r.catalog.setHook(nil)
		firehose.Wait()
		pass(5 * time.Minute)
		if held := r.Stats().UncheckpointedBytes; held != 0 {
			r.Fatalf("%d bytes of memory are still held", held)
		}
	})
}

func TestAWritersInlineAppendWaitsForItsStagedOne(t *testing.T) {
	withRig(t, catalog.LogRows, func(r *rig) {
		id := r.start()
		r.delayStaging(2 * time.Second) // longer than a writer waits for its turn
		var senders sync.WaitGroup
		for sequence, value := range []string{large("a"), "b", large("c"), "d"} {
			senders.Go(func() {
				if _, err := r.Append(r.Context(), id, written(int64(sequence), value)); err != nil {
					r.Error(err)
				}
			})
			pass(100 * time.Millisecond)
		}
		senders.Wait()
		if r.inlineBytes.Load() == 0 || r.stagedBytes.Load() == 0 {
			r.Fatal("the appends took one lane")
		}
		r.crashAndOpen()
		if !r.put(id, written(2, large("c"))).Duplicate {
			r.Fatal("the stream has forgotten its writer")
		}
		r.want(id, "0:"+large("a"), "1:b", "2:"+large("c"), "3:d")
	})
}
