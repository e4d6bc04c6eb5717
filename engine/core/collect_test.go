package core_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/engine/storetest"
	"github.com/pico/pico/engine/vfstest"
	"github.com/pico/pico/internal/batch"
	"github.com/pico/pico/internal/checktest"
)

func TestALogThatCannotBeDeletedHoldsUpNothingAndGoesLater(t *testing.T) {
	onBothForms(t, func(r *rig) {
		id := r.start()
		r.put(id, plain("a"))
		_, old := r.lastLog()
		r.crashAndOpen()
		r.store.SetHook(func(_ context.Context, call storetest.Call, run func() error) error {
			if call.Op == storetest.Delete && strings.HasPrefix(call.Key, old) {
				return errInjected
			}
			return run()
		})
		r.must(r.DeleteStreams(r.Context(), id))
		if pass(time.Hour); len(r.keys("data/")) > 0 || r.Ready() != nil || r.store.Count(storetest.Delete, old) > 15 {
			r.Fatalf("after %d tries the store has %q: %v", r.store.Count(storetest.Delete, old), r.keys("data/"), r.Ready())
		}
		r.store.SetHook(nil)
		if pass(2 * time.Hour); len(r.keys(old)) > 0 {
			r.Fatalf("the store still has %q", r.keys(old))
		}
	})
}

func TestAnOrphanIsFoundWhicheverNodeHasBeenDeleting(t *testing.T) {
	withNodes(t, 2, func(r *rig, nodes []*core.Engine) {
		id := r.create()
		r.move(id, nodes[1])
		pass(3 * 24 * time.Hour)
		r.put(id, plain("a"))
		r.must(r.store.Put(r.Context(), "data/"+strings.Repeat("A", 26), [][]byte{[]byte("orphan")}))
		if pass(25 * time.Hour); r.stores("orphan") {
			r.Fatal("the orphan is still there")
		}
	})
}

func TestALogWhoseRemovalWasNotSyncedDoesNotComeBack(t *testing.T) {
	withRig(t, catalog.LogSegments, func(r *rig) {
		r.put(r.start(), plain("a"))
		_, old := r.lastLog()
		r.crashAndOpen()
		var failed atomic.Bool
		r.disk.SetHook(func(op vfstest.Op, name string) error {
			if op == vfstest.SyncDir && name+"/" == old && !failed.Swap(true) {
				return errInjected
			}
			return nil
		})
		pass(time.Minute)
		if r.crash(nil); !failed.Load() || len(r.keys(old)) > 0 {
			r.Fatalf("after a power cut the store has %q", r.keys(old))
		}
	})
}

func TestATakeoverThatLosesItsRaceLeavesNoObject(t *testing.T) {
	for _, cancelled := range []bool{false, true} {
		withNodes(t, 3, func(r *rig, nodes []*core.Engine) {
			r.put(r.create(), plain("a"))
			abandon(nodes[0])
			ctx, cancel := context.WithCancel(r.Context())
			defer cancel()
			r.store.SetHook(func(_ context.Context, call storetest.Call, run func() error) error {
				if call.Op != storetest.Put {
					return run()
				}
				r.store.SetHook(nil)
				if err := errors.Join(run(), nodes[2].TakeOver(r.Context(), nodes[0].Log())); !cancelled {
					return err
				}
				cancel()
				return ctx.Err()
			})
			r.wantError(nodes[1].TakeOver(ctx, nodes[0].Log()), ctx.Err())
			r.must(nodes[2].Claim(catalog.AllShards()))
			if pass(5 * time.Minute); len(r.keys("data/")) != 1 {
				r.Fatalf("the store has %q", r.keys("data/"))
			}
		})
	}
}

func TestAReaderThatLosesItsRaceWithTheCollectorLooksAgain(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		id, deleted := r.start(), r.create()
		r.put(id, plain("a"))
		r.put(deleted, plain("gone"))
		r.restart()
		r.must(r.DeleteStreams(r.Context(), deleted))
		r.catalog.on("Extents", func(_ context.Context, run func() error) error {
			r.catalog.setHook(nil)
			defer pass(25 * time.Hour)
			return run()
		})
		if r.want(id, "0:a"); r.stores("gone") {
			r.Fatal("the object that the reader was told of is still there")
		}
	})
}

func TestUpkeepThatLosesItsRaceWithTheCollectorReportsNoDamage(t *testing.T) {
	for name, policy := range map[string]core.Policy{"compaction": {Compaction: &core.Compaction{}}, "merging": {}} {
		for _, collected := range []bool{true, false} {
			t.Run(fmt.Sprint(name, " collected ", collected), func(t *testing.T) {
				withRig(t, catalog.LogObjects, func(r *rig) {
					var said strings.Builder
					r.config.Logger = slog.New(slog.NewTextHandler(&said, nil))
					r.open()
					id := r.createWith(policy)
					var struck atomic.Bool
					r.store.SetHook(func(ctx context.Context, call storetest.Call, run func() error) error {
						if call.Op != storetest.Get || !strings.HasPrefix(call.Key, "data/") || struck.Swap(true) {
							return run()
						}
						if collected {
							r.must(r.DeleteStreams(ctx, id))
							time.Sleep(time.Hour)
						} else {
							r.must(r.store.Delete(ctx, []string{call.Key}))
						}
						return run()
					})
					for i := 0; i < 100 && !struck.Load(); i++ {
						r.put(id, keyed(batch.None, "a=1", "a=2"))
						r.checkpoint()
					}
					pass(2 * time.Hour)
					abandon(r.Engine)
					if !struck.Load() || strings.Contains(said.String(), "it is missing") == collected {
						r.Fatalf("upkeep read: %t; the log says %q", struck.Load(), said.String())
					}
				})
			})
		}
	}
}

// One that had none would be taken for an orphan.
func TestAnObjectHasItsRowBeforeItIsStored(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		r.put(r.start(), plain("a"))
		r.store.SetHook(func(ctx context.Context, call storetest.Call, run func() error) error {
			if call.Op == storetest.Put && strings.HasPrefix(call.Key, "data/") {
				if unknown, err := r.catalog.Unknown(ctx, []string{call.Key}); len(unknown) > 0 || err != nil {
					r.Errorf("%q has no row: %v", unknown, err)
				}
			}
			return run()
		})
		if r.checkpoint(); len(r.keys("data/")) != 1 {
			r.Fatalf("the store has %q", r.keys("data/"))
		}
	})
}

func TestAnObjectThatIsStoredDuringASearchIsNoOrphan(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		id := r.start()
		r.store.SetHook(func(ctx context.Context, call storetest.Call, run func() error) error {
			if call.Op == storetest.List && call.Key == "data/" {
				r.store.SetHook(nil)
				if err := checktest.ErrorOf(r.Append(ctx, id, plain("a"))); err != nil {
					return err
				}
				if err := r.Checkpoint(ctx); err != nil {
					return err
				}
			}
			return run()
		})
		pass(3 * 24 * time.Hour)
		r.want(id, "0:a")
	})
}
