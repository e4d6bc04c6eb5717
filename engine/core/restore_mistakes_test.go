package core_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/engine/objstore"
	"github.com/pico/pico/engine/repair"
	"github.com/pico/pico/engine/storage"
	"github.com/pico/pico/engine/storetest"
	"github.com/pico/pico/internal/checktest"
)

// namedStore is a store in memory at a place of its own.
type namedStore struct {
	storage.Store
	url string
}

func (s namedStore) Info() storage.StoreInfo { return storage.StoreInfo{URL: s.url} }

func storeNamed(url string) storage.Store { return namedStore{objstore.NewMemory(), url} }

func TestARestoreFindsTheLogsWhateverStoreItIsGiven(t *testing.T) {
	for name, c := range map[string]struct{ kept, named storage.Store }{
		"mistyped":                    {kept: storeNamed("s3://wal"), named: storeNamed("s3://wla")},
		"named though there was none": {named: storeNamed("s3://wal")},
		"left out":                    {kept: storeNamed("s3://wal")},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, catalog.LogObjects, func(r *rig) {
				r.config.LogStore = c.kept
				id := r.start()
				r.put(id, plain("a"))
				r.restart()
				r.put(id, plain("b"))
				r.loseEverything()
				r.restore(repair.RestoreConfig{LogStore: c.named, OpenStore: func(context.Context, string) (storage.Store, error) { return c.kept, nil }})
				r.want(id, "0:a", "1:b")
			})
		})
	}
}

// An unmounted disk leaves an empty directory, which opens without an error.
func TestARestoreThatLacksALogFailsAndCanBeRepeated(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		r.config.LogStore = storeNamed("file:///wal")
		id := r.start()
		r.put(id, plain("a"))
		r.loseEverything()
		_, _, err := r.tryRestore(repair.RestoreConfig{LogStore: storeNamed("file:///wal")})
		if _, lost := errors.AsType[*core.LostLogError](err); !lost {
			r.Fatalf("without its log the restore returned %v", err)
		}
		r.restore(repair.RestoreConfig{LogStore: r.config.LogStore})
		r.want(id, "0:a")
	})
}

func TestARestoreRefusesTheCatalogOfAnotherCluster(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		id, other, otherStore := r.start(), r.catalog, r.store
		r.put(id, plain("a"))
		r.loseEverything()
		r.store = storetest.NewFaulty(objstore.NewMemory())
		r.start()
		r.must(r.Close(r.Context()))
		_, _, err := r.tryRestore(repair.RestoreConfig{Catalog: other})
		r.wantError(err, core.ErrForeignCatalog, "check both URLs")
		r.catalog, r.store = other, otherStore
		r.open()
		r.want(id, "0:a")
	})
}

func TestAStoreWithNoJournalNamesTheWayOut(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		_, _, err := r.tryRestore(repair.RestoreConfig{})
		r.wantMention(err, "holds no cluster's data")
		r.start()
		r.loseEverything()
		r.wantForeign("pico restore")
		r.must(r.store.Delete(r.Context(), r.keys("journal/")))
		_, _, err = r.tryRestore(repair.RestoreConfig{})
		r.wantMention(err, "has no snapshot")
	})
}

func TestARestoreIntoTheCurrentCatalogKeepsWhatOnlyThatHad(t *testing.T) {
	withRig(t, catalog.LogRows, func(r *rig) {
		id := r.start()
		r.put(id, plain("a"))
		r.put(id, plain(large("b")))
		r.crash(nil)
		r.restore(repair.RestoreConfig{}, r.lostEnds(int64(id), 2)...)
		r.want(id, "0:a", "1:"+large("b"))
	})
}

