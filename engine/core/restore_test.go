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

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/engine/repair"
	"github.com/pico/pico/engine/storetest"
	"github.com/pico/pico/internal/batch"
	"github.com/pico/pico/internal/checktest"
	"github.com/pico/pico/internal/propertytest"
)

const skip = batch.SkippedOffsets

// onFile gives the rig a catalog that can be backed up.
func (r *rig) onFile() (backUp func() string) {
	folder := r.TempDir()
	r.catalog = openCatalog(r.T, "sqlite:"+filepath.Join(folder, "meta.db"))
	return func() string { return r.backUp(folder) }
}

// tryRestore restores into the rig's catalog, unless the config has one.
func (r *rig) tryRestore(c repair.RestoreConfig) (summary repair.RestoreSummary, losses []repair.Loss, err error) {
	c.Store, c.Lost = r.store, func(l repair.Loss) {
		l.After = time.Time{}
		losses = append(losses, l)
	}
	if c.Catalog == nil {
		c.Catalog = r.catalog
	}
	summary, err = repair.Restore(r.Context(), c)
	return summary, losses, err
}

// restore restores into the rig's catalog, and opens an engine on the result.
func (r *rig) restore(c repair.RestoreConfig, want ...repair.Loss) repair.RestoreSummary {
	r.Helper()
	summary, losses, err := r.tryRestore(c)
	if r.must(err); !slices.Equal(losses, want) {
		r.Fatalf("the losses are %+v, not %+v", losses, want)
	}
	r.open()
	r.wantSound()
	return summary
}

// loseEverything kills the engine at the moment at which its catalog is destroyed, and leaves the rig an empty catalog.
func (r *rig) loseEverything() {
	r.crash(nil)
	r.catalog = newCatalog(r.T)
}

// destroyCatalog makes every call that matters fail, under an engine that runs on, and leaves the rig an empty catalog.
func (r *rig) destroyCatalog() {
	r.catalog.setHook(func(context.Context, string, func() error) error { return errInjected })
	r.catalog = newCatalog(r.T)
}

// lostEnds is what a restore reports of a log of rows that was not closed, given each stream with its end.
func (r *rig) lostEnds(streamsAndEnds ...int64) (losses []repair.Loss) {
	if r.node.InlineBudget == 0 {
		return nil
	}
	losses = append(losses, repair.Loss{Kind: repair.LossLog, Node: r.node.NodeID})
	for pair := range slices.Chunk(streamsAndEnds, 2) {
		losses = append(losses, repair.Loss{Kind: repair.LossGone, Stream: core.StreamID(pair[0]), Start: pair[1], End: pair[1] + skip})
	}
	return losses
}

func TestARestoreAfterACleanStopIsExact(t *testing.T) {
	onEveryForm(t, rowBudget, func(r *rig) {
		id, closed := r.start(), r.create()
		r.put(id, sequenced(0, "a"))
		r.put(closed, core.Append{Close: true})
		open := r.transactor(id, 1).write("b=open")
		r.must(r.Close(r.Context()))
		r.catalog = newCatalog(r.T)
		began := time.Now()
		if summary, _, err := r.tryRestore(repair.RestoreConfig{}); err != nil || summary.Repeated {
			r.Fatalf("the first restore returns %+v, %v", summary, err)
		}
		if summary := r.restore(repair.RestoreConfig{}); !summary.Exact || !summary.Repeated || summary.Streams != 2 || time.Since(began) > 0 {
			r.Fatalf("after %v the restore reports %+v", time.Since(began), summary)
		}
		open.end(true)
		r.wantCommitted(id, "0:=a", "1:b=open")
		r.wantError(checktest.ErrorOf(r.Append(r.Context(), closed, plain("x"))), core.ErrClosed)
		if !r.put(id, sequenced(0, "a")).Duplicate || r.put(id, plain("next")).Offset != 3 || r.create() != closed+1 {
			r.Fatal("the producer is forgotten, or a number has skipped")
		}
	})
}

