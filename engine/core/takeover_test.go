package core_test

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/engine/objstore"
	"github.com/pico/pico/engine/storage"
	"github.com/pico/pico/engine/storetest"
	"github.com/pico/pico/engine/vfs"
	"github.com/pico/pico/engine/vfstest"
)

func TestAnOwnerThatWasTakenOverAcknowledgesNothing(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		id, gate := r.start(), make(chan struct{})
		r.put(id, plain("acknowledged"))
		_, prefix := r.lastLog()
		r.store.SetHook(func(_ context.Context, call storetest.Call, run func() error) error {
			if call.Op == storetest.Put && strings.HasPrefix(call.Key, prefix) {
				<-gate
			}
			return run()
		})
		old, late := r.Engine, r.submit(id, plain("lands after the takeover"))
		r.open()
		r.put(id, plain("new owner"))
		close(gate)

		_, err := late.Wait(r.Context())
		r.wantError(err, core.ErrUnknownOutcome)
		<-old.Done()
		r.wantError(old.Err(), core.ErrFenced)
		_, err = old.Read(r.Context(), id, core.Read{})
		r.wantError(err, core.ErrNotOwner)
		r.crashAndOpen()
		r.want(id, "0:acknowledged", "1:new owner")
	})
}

func TestAnOwnerThatWasTakenOverCannotCheckpointOrTrim(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		id := r.start()
		r.put(id, plain("a"))
		log, _ := r.lastLog()
		_, err := r.catalog.Fence(r.Context(), log.Number)
		r.must(err)
		r.wantError(r.Trim(r.Context(), id, 1), core.ErrNotOwner)
		r.checkpoint()
		r.wantError(r.Err(), core.ErrFenced)
		if row := r.row(id); row.Start != 0 || row.End != 0 {
			r.Fatalf("it left %+v", row)
		}
	})
}

func TestAStaleOwnerNeverCallsAnOffsetOutOfRange(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		id := r.start()
		_, err := r.read(id, 1)
		r.wantError(err, core.ErrOutOfRange)
		old := r.Engine
		r.open()
		r.put(id, plain("a", "b"))
		_, err = old.Read(r.Context(), id, core.Read{From: 1})
		r.wantError(err, core.ErrNotOwner)
	})
}

func TestRecoveryEndsAtTheFirstHolePastWhatWasConfirmed(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		id := r.start()
		r.put(id, plain("confirmed"))
		r.catalog.fail("Confirm")
		r.failPuts("/00000000000000000003")
		for _, value := range []string{"stored", "lost", "stored past the hole"} {
			r.submit(id, plain(value))
		}
		r.crashAndOpen()
		r.want(id, "0:confirmed", "1:stored")
	})
}

func TestALostOrDamagedEntryIsAnErrorAndNotTheEndOfTheLog(t *testing.T) {
	for name, harm := range map[string]func(r *rig, key string){
		"missing": func(r *rig, key string) { r.must(r.store.Delete(r.Context(), []string{key})) },
		"flipped": func(r *rig, key string) { r.flipBit(key, 150) },
		"another's bytes": func(r *rig, key string) {
			other, err := r.store.Get(r.Context(), strings.TrimSuffix(key, "2")+"1", 0, -1)
			r.must(err)
			r.must(r.store.Put(r.Context(), key, [][]byte{other}))
		},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, catalog.LogObjects, func(r *rig) {
				id := r.start()
				r.put(id, plain("a"))
				r.put(id, plain("b"))
				_, prefix := r.lastLog()
				key := prefix + "00000000000000000002"
				saved, err := r.store.Get(r.Context(), key, 0, -1)
				r.must(err)
				r.crash(nil)
				harm(r, key)
				_, err = r.tryOpen()
				r.wantError(err, core.ErrDamaged, key)

				r.must(r.store.Put(r.Context(), key, [][]byte{saved}))
				r.open()
				r.want(id, "0:a", "1:b")
			})
		})
	}
}

func TestAMissingHeadIsAnErrorAndNotAnEmptyLog(t *testing.T) {
	onBothForms(t, func(r *rig) {
		r.start()
		_, prefix := r.lastLog()
		r.crash(nil)
		r.must(r.store.Delete(r.Context(), []string{prefix + "head"}))
		_, err := r.tryOpen()
		r.wantError(err, core.ErrDamaged, prefix+"head")
	})
}

func TestAStartThatDiedBeforeItsHeadHarmsNoLaterOne(t *testing.T) {
	onBothForms(t, func(r *rig) {
		mend := r.failPuts("/head")
		_, err := r.tryOpen()
		r.wantError(err, errInjected)
		mend()
		r.put(r.start(), plain("x"))
	})
}