func TestARestoreReplacesAnOldBackup(t *testing.T) {
	onBothForms(t, func(r *rig) {
		backUp := r.onFile()
		deleted, backup, added := r.start(), backUp(), r.create()
		r.put(added, plain("a"))
		r.must(r.DeleteStreams(r.Context(), deleted))
		pass(time.Hour)
		r.crash(nil)
		r.catalog = openCatalog(r.T, backup)
		r.wantForeign("older backup")
		r.restore(repair.RestoreConfig{})
		r.want(added, "0:a")
		r.wantError(checktest.ErrorOf(r.Stat(r.Context(), deleted)), core.ErrNotFound)
	})
}

func TestABackupFromBeforeALogHadShardsIsRefusedOrLosesNothing(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		backUp := r.onFile()
		r.node = core.Node{Shared: true, NodeID: 1}
		id, first := r.start(), r.Engine
		r.must(r.Claim(catalog.AllShards()))
		r.node.NodeID = 2
		r.open()
		second := r.Engine
		pass(time.Hour)
		backup := backUp()
		pass(time.Hour)
		r.Engine = first
		r.move(id, second)
		r.put(id, plain("a"))
		abandon(first)
		r.crash(nil)

		r.catalog = openCatalog(r.T, backup)
		for _, r.node.NodeID = range []int32{1, 2} {
			e, err := r.tryOpen()
			if errors.Is(err, core.ErrOldCatalog) {
				return
			}
			r.must(err)
			r.Engine = e
		}
		r.must(r.Claim(catalog.AllShards()))
		r.want(id, "0:a")
	})
}

// That is so with --wal in the same Postgres as the catalog.
func TestABackupThatHasTheLogTooIsRefusedAfterACleanStop(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		backUp, logCopy := r.onFile(), storeNamed("postgres://db")
		r.config.LogStore = storeNamed("postgres://db")
		id := r.start()
		pass(time.Hour)
		backup := backUp()
		for found, err := range r.config.LogStore.List(r.Context(), "") {
			r.must(err)
			data, err := r.config.LogStore.Get(r.Context(), found.Key, 0, -1)
			r.must(err)
			r.must(logCopy.Put(r.Context(), found.Key, [][]byte{data}))
		}
		pass(time.Hour)
		r.put(id, plain("a"))
		r.must(r.Close(r.Context()))
		stored := r.keys("data/")

		r.catalog, r.config.LogStore = openCatalog(r.T, backup), logCopy
		if _, err := r.tryOpen(); !errors.Is(err, core.ErrOldCatalog) {
			pass(72 * time.Hour)
			r.Fatalf("the start gave %v, and of the objects %q there are left %q", err, stored, r.keys("data/"))
		}
	})
}

func TestARestoreThatMeetsADamagedJournalLeavesTheOldCatalogUsable(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		id := r.start()
		r.put(id, plain("a"))
		r.must(r.Close(r.Context()))
		keys := r.journalKeys(".deltas")
		r.flipBit(keys[len(keys)-1], 30)
		_, _, err := r.tryRestore(repair.RestoreConfig{Catalog: newCatalog(r.T)})
		r.wantError(err, core.ErrDamaged)
		r.open()
		r.want(id, "0:a")
	})
}

func TestARestoreNoticesAHoleInALog(t *testing.T) {
	for _, later := range []int{1, 30} {
		withRig(t, catalog.LogObjects, func(r *rig) {
			id := r.start()
			for range 2 + later {
				r.put(id, plain("a"))
			}
			_, prefix := r.lastLog()
			r.loseEverything()
			r.must(r.store.Delete(r.Context(), r.keys(prefix)[1:2]))
			if later > 1 {
				_, _, err := r.tryRestore(repair.RestoreConfig{})
				r.wantError(err, core.ErrDamaged, "lacks entry 2")
			}
			r.restore(repair.RestoreConfig{AbandonLogs: later > 1},
				repair.Loss{Kind: repair.LossLog}, repair.Loss{Kind: repair.LossGone, Stream: id, Start: 1, End: skip + 1})
		})
	}
}