func TestAStartVoidsTheSeal(t *testing.T) {
	onBothForms(t, func(r *rig) {
		id := r.start()
		r.restart()
		r.put(id, plain("a"))
		r.loseEverything()
		if r.restore(repair.RestoreConfig{}).Exact {
			r.Fatal("the restore is said to be exact")
		}
		r.want(id, "0:a")
	})
}

func TestARestoreReadsNoDataObject(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		id := r.start()
		r.put(id, sequenced(0, "stored"))
		pass(10 * time.Minute)
		r.put(id, sequenced(1, "logged"))
		r.loseEverything()
		before := r.store.Count(storetest.Get, "data/")
		summary, _, err := r.tryRestore(repair.RestoreConfig{})
		if r.must(err); r.store.Count(storetest.Get, "data/") > before || summary.Offsets != 1 {
			r.Fatalf("the restore has read a data object, or reports %+v", summary)
		}
		r.open()
		r.put(id, sequenced(2, "next"))
		r.want(id, "0:stored", "1:logged", "2:next")
	})
}

func TestANewStreamReachesTheStoreNoLaterThanItsFirstRecords(t *testing.T) {
	onEveryForm(t, rowBudget, func(r *rig) {
		r.open()
		id := checktest.Must(r.CreateStream(r.Context()))
		r.put(id, plain("a"))
		r.CopyLog()
		pass(0)
		r.loseEverything()
		r.restore(repair.RestoreConfig{}, r.lostEnds(int64(id), 1)...)
		r.want(id, "0:a")
	})
}

func TestAnEngineThatOutlivesItsCatalogLosesNothingAndSkipsNothing(t *testing.T) {
	withRig(t, catalog.LogRows, func(r *rig) {
		id, deleted, trimmed, old := r.start(), r.create(), r.create(), r.Engine
		r.put(id, sequenced(0, large("checkpointed, and in no copy")))
		r.put(trimmed, plain("trimmed", "kept"))
		r.must(r.Checkpoint(r.Context()))
		r.put(id, sequenced(1, "logged"))
		r.must(r.Trim(r.Context(), trimmed, 1))
		r.must(r.DeleteStreams(r.Context(), deleted))
		r.destroyCatalog()
		r.restore(repair.RestoreConfig{})
		r.wantError(old.Err(), core.ErrForeignCatalog, "restored into another database")
		r.put(id, sequenced(2, "next"))
		r.want(id, "0:"+large("checkpointed, and in no copy"), "1:logged", "2:next")
		r.want(trimmed, "1:kept")
		r.wantError(checktest.ErrorOf(r.Stat(r.Context(), deleted)), core.ErrNotFound)
	})
}

func TestARemovalIsInTheStoreWithinFiveSeconds(t *testing.T) {
	onEveryForm(t, rowBudget, func(r *rig) {
		trimmed, deleted := r.start(), r.create()
		r.put(trimmed, plain("trimmed", "kept"))
		r.put(deleted, plain("deleted"))
		pass(10 * time.Minute)
		r.must(r.Trim(r.Context(), trimmed, 1))
		r.must(r.DeleteStreams(r.Context(), deleted))
		pass(copyTime)
		r.loseEverything()
		r.restore(repair.RestoreConfig{}, r.lostEnds(int64(trimmed), 2)...)
		r.want(trimmed, "1:kept")
		r.wantError(checktest.ErrorOf(r.Stat(r.Context(), deleted)), core.ErrNotFound)
	})
}

func TestARestoreGivesNoNumberOutAgain(t *testing.T) {
	withRig(t, catalog.LogRows, func(r *rig) {
		id := r.start()
		r.put(id, plain("a"))
		for end := int64(1); end < 2*skip; end += skip {
			pass(copyTime)
			r.put(id, plain("lost"))
			lease, lostStream := checktest.Must(r.Lease(catalog.ShardOf(id))), checktest.Must(r.CreateStream(r.Context()))
			r.loseEverything()
			r.restore(repair.RestoreConfig{}, r.lostEnds(int64(id), end)...)
			if checktest.Must(r.Lease(lease.Shard)).Epoch < lease.Epoch+1000 || checktest.Must(r.catalog.Cluster(r.Context())).LastStream < lostStream {
				r.Fatal("an epoch or a stream's number can be given out again")
			}
		}
		r.put(id, plain("next"))
		r.want(id, "0:a", "2000000000001:next")
	})
}

