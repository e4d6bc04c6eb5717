package core_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/engine/objstore"
	"github.com/pico/pico/engine/repair"
	"github.com/pico/pico/engine/storage"
	"github.com/pico/pico/engine/storetest"
	"github.com/pico/pico/engine/vfstest"
	"github.com/pico/pico/internal/checktest"
)

// copyTime is the longest that the store may trail the log.
const copyTime = 5 * time.Second

// wantCopied takes the values of the inline records in the trailing copies.
func (r *rig) wantCopied(want ...string) {
	r.Helper()
	var got []string
	for _, key := range r.logKeys(".trail") {
		for run, err := range repair.Describe(checktest.Must(r.store.Get(r.Context(), key, 0, -1))) {
			r.must(err)
			for record, err := range (core.Page{Batches: run.Batches}).Records(0) {
				r.must(err)
				got = append(got, string(record.Value))
			}
		}
	}
	if !slices.Equal(got, want) {
		r.Fatalf("the copies have %q, want %q", got, want)
	}
}

// logOnNewDisk puts the next engine's log on an empty disk, at the same path as any earlier one.
func (r *rig) logOnNewDisk() storage.Store {
	r.config.LogStore = objstore.NewDir(vfstest.NewDisk(), "file:///wal")
	return r.config.LogStore
}

func TestOnePutCopiesTheEntriesOfFiveSeconds(t *testing.T) {
	withRig(t, catalog.LogRows, func(r *rig) {
		id := r.start()
		before := r.store.Count(storetest.Put, "")
		for _, value := range []string{"a", "b", "c", "d"} {
			r.put(id, plain(value))
			pass(time.Second)
		}
		if lag := r.Stats().StoreLag; lag != 4*time.Second {
			r.Fatalf("the lag is %v", lag)
		}
		pass(time.Second)
		r.wantCopied("a", "b", "c", "d")
		if puts, lag := r.store.Count(storetest.Put, "")-before, r.Stats().StoreLag; puts != 1 || lag != 0 {
			r.Fatalf("after %d PUTs the lag is %v", puts, lag)
		}
	})
}

func TestALargeCopyIsStartedSooner(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		r.logOnNewDisk()
		r.put(r.start(), plain(filler(50<<20)))
		pass(copyTime - 1400*time.Millisecond)
		r.wantLogKeys(".trail", 1)
	})
}

func TestOnlyConfirmedEntriesAreCopied(t *testing.T) {
	withRig(t, catalog.LogRows, func(r *rig) {
		id := r.start()
		r.put(id, plain("confirmed"))
		r.holdNextInsert()
		r.submit(id, plain("never inserted"))
		r.submit(id, plain("inserted past the hole"))
		pass(2 * copyTime)
		abandon(r.Engine)
		r.wantCopied("confirmed")
		r.open()
		r.want(id, "0:confirmed")
	})
}

func TestTheLogIsCopiedAtOnceWhenItsPlaceMayBeLost(t *testing.T) {
	for name, event := range map[string]func(r *rig, id core.StreamID){
		"an insert fails": func(r *rig, id core.StreamID) {
			r.failLog()
			r.submit(id, plain("refused by the database"))
		},
		"the cluster asks": func(r *rig, _ core.StreamID) { r.CopyLog() },
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, catalog.LogRows, func(r *rig) {
				id := r.start()
				r.put(id, plain("a"))
				r.wantCopied()
				event(r, id)
				pass(0)
				r.wantCopied("a")
			})
		})
	}
}

func TestAnEngineThatCannotCheckpointCopiesItsLogBeforeItExits(t *testing.T) {
	withRig(t, catalog.LogRows, func(r *rig) {
		r.put(r.start(), plain("a"))
		r.catalog.setHook(func(context.Context, string, func() error) error { return errInjected })
		ctx, cancel := context.WithTimeout(r.Context(), time.Second)
		defer cancel()
		r.wantError(r.Close(ctx), context.DeadlineExceeded)
		r.wantCopied("a")
	})
}

func TestAcknowledgementsStopAfterThirtySecondsWithoutTheStore(t *testing.T) {
	withRig(t, catalog.LogRows, func(r *rig) {
		id := r.start()
		mend := r.failPuts("")
		for range 29 {
			r.must(checktest.ErrorOf(outcome(r.submit(id, plain("rides it out")))))
			pass(time.Second)
		}
		r.must(r.Serving())
		release := r.holdNextInsert()
		admitted := r.submit(id, plain("admitted in time, and inserted too late"))
		pass(time.Second)
		release()
		r.wantUnanswered(admitted)
		r.wantError(r.submit(id, plain("refused")).Refused(), core.ErrUnavailable, "could not be copied")
		r.wantError(r.Serving(), core.ErrUnavailable)

		mend()
		pass(2 * time.Second)
		r.must(checktest.ErrorOf(outcome(admitted)))
		if offset := r.put(id, plain("next")).Offset; offset != 30 {
			r.Fatalf("the next offset is %d", offset)
		}
	})
}

func TestACopyThatIsAheadOfTheDatabaseStopsTheRecovery(t *testing.T) {
	withRig(t, catalog.LogRows, func(r *rig) {
		id := r.start()
		r.put(id, plain("a"))
		r.putAndLoseRow(id, plain("b"))
		pass(copyTime)
		r.crash(nil)
		for range 2 {
			r.wantError(checktest.ErrorOf(r.tryOpen()), core.ErrOldCatalog, "a standby that was behind")
		}
		r.restore(repair.RestoreConfig{}, r.lostEnds(int64(id), 2)...)
		r.want(id, "0:a", "1:b")
	})
}

