package core_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pico/pico/engine"
	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/engine/repair"
	"github.com/pico/pico/engine/storage"
	"github.com/pico/pico/engine/storetest"
	"github.com/pico/pico/internal/batch"
	"github.com/pico/pico/internal/checktest"
	"github.com/pico/pico/internal/propertytest"
)

// onFile gives the rig a catalog that can be backed up.
func (r *rig) onFile() (backUp func() string) {
	folder := r.TempDir()
	r.catalog = openCatalog(r.T, "sqlite:"+filepath.Join(folder, "meta.db"))
	return func() string { return r.backUp(folder) }
}

func (r *rig) tryRestore() (losses []repair.Loss, _ error) {
	_, err := repair.Restore(r.Context(), repair.RestoreConfig{Store: r.store, Catalog: r.catalog, Lost: func(l repair.Loss) { losses = append(losses, l) }})
	return losses, err
}

// restoreFrom loses the catalog under a running engine.
func (r *rig) restoreFrom(backup string, want ...engine.Loss) {
	r.Helper()
	r.crash(nil)
	r.catalog = openCatalog(r.T, backup)
	losses, err := r.tryRestore()
	if r.must(err); !slices.Equal(losses, want) {
		r.Fatalf("the losses are %+v, not %+v", losses, want)
	}
	r.open()
	r.wantSound()
}

func (r *rig) setAside() (values []string) {
	for _, key := range r.keys(storage.AsidePrefix) {
		file, err := r.store.Get(r.Context(), key, 0, -1)
		r.must(err)
		for run, err := range repair.Describe(file) {
			r.must(err)
			for record := range (core.Page{Batches: run.Batches}).Records(0) {
				values = append(values, string(record.Value))
			}
		}
	}
	return values
}

func TestARestoreTakesBackKnownStreamsAndSetsTheRestAside(t *testing.T) {
	onBothForms(t, func(r *rig) {
		backUp := r.onFile()
		known, deleted := r.start(), r.create()
		r.put(deleted, plain("deleted since"))
		r.put(known, sequenced(0, "a"))
		r.restart()
		backup, unknown := backUp(), r.create()
		r.must(r.DeleteStreams(r.Context(), deleted))
		r.put(known, sequenced(1, "b"))
		r.put(unknown, plain("stored"))
		pass(10 * time.Minute)
		r.put(known, sequenced(2, "c"))
		r.put(unknown, plain("logged"))
		lease, _ := r.Lease(catalog.ShardOf(known))

		r.restoreFrom(backup, repair.Loss{Kind: repair.LossGone, Stream: deleted, End: 1}, repair.Loss{Kind: repair.LossUnknown, Stream: unknown, End: 2})
		if !r.put(known, sequenced(1, "b")).Duplicate || !r.put(known, sequenced(2, "c")).Duplicate {
			r.Fatal("the stream has forgotten its producer")
		}
		if now, _ := r.Lease(catalog.ShardOf(known)); now.Epoch <= lease.Epoch || r.create() <= unknown {
			r.Fatal("an epoch or a stream's number was given again")
		}
		r.put(known, sequenced(3, "d"))
		pass(72 * time.Hour)
		r.restart()
		r.want(known, "0:a", "1:b", "2:c", "1000000000003:d")
		if aside := r.setAside(); !slices.Contains(aside, "stored") || !slices.Contains(aside, "logged") {
			r.Fatalf("what is set aside is %q", aside)
		}
	})
}

func TestARestoreKeepsTransactionsOutcomesAndAbortsOpenOnes(t *testing.T) {
	onBothForms(t, func(r *rig) {
		backUp := r.onFile()
		id := r.start()
		p := r.transactor(id, 1).write("a=lost").end(false).write("a=kept")
		r.checkpoint()
		backup := backUp()
		p.end(true).write("b=lost").end(false)
		pass(5 * time.Minute)
		p.write("c=kept").end(true).write("d=open")
		r.restoreFrom(backup, repair.Loss{Kind: repair.LossAborted, Stream: id, Start: 8, End: 9})
		r.put(id, keyed(0, "e=after"))
		r.wantCommitted(id, "2:a=kept", "6:c=kept", "1000000000010:e=after")
	})
}

func TestARestoreLeavesOutWhatAFencedLogStored(t *testing.T) {
	for _, wait := range []time.Duration{0, 2 * time.Minute} {
		withRig(t, catalog.LogObjects, func(r *rig) {
			backUp := r.onFile()
			r.config.DeleteGrace = time.Hour
			id, backup, zombie := r.start(), backUp(), r.Engine
			r.put(id, plain("a"))
			r.open()
			r.catalog.fail("Confirm")
			for _, value := range []string{"never", "acknowledged"} {
				zombie.Submit(r.Context(), id, plain(value))
				pass(0)
			}
			abandon(zombie)
			r.catalog.setHook(nil)
			r.put(id, plain("b"))
			pass(wait)
			r.restoreFrom(backup)
			r.want(id, "0:a", "1:b")
		})
	}
}