// The first log's closing copy shows only that it has lost nothing itself.
func TestARestoreKnowsWhichLogHadAShardLast(t *testing.T) {
	withRig(t, catalog.LogRows, func(r *rig) {
		r.node.Shared, r.node.NodeID = true, 1
		id, other, first := r.start(), r.create(), r.Engine
		r.must(r.Claim(catalog.AllShards()))
		r.node.NodeID = 2
		r.open()
		second := r.Engine
		r.Engine = first
		r.put(id, plain("a"))
		r.put(other, plain("b"))
		pass(10 * time.Minute)
		r.move(id, second)
		r.put(id, plain("lost"))
		abandon(first)
		r.loseEverything()
		r.node.Shared = false
		r.restore(repair.RestoreConfig{}, r.lostEnds(int64(id), 1)...)
		if r.put(id, plain("next")).Offset != skip+1 || r.put(other, plain("next")).Offset != 1 {
			r.Fatal("the wrong stream has skipped")
		}
	})
}

func TestNothingIsDeletedUntilTheJournalHasTheCommitThatFreedIt(t *testing.T) {
	onEveryForm(t, rowBudget, func(r *rig) {
		id := r.start()
		var want []string
		for offset := range 6 { // these are merged, which frees their objects
			if offset == 2 {
				pass(copyTime)
				r.failPuts("journal/")
			}
			r.put(id, plain("a"))
			want = append(want, fmt.Sprint(offset, ":a"))
			r.checkpoint()
		}
		pass(time.Hour)
		r.loseEverything()
		r.restore(repair.RestoreConfig{}, r.lostEnds(int64(id), 6)...)
		r.want(id, want...)
	})
}

func TestAnEngineOnTheOldCatalogAcknowledgesNothingThatARestoreLacks(t *testing.T) {
	for _, form := range []catalog.LogForm{catalog.LogObjects, catalog.LogRows} {
		for name, isBlind := range map[string]bool{"it sees the restore": false, "it cannot read the store": true} {
			t.Run(string(form)+"/"+name, func(t *testing.T) {
				withRig(t, form, func(r *rig) {
					id, old := r.start(), r.Engine
					var acknowledged []string
					stopped := make(chan struct{})
					go func() {
						defer close(stopped)
						for offset := 0; offset < 100; offset++ {
							ctx, cancel := context.WithTimeout(r.Context(), time.Minute)
							_, err := old.Append(ctx, id, plain("a"))
							if cancel(); err != nil {
								return
							}
							acknowledged = append(acknowledged, fmt.Sprint(offset, ":a"))
							time.Sleep(time.Second)
						}
					}()
					r.catalog = newCatalog(r.T)
					_, _, err := r.tryRestore(repair.RestoreConfig{})
					r.wantError(err, repair.ErrInUse)
					if isBlind {
						r.store.SetHook(func(_ context.Context, call storetest.Call, run func() error) error {
							if call.Op == storetest.Get && strings.HasSuffix(call.Key, "00/ended") {
								return errInjected
							}
							return run()
						})
					}
					_, losses, err := r.tryRestore(repair.RestoreConfig{StopEngines: true})
					r.must(err)
					<-stopped
					r.open()
					got := r.contents(id)
					if mayLack := len(losses) > 0; len(acknowledged) == 100 || !mayLack && len(got) < len(acknowledged) || mayLack && len(got) < len(acknowledged)-5 {
						r.Fatalf("of %d acknowledged records %d are back, and the losses are %+v", len(acknowledged), len(got), losses)
					}
				})
			})
		}
	}
}