func TestACopyThatLandsAfterTheRecoveryOfALossyDatabaseIsKept(t *testing.T) {
	withRig(t, catalog.LogRows, func(r *rig) {
		id := r.start()
		r.putAndLoseRow(id, plain("a"))
		pass(copyTime)
		r.crash(nil)
		late := r.wantLogKeys(".trail", 1)
		frames := checktest.Must(r.store.Get(r.Context(), late[0], 0, -1))
		r.must(r.store.Delete(r.Context(), late))
		r.open()
		r.must(r.store.Put(r.Context(), late[0], [][]byte{frames}))
		pass(time.Hour)
		r.wantCopied("a")

		r.must(r.store.Delete(r.Context(), late))
		r.restart()
		pass(time.Hour)
		r.wantLogKeys("head", 1)
	})
}

func TestTheLastCopyNamesEntriesThatACheckpointHasTaken(t *testing.T) {
	withRig(t, catalog.LogRows, func(r *rig) {
		r.put(r.start(), plain("a"))
		r.must(r.Checkpoint(r.Context()))
		abandon(r.Engine)
		r.wantLogKeys("00000000000000000002-00000000000000000001-1-last.trail", 1)
	})
}

func TestACopyThatIsAheadOfADirectoryStopsTheRecovery(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		directory, id := r.logOnNewDisk(), r.start()
		r.catalog.fail("Confirm") // so that only the copy knows how far the log went
		r.put(id, plain("a"))
		pass(copyTime)
		r.crash(nil)
		_, prefix := r.lastLog()
		segment := prefix + "00000000000000000001.seg"
		r.must(directory.Delete(r.Context(), []string{segment}))
		r.must(directory.Put(r.Context(), segment, nil))
		r.wantError(checktest.ErrorOf(r.tryOpen()), core.ErrDamaged, "its copy in")
	})
}

func TestARestoreJoinsTheCopiesAndTheStagedObjects(t *testing.T) {
	withRig(t, catalog.LogRows, func(r *rig) {
		id, other := r.start(), r.create()
		r.put(id, sequenced(0, large("checkpointed")))
		pass(5 * time.Minute)
		r.wantLogKeys(".staged", 0)
		r.put(id, sequenced(1, "in a copy"))
		r.put(other, plain(large("staged, and named by a copy")))
		pass(copyTime)
		want, wantOther := r.contents(id), r.contents(other)
		r.put(id, sequenced(2, "lost with both the database and the node"))

		r.loseEverything()
		r.restore(repair.RestoreConfig{}, r.lostEnds(int64(id), 2, int64(other), 1)...)
		r.want(id, want...)
		r.want(other, wantOther...)
		if !r.put(id, sequenced(1, "in a copy")).Duplicate || r.put(other, plain("next")).Offset != skip+1 {
			r.Fatal("the producer is forgotten, or offsets are given out again")
		}
		pass(time.Minute)
		r.wantLogKeys(".staged", 0)
	})
}

func TestARestoreGivesUpALostStagedObjectOnlyIfToldTo(t *testing.T) {
	withRig(t, catalog.LogRows, func(r *rig) {
		id := r.start()
		r.put(id, plain("a"))
		r.put(id, plain(large("b")))
		pass(copyTime)
		r.must(r.store.Delete(r.Context(), r.wantLogKeys(".staged", 1)))
		r.loseEverything()
		_, _, err := r.tryRestore(repair.RestoreConfig{})
		r.wantError(err, core.ErrDamaged, ".staged")
		r.restore(repair.RestoreConfig{AbandonLogs: true}, r.lostEnds(int64(id), 1)...)
		r.want(id, "0:a")
	})
}

// loseDirectory leaves a stream whose records "a" and "b" are in the store, and whose record "c" was only on a lost disk.
func (r *rig) loseDirectory(id core.StreamID) {
	r.put(id, plain("a"))
	r.checkpoint()
	r.put(id, plain("b"))
	pass(copyTime)
	r.put(id, plain("c"))
	r.crash(nil)
	r.logOnNewDisk()
}

func TestAbandoningALostDirectoryRecoversWhatItsCopyHas(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		r.logOnNewDisk()
		id, log := r.start(), r.Log()
		r.loseDirectory(id)
		r.wantError(checktest.ErrorOf(r.tryOpen()), core.ErrDamaged)
		r.config.AbandonLog = log
		r.open()
		r.put(id, plain("next"))
		r.want(id, "0:a", "1:b", "1000000000002:next")
		pass(5 * time.Minute)
		r.wantLogKeys(".trail", 0)
	})
}

func TestARestoreWithALostDirectoryRecoversWhatItsCopyHas(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		r.logOnNewDisk()
		id := r.start()
		r.loseDirectory(id)
		r.catalog = newCatalog(r.T)
		if _, _, err := r.tryRestore(repair.RestoreConfig{LogStore: r.config.LogStore}); err == nil {
			r.Fatal("the restore gave up a log without being told to")
		}
		r.restore(repair.RestoreConfig{LogStore: r.config.LogStore, AbandonLogs: true},
			repair.Loss{Kind: repair.LossLog, Location: "file:///wal"}, repair.Loss{Kind: repair.LossGone, Stream: id, Start: 2, End: skip + 2})
		r.put(id, plain("next"))
		r.want(id, "0:a", "1:b", "1000000000002:next")
	})
}

func TestAbandoningALogWithALostRowRecoversWhatItsCopyHas(t *testing.T) {
	withRig(t, catalog.LogRows, func(r *rig) {
		id := r.start()
		r.put(id, plain("a"))
		r.putAndLoseRow(id, plain(large("b")))
		r.put(id, plain("c"))
		pass(copyTime)
		r.config.AbandonLog = r.Log()
		r.crashAndOpen()
		r.put(id, plain("next"))
		r.want(id, "0:a", "1:"+large("b"), "2:c", "1000000000003:next")
	})
}