func TestARestoreThatIsCutShortLetsNoEngineStartAndCanBeRepeated(t *testing.T) {
	for calls, finished := 0, false; !finished; calls++ {
		withRig(t, catalog.LogObjects, func(r *rig) {
			backUp := r.onFile()
			id, backup := r.start(), backUp()
			unknown := r.create()
			r.put(unknown, plain("other"))
			r.put(id, plain("a"))
			pass(5 * time.Minute)
			r.put(id, plain("b"))
			r.crash(nil)
			r.catalog = openCatalog(r.T, backup)
			left := calls
			r.store.SetHook(func(_ context.Context, call storetest.Call, run func() error) error {
				if call.Op == storetest.Put || call.Op == storetest.Delete {
					if left--; left < 0 {
						return errInjected
					}
				}
				return run()
			})
			_, err := r.tryRestore()
			r.store.SetHook(nil)
			if finished = err == nil; !finished {
				r.wantForeign("older backup")
				r.must(checktest.ErrorOf(r.tryRestore()))
			}
			r.open()
			r.want(id, "0:a", "1:b")
			if !slices.Contains(r.setAside(), "other") {
				r.Fatal("the unknown stream's record is gone")
			}
		})
	}
}

// The garbage that a long grace leaves overlaps the live objects in every way that upkeep can.
func TestARestoreFindsItsWayThroughUpkeepsGarbage(t *testing.T) {
	for seed := range propertytest.Seeds(4) {
		withRig(t, catalog.LogObjects, func(r *rig) {
			random, backUp := rand.New(rand.NewPCG(seed, 0)), r.onFile()
			r.config = core.Config{DeleteGrace: time.Duration(1+seed*seed) * time.Minute}
			ids := []core.StreamID{r.start(), r.createWith(core.Policy{RetentionMs: new(int64(1 << 50))}), r.create()}
			var backup string
			for step := range 80 {
				if step == 10 {
					backup = backUp()
				}
				r.put(ids[random.IntN(len(ids))], plain(fmt.Sprint(step, strings.Repeat("x", random.IntN(2)*random.IntN(300<<10)))))
				pass(time.Duration(random.IntN(70)) * time.Second)
			}
			var want [][]string
			for _, id := range ids {
				want = append(want, r.contents(id))
			}
			r.restoreFrom(backup)
			pass(time.Hour)
			for i, id := range ids {
				r.want(id, want[i]...)
			}
			r.wantSound()
		})
	}
}

func mirrored(offset int64, epoch int32, value string) core.Append {
	b := batch.Batch(plain(value).Batch)
	b.SetBaseOffset(offset)
	b.SetLeaderEpoch(epoch)
	return core.Append{Batch: b, KeepOffsets: true}
}

func TestARestoreJoinsWhatAFencedLogAndItsSuccessorBothMirrored(t *testing.T) {
	for round := range 16 { // the logs' names are random, and so is the order in which they are read
		withRig(t, catalog.LogObjects, func(r *rig) {
			backUp := r.onFile()
			r.config.DeleteGrace = time.Hour
			id, backup, zombie := r.start(), backUp(), r.Engine
			copyRun := func(e *core.Engine, from, until int64) {
				for offset := from; offset < until; offset++ {
					a := mirrored(offset, int32(7+round%2*int(offset/3)), fmt.Sprint("r", offset))
					a.More = offset < until-1
					e.Submit(r.Context(), id, a)
				}
				pass(time.Second)
			}
			copyRun(zombie, 0, 1)
			r.open()
			r.catalog.fail("Confirm")
			copyRun(zombie, 1, 4)
			abandon(zombie)
			r.catalog.setHook(nil)
			copyRun(r.Engine, 1, 3)
			copyRun(r.Engine, 3, 5)
			r.restoreFrom(backup)
			r.want(id, "0:r0", "1:r1", "2:r2", "3:r3", "4:r4")
		})
	}
}

func TestARestoreFollowsMirroredBatchesThroughTwoLogsAndAGap(t *testing.T) {
	for range 8 { // the logs' names are random, and so is the order in which they are read
		withRig(t, catalog.LogObjects, func(r *rig) {
			backUp := r.onFile()
			r.config.DeleteGrace = time.Hour
			id, backup := r.start(), backUp()
			r.put(id, mirrored(0, 7, "a"))
			r.crashAndOpen()
			r.must(r.store.Delete(r.Context(), r.keys("data/")))
			r.put(id, mirrored(1, 7, "b"))
			r.put(id, core.Append{Batch: batch.Gap(5), KeepOffsets: true})
			r.put(id, mirrored(5, 7, "c"))
			r.restoreFrom(backup)
			r.want(id, "0:a", "1:b", "5:c")
		})
	}
}

func TestEpochsGoOnRisingWhenOneBackupIsRestoredTwice(t *testing.T) {
	onBothForms(t, func(r *rig) {
		backUp := r.onFile()
		id, last := r.start(), int32(0)
		for _, backup := range []string{backUp(), backUp()} {
			r.restoreFrom(backup)
			lease, err := r.Lease(catalog.ShardOf(id))
			if r.must(err); lease.Epoch <= last {
				r.Fatalf("the epoch is %d, after %d", lease.Epoch, last)
			}
			last = lease.Epoch
			r.put(id, plain("a"))
		}
	})
}