func TestRecoveryLooksWhereTheLogsRowSays(t *testing.T) {
	for name, elsewhere := range map[string]func() storage.Store{
		"objects":  objstore.NewMemory,
		"segments": func() storage.Store { return objstore.NewDir(vfstest.NewDisk(), "file:///elsewhere") },
	} {
		t.Run(name, func(t *testing.T) {
			onBothForms(t, func(r *rig) {
				old := elsewhere()
				r.config.LogStore = old
				id, value := r.start(), filler(100<<10)
				r.put(id, plain(value))
				r.checkpoint()
				r.put(id, plain("only in the log"))
				r.crash(nil)

				r.config.LogStore = nil
				r.config.OpenStore = func(context.Context, string) (storage.Store, error) { return nil, errInjected }
				_, err := r.tryOpen()
				r.wantError(err, errInjected, old.Info().URL)

				r.config.OpenStore = func(_ context.Context, url string) (storage.Store, error) {
					if url != old.Info().URL {
						return nil, errInjected
					}
					return old, nil
				}
				r.open()
				r.want(id, "0:"+value, "1:only in the log")
				pass(time.Minute)
				for found, err := range old.List(r.Context(), "") {
					r.Errorf("%s is left: %v", found.Key, err)
				}
			})
		})
	}
}

// A slow takeover is overtaken at each of its steps by a rival, which finishes,
// appends, and has the old log deleted.
func TestRivalTakeovers(t *testing.T) {
	for _, step := range []string{"Get", "Streams", "Reserve", "Commit"} {
		t.Run(step, func(t *testing.T) {
			withRig(t, catalog.LogObjects, func(r *rig) {
				id := r.start()
				r.put(id, plain("a"))
				r.put(id, plain("b"))
				r.crash(nil)

				var stalled atomic.Bool
				gate := make(chan struct{})
				stall := func(at string) {
					if at == step && !stalled.Swap(true) {
						<-gate
					}
				}
				r.catalog.setHook(func(_ context.Context, method string, run func() error) error { stall(method); return run() })
				r.store.SetHook(func(_ context.Context, call storetest.Call, run func() error) error {
					if call.Op == storetest.Get && strings.HasSuffix(call.Key, "02") {
						stall("Get")
					}
					return run()
				})
				slow := make(chan error)
				go func() { _, err := r.tryOpen(); slow <- err }()
				pass(time.Second)
				r.open()
				r.put(id, plain("c"))
				pass(5 * time.Minute)
				close(gate)
				r.wantError(<-slow, core.ErrFenced)
				r.crashAndOpen()
				r.want(id, "0:a", "1:b", "2:c")
			})
		})
	}
}

func TestAStartThatCannotLockAnOldLogLeavesItsWriterAlone(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		wal := objstore.NewDir(vfstest.NewDisk(), "file:///wal")
		r.config.LogStore = wal
		id := r.start()
		r.config.LogStore = nil
		r.config.OpenStore = func(context.Context, string) (storage.Store, error) { return wal, nil }
		_, err := r.tryOpen()
		r.wantError(err, vfs.ErrLocked)
		r.put(id, plain("x"))
		pass(2 * time.Minute)
		r.must(r.Err())
	})
}

func TestAStaleOwnerDoesNotServeARowThatItsSuccessorWrote(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		id := r.start()
		old := r.Engine
		r.open()
		r.put(id, plain("a"))
		r.checkpoint()
		_, err := old.Stat(r.Context(), id)
		r.wantError(err, core.ErrNotOwner)
	})
}

func TestATakeoverThatMeetsAConflictLooksAgain(t *testing.T) {
	onBothForms(t, func(r *rig) {
		id := r.start()
		r.put(id, plain("a"))
		r.crash(nil)
		var met atomic.Bool
		r.catalog.on("Commit", func(_ context.Context, run func() error) error {
			if !met.Swap(true) {
				return catalog.ErrConflict
			}
			return run()
		})
		r.open()
		r.want(id, "0:a")
	})
}

func TestALogThatDoesNotContinueItsStreamIsAnError(t *testing.T) {
	onBothForms(t, func(r *rig) {
		id := r.start()
		r.put(id, plain("a"))
		r.crash(nil)
		live, err := r.catalog.OpenLog(r.Context(), catalog.Log{ID: "meddler"})
		r.must(err)
		update := catalog.StreamUpdate{ID: id, End: 5}
		r.must(r.catalog.Commit(r.Context(), catalog.Checkpoint{Log: live.Number, By: live.Number, Streams: []catalog.StreamUpdate{update}}))
		_, err = r.tryOpen()
		r.wantError(err, core.ErrDamaged, "ends at 5")
	})
}
