package core_test

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/engine/objstore"
	"github.com/pico/pico/engine/repair"
	"github.com/pico/pico/engine/storage"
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
	for name, c := range map[string]struct {
		kept, named storage.Store
		stopped     bool
	}{
		"mistyped":                      {kept: storeNamed("s3://wal"), named: storeNamed("s3://wla")},
		"named though there was none":   {named: storeNamed("s3://wal")},
		"left out, after a cold backup": {kept: storeNamed("s3://wal"), stopped: true},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, catalog.LogObjects, func(r *rig) {
				backUp := r.onFile()
				r.config.LogStore = c.kept
				id := r.start()
				r.put(id, plain("a"))
				if c.stopped {
					r.must(r.Close(r.Context()))
				}
				backup := backUp()
				r.restart()
				r.put(id, plain("b"))
				r.crash(nil)
				r.catalog = openCatalog(r.T, backup)
				r.must(checktest.ErrorOf(repair.Restore(r.Context(), repair.RestoreConfig{
					Store: r.store, LogStore: c.named, Catalog: r.catalog,
					OpenStore: func(context.Context, string) (storage.Store, error) { return c.kept, nil },
				})))
				r.open()
				r.want(id, "0:a", "1:b")
			})
		})
	}
}

func TestARestoreThatIsRefusedForItsFlagsLocksNobodyOut(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		r.config.LogStore = storeNamed("s3://wal")
		r.put(r.start(), plain("a"))
		r.crash(nil)
		if _, err := r.tryRestore(); err == nil {
			r.Fatal("it needed no log store")
		}
		r.open()
		r.crash(nil)
		summary, err := repair.Restore(r.Context(), repair.RestoreConfig{Store: r.store, Catalog: r.catalog, AbandonLogs: true})
		if r.must(err); summary.Losses == 0 {
			r.Fatal("it gave up a log, and did not say so")
		}
	})
}

// An unmounted disk leaves an empty directory, which opens without an error.
func TestARestoreRefusesALogStoreThatLacksItsLog(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		backUp := r.onFile()
		r.config.LogStore = storeNamed("file:///wal")
		id := r.start()
		backup := backUp()
		r.put(id, plain("a"))
		r.crash(nil)
		r.catalog = openCatalog(r.T, backup)
		config := repair.RestoreConfig{Store: r.store, LogStore: storeNamed("file:///wal"), Catalog: r.catalog}
		_, err := repair.Restore(r.Context(), config)
		if _, lost := errors.AsType[*core.LostLogError](err); !lost {
			r.Fatalf("without its log the restore returned %v", err)
		}
		config.LogStore = r.config.LogStore
		r.must(checktest.ErrorOf(repair.Restore(r.Context(), config)))
		r.open()
		r.want(id, "0:a")
	})
}

func TestARestoreOfACopyLosesNothingOfAnEngineThatRunsOnTheOriginal(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		backUp := r.onFile()
		id := r.start()
		config := repair.RestoreConfig{Store: r.store, Catalog: openCatalog(r.T, backUp())}
		time.AfterFunc(time.Second, func() { r.Submit(r.Context(), id, plain("a")) })
		if _, err := repair.Restore(r.Context(), config); err == nil {
			r.Fatal("it did not see the engine write")
		}
		r.must(checktest.ErrorOf(repair.Restore(r.Context(), config))) // an idle one cannot be seen
		r.put(id, plain("b"))
		r.crash(nil)
		r.wantForeign("older backup")
		r.must(checktest.ErrorOf(r.tryRestore()))
		r.open()
		r.want(id, "0:a", "1:b")
	})
}

func TestARestoreKeepsWhatIsBeforeADamagedObject(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		backUp := r.onFile()
		r.config = core.Config{UpkeepInterval: 1000 * time.Hour}
		id, other := r.start(), r.create()
		r.put(id, plain("old and sound"))
		r.put(other, plain("x"))
		r.checkpoint()
		first := r.keys("data/")
		r.put(id, plain("damaged"))
		r.checkpoint()
		key := slices.DeleteFunc(r.keys("data/"), func(key string) bool { return slices.Contains(first, key) })[0]
		pass(time.Minute)
		backup := backUp()
		r.crash(nil)
		data, err := r.store.Get(r.Context(), key, 0, -1)
		r.must(err)
		r.flipBit(key, len(data)-1)
		r.catalog, r.config = openCatalog(r.T, backup), core.Config{}
		losses, err := r.tryRestore()
		r.must(err)
		r.open()
		pass(72 * time.Hour)
		for _, key := range slices.Concat(r.keys("data/"), r.keys(storage.AsidePrefix)) {
			if data, _ := r.store.Get(r.Context(), key, 0, -1); bytes.Contains(data, []byte("old and sound")) {
				return
			}
		}
		r.Fatalf("a sound record was neither kept nor set aside, and has been deleted; the losses were %+v", losses)
	})
}

func TestARestorePrefersALogsRecordsToRemnantsOfTrimmedOnes(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		backUp := r.onFile()
		r.config = core.Config{UpkeepInterval: 1000 * time.Hour}
		id, other := r.start(), r.create()
		r.put(id, plain("trimmed"))
		r.put(other, plain(filler(1000)))
		r.checkpoint()
		backup := backUp()
		r.put(id, plain("trimmed too"))
		r.must(r.Trim(r.Context(), id, 2))
		pass(2 * time.Minute)
		r.put(id, plain("live"))
		r.crash(nil)
		r.catalog = openCatalog(r.T, backup)
		losses, err := r.tryRestore()
		r.must(err)
		if want := []repair.Loss{{Kind: repair.LossDetached, Stream: id, End: 1}, {Kind: repair.LossGone, Stream: id, Start: 1, End: 2}}; !slices.Equal(losses, want) {
			r.Fatalf("the losses are %+v", losses)
		}
		r.open()
		r.want(id, "2:live")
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