func TestAnIdleEngineOnTheOldCatalogStopsAtItsNextWriteAndDeletesNothing(t *testing.T) {
	for _, appends := range []bool{false, true} {
		withRig(t, catalog.LogRows, func(r *rig) {
			id, old := r.start(), r.Engine
			r.put(id, plain("a"))
			pass(time.Hour)
			r.catalog = newCatalog(r.T)
			r.restore(repair.RestoreConfig{}, r.lostEnds(int64(id), 1)...)
			if appends {
				r.wantError(checktest.ErrorOf(old.Append(r.Context(), id, plain("late"))), core.ErrUnknownOutcome)
			} else {
				r.wantMention(old.DeleteStreams(r.Context(), id), "restored into another database")
			}
			pass(72 * time.Hour)
			r.wantError(old.Err(), core.ErrForeignCatalog)
			r.loseEverything() // the next restore ignores what the old engine has stored
			r.restore(repair.RestoreConfig{}, r.lostEnds(int64(id), skip+1)...)
			r.want(id, "0:a")
		})
	}
}

func TestARestoreThatIsCutShortLetsNoEngineStartAndCanBeRepeated(t *testing.T) {
	for calls, finished := 0, false; !finished; calls++ {
		withRig(t, catalog.LogRows, func(r *rig) {
			id := r.start()
			r.put(id, plain("a"))
			pass(5 * time.Minute)
			r.put(id, plain("b"))
			pass(copyTime)
			r.loseEverything()
			left := calls
			r.store.SetHook(func(_ context.Context, call storetest.Call, run func() error) error {
				if call.Op == storetest.Put || call.Op == storetest.Delete {
					if left--; left < 0 {
						return errInjected
					}
				}
				return run()
			})
			_, _, err := r.tryRestore(repair.RestoreConfig{})
			r.store.SetHook(nil)
			if finished = err == nil; finished {
				r.open()
			} else {
				r.wantForeign("pico restore")
				r.restore(repair.RestoreConfig{}, r.lostEnds(int64(id), 2)...)
			}
			r.put(id, plain("next"))
			r.want(id, "0:a", "1:b", "1000000000002:next")
		})
	}
}

func TestADryRunReportsTheSameAndChangesNothing(t *testing.T) {
	withRig(t, catalog.LogRows, func(r *rig) {
		id := r.start()
		r.put(id, plain("a"))
		pass(copyTime)
		before := r.keys("")
		summary, losses, err := r.tryRestore(repair.RestoreConfig{DryRun: true, Catalog: newCatalog(r.T)})
		if r.must(err); !slices.Equal(r.keys(""), before) {
			r.Fatalf("the store went from %q to %q", before, r.keys(""))
		}
		r.loseEverything()
		if real := r.restore(repair.RestoreConfig{}, losses...); real != summary || len(losses) != 2 {
			r.Fatalf("the dry run reports %+v and %+v, and the restore %+v", summary, losses, real)
		}
	})
}

// The garbage that a long grace leaves overlaps the live objects in every way that upkeep can.
func TestARestoreFindsItsWayThroughUpkeepsGarbage(t *testing.T) {
	for seed := range propertytest.Seeds(4) {
		withRig(t, catalog.LogObjects, func(r *rig) {
			random := rand.New(rand.NewPCG(seed, 0))
			r.config = core.Config{DeleteGrace: time.Duration(1+seed*seed) * time.Minute}
			r.open()
			ids := []core.StreamID{r.create(), r.createWith(core.Policy{RetentionBytes: new(int64(1 << 20))}), r.createWith(core.Policy{Compaction: &core.Compaction{}})}
			for step := range 80 {
				r.put(ids[random.IntN(len(ids))], keyed(0, fmt.Sprint(step%5, "=", step, strings.Repeat("x", random.IntN(2)*random.IntN(300<<10)))))
				pass(time.Duration(random.IntN(70)) * time.Second)
			}
			pass(5 * time.Minute)
			var want [][]string
			for _, id := range ids {
				want = append(want, r.contents(id))
			}
			r.loseEverything()
			r.restore(repair.RestoreConfig{})
			for i, id := range ids {
				r.want(id, want[i]...)
			}
		})
	}
}

func TestALogThatOutlastsTheCatalogHasNoRecordsOfAnUnknownStream(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		r.config.LogStore = storeNamed("file:///wal")
		r.open()
		id := checktest.Must(r.CreateStream(r.Context()))
		r.put(id, plain("a"))
		r.loseEverything()
		r.restore(repair.RestoreConfig{LogStore: r.config.LogStore})
		r.want(id, "0:a")
	})
}