func TestARestoreDoesNotTrustALogInPostgresToBeCurrent(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		r.config.LogStore = storeNamed("postgres://db")
		id := r.start()
		r.put(id, plain("a"))
		r.loseEverything()
		r.restore(repair.RestoreConfig{LogStore: r.config.LogStore},
			repair.Loss{Kind: repair.LossLog, Location: "postgres://db"}, repair.Loss{Kind: repair.LossGone, Stream: id, Start: 1, End: skip + 1})
	})
}

func TestARestoreReportsNoLossInAClosedStream(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		r.config.LogStore = storeNamed("postgres://db")
		id := r.start()
		r.put(id, plain("a"))
		r.put(id, core.Append{Close: true})
		r.loseEverything()
		r.restore(repair.RestoreConfig{LogStore: r.config.LogStore}, repair.Loss{Kind: repair.LossLog, Location: "postgres://db"})
	})
}

// onCopy returns a rig with a copy of the store, and an empty catalog.
func (r *rig) onCopy() *rig {
	copied := &rig{T: r.T, store: storetest.NewFaulty(objstore.NewMemory()), catalog: newCatalog(r.T)}
	for _, key := range r.keys("") {
		r.must(copied.store.Put(r.Context(), key, [][]byte{checktest.Must(r.store.Get(r.Context(), key, 0, -1))}))
	}
	return copied
}

func TestARehearsalOnACopyLeavesTheOriginalsLogAlone(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		r.config.LogStore = storeNamed("s3://wal")
		id := r.start()
		r.put(id, plain("a"))
		rehearsal := r.onCopy()
		rehearsal.config.OpenStore = func(context.Context, string) (storage.Store, error) { return r.config.LogStore, nil }
		rehearsal.restore(repair.RestoreConfig{OpenStore: rehearsal.config.OpenStore})
		pass(time.Hour)
		r.put(id, plain("b"))
		r.crashAndOpen()
		r.want(id, "0:a", "1:b")
	})
}

func TestAnOldCopyOfTheStoreDoesNotReplaceANewerCatalog(t *testing.T) {
	for _, wasRestored := range []bool{false, true} {
		withRig(t, catalog.LogObjects, func(r *rig) {
			id := r.start()
			r.must(r.Close(r.Context()))
			stale := r.onCopy()
			if wasRestored {
				r.restore(repair.RestoreConfig{})
			} else {
				r.open()
			}
			r.put(id, plain("a"))
			r.must(r.Close(r.Context()))
			_, _, err := stale.tryRestore(repair.RestoreConfig{Catalog: r.catalog})
			r.wantError(err, core.ErrForeignCatalog, "old copy")
		})
	}
}

func TestADryRunThatEnginesOvertakeFindsNoDamage(t *testing.T) {
	withRig(t, catalog.LogRows, func(r *rig) {
		id := r.start()
		r.put(id, plain("a"))
		pass(10 * time.Second)
		_, _, err := r.tryRestore(repair.RestoreConfig{DryRun: true, Catalog: newCatalog(r.T), Progress: func(step repair.RestoreStep, done, _ int64) {
			for second := 0; step == repair.StepLogs && done == 0 && second < 90; second++ {
				r.put(id, plain("b"))
				pass(time.Second)
			}
		}})
		r.must(err)
	})
}

func TestGivingUpALogKeepsItsCopyUntilTheJournalHasTheRecords(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		r.config.LogStore = storeNamed("s3://wal")
		id := r.start()
		r.put(id, plain("a"))
		pass(copyTime)
		r.config.AbandonLog, r.config.LogStore = r.Log(), storeNamed("s3://wal")
		r.crash(nil)
		mend := r.failPuts("journal/")
		r.wantError(checktest.ErrorOf(r.tryOpen()), errInjected)
		mend()
		r.catalog = newCatalog(r.T)
		_, _, err := r.tryRestore(repair.RestoreConfig{LogStore: r.config.LogStore, AbandonLogs: true})
		r.must(err)
		r.open()
		r.want(id, "0:a")
	})
}
