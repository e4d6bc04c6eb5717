package core_test

import (
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/engine/storetest"
	"github.com/pico/pico/engine/vfs"
	"github.com/pico/pico/engine/vfstest"
	"github.com/pico/pico/internal/checktest"
	"github.com/pico/pico/internal/propertytest"
)

func (r *rig) segment() string {
	r.Helper()
	_, prefix := r.lastLog()
	keys := r.keys(prefix)
	return keys[len(keys)-2] // the head sorts last
}

// stallSyncs leaves what is written from now on unsynced, until release.
func (r *rig) stallSyncs() (release func()) {
	gate := make(chan struct{})
	r.disk.SetHook(func(op vfstest.Op, _ string) error {
		if op == vfstest.Sync {
			<-gate
		}
		return nil
	})
	return func() { close(gate) }
}

func TestATornTailIsDropped(t *testing.T) {
	outcomes := map[int]bool{}
	for seed := range propertytest.Seeds(60) {
		withRig(t, catalog.LogSegments, func(r *rig) {
			id := r.start()
			r.put(id, plain("synced"))
			release := r.stallSyncs()
			r.submit(id, plain("a"))
			r.submit(id, plain("b")) // it can survive a cut that tears the one before
			disk := r.disk.PowerCut(rand.New(rand.NewPCG(seed, 0)))
			release()
			abandon(r.Engine)
			r.mount(disk)
			r.open()
			got := r.contents(id)
			if len(got) == 0 || !slices.Equal(got, []string{"0:synced", "1:a", "2:b"}[:len(got)]) {
				r.Fatalf("seed %d: got %q", seed, got)
			}
			outcomes[len(got)] = true
		})
	}
	if len(outcomes) < 3 {
		t.Fatalf("the seeds gave only these lengths: %v", outcomes)
	}
}

func TestDamageToASyncedFrameIsAnError(t *testing.T) {
	for name, offset := range map[string]int{
		"header": 30, "table": 80, "records": 150, "last frame": vfs.BlockSize + 150,
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, catalog.LogSegments, func(r *rig) {
				id := r.start()
				r.put(id, plain("first"))
				r.put(id, plain("last"))
				if offset > vfs.BlockSize {
					pass(2 * time.Second) // an empty frame then proves that it was synced
				}
				segment := r.segment()
				r.crash(nil)
				r.flipBit(segment, offset)
				_, err := r.tryOpen()
				r.wantError(err, core.ErrDamaged, segment)

				r.flipBit(segment, offset)
				r.open()
				r.want(id, "0:first", "1:last")
			})
		})
	}
}

func TestASegmentThatHasLostItsEndIsAnError(t *testing.T) {
	for name, damage := range map[string]func([]byte) []byte{
		"emptied":     func([]byte) []byte { return nil },
		"cut short":   func(file []byte) []byte { return file[:vfs.BlockSize] },
		"overwritten": func(file []byte) []byte { return make([]byte, len(file)) },
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, catalog.LogSegments, func(r *rig) {
				id := r.start()
				r.put(id, plain("first"))
				r.put(id, plain("last"))
				pass(2 * time.Second)
				segment := r.segment()
				r.crash(nil)
				whole, err := r.store.Get(r.Context(), segment, 0, -1)
				r.must(err)
				r.must(r.store.Put(r.Context(), segment, [][]byte{damage(whole)}))
				_, err = r.tryOpen()
				r.wantError(err, core.ErrDamaged, segment, "was acknowledged")

				r.must(r.store.Put(r.Context(), segment, [][]byte{whole}))
				r.open()
				r.want(id, "0:first", "1:last")
			})
		})
	}
}

func TestALaterSegmentProvesTheLastFrameOfOneThatWasCut(t *testing.T) {
	withRig(t, catalog.LogSegments, func(r *rig) {
		r.config.LogCacheBytes = 1 << 20
		id := r.start()
		segment := r.segment()
		r.catalog.fail("Reserve")
		r.put(id, plain(filler(600<<10)))
		pass(2 * time.Second)
		r.crash(nil)
		r.flipBit(segment, 5000)
		_, err := r.tryOpen()
		r.wantError(err, core.ErrDamaged, segment)
	})
}

func TestAConfirmationAcrossACutSyncsBothSegments(t *testing.T) {
	withRig(t, catalog.LogSegments, func(r *rig) {
		r.config.LogCacheBytes = 32 << 20
		id, value := r.start(), filler(9<<20)
		r.catalog.fail("Reserve")
		release := r.stallSyncs()
		r.submit(id, plain("in the stalled sync"))
		r.submit(id, plain(value))
		r.submit(id, plain(value)) // this ends the segment
		last := r.submit(id, plain(value))
		release()
		_, err := last.Wait(r.Context())
		r.must(err)
		r.crashAndOpen()
		r.want(id, "0:in the stalled sync", "1:"+value, "2:"+value, "3:"+value)
	})
}

func TestAConfirmationAcrossACutFailsIfTheEarlierSegmentCannotBeSynced(t *testing.T) {
	withRig(t, catalog.LogSegments, func(r *rig) {
		r.config.LogCacheBytes = 32 << 20
		id, value := r.start(), filler(9<<20)
		earlier, release := r.segment(), r.stallSyncs()
		r.submit(id, plain("in the stalled sync"))
		second := r.submit(id, plain(value))
		r.submit(id, plain(value)) // this ends the segment
		r.submit(id, plain(value))
		r.disk.SetHook(func(op vfstest.Op, name string) error {
			if op == vfstest.Sync && name == earlier {
				return errInjected
			}
			return nil
		})
		release()
		r.wantError(checktest.ErrorOf(second.Wait(r.Context())), core.ErrUnknownOutcome)
	})
}

func TestAMissingSegmentIsAnError(t *testing.T) {
	withRig(t, catalog.LogSegments, func(r *rig) {
		id := r.start()
		r.put(id, plain("checkpointed"))
		pass(5 * time.Minute)
		r.put(id, plain("only in the segment"))
		segment := r.segment()
		r.crash(nil)
		r.must(r.disk.Remove(segment))
		_, err := r.tryOpen()
		r.wantError(err, core.ErrDamaged, segment)
	})
}

func TestRecoverySyncsWhatItFindsBeforeTrustingIt(t *testing.T) {
	withRig(t, catalog.LogSegments, func(r *rig) {
		id := r.start()
		release := r.stallSyncs()
		r.submit(id, plain("written, not synced"))
		killed := r.disk.Kill()
		release()
		abandon(r.Engine)
		r.mount(killed)

		// Recovery reads the frame, and the power goes before it can commit.
		r.catalog.fail("Reserve")
		_, err := r.tryOpen()
		r.wantError(err, errInjected)
		r.crashAndOpen()
		r.want(id, "0:written, not synced")
	})
}

func TestRecoveryWaitsUntilItCanSyncTheLogsFolder(t *testing.T) {
	withRig(t, catalog.LogSegments, func(r *rig) {
		id := r.start()
		r.put(id, plain("a"))
		_, prefix := r.lastLog()
		r.crash(nil)
		r.disk.SetHook(func(op vfstest.Op, name string) error {
			if op == vfstest.SyncDir && name+"/" == prefix {
				return errInjected
			}
			return nil
		})
		r.wantError(checktest.ErrorOf(r.tryOpen()), errInjected)
		r.disk.SetHook(nil)
		r.open()
		r.want(id, "0:a")
	})
}

func TestAFailedSyncEndsTheLogAndTheEngineOpensAnother(t *testing.T) {
	withRig(t, catalog.LogSegments, func(r *rig) {
		id := r.start()
		r.put(id, sequenced(0, "before"))
		signal := make(chan struct{}, 1)
		_, err := r.watch(id, signal)
		r.must(err)
		var failed atomic.Bool
		r.disk.SetHook(func(op vfstest.Op, _ string) error {
			if op == vfstest.Sync && !failed.Swap(true) {
				return errInjected
			}
			return nil
		})
		_, err = r.Append(r.Context(), id, sequenced(1, "in doubt"))
		r.wantError(err, core.ErrUnknownOutcome)
		<-signal
		_, err = r.Stat(r.Context(), id)
		r.wantError(err, core.ErrUnavailable)

		pass(time.Second)
		r.must(errors.Join(r.Ready(), r.Err()))
		if lease, err := r.Lease(catalog.ShardOf(id)); err != nil || lease.Epoch != 1 {
			r.Fatalf("got %+v, %v; want epoch 1", lease, err)
		}
		r.put(id, sequenced(1, "in doubt"))
		r.put(id, sequenced(2, "after"))
		r.crashAndOpen()
		r.want(id, "0:before", "1:in doubt", "2:after")
	})
}

func TestASegmentThatCannotBeWrittenIsReplaced(t *testing.T) {
	withRig(t, catalog.LogSegments, func(r *rig) {
		id := r.start()
		r.put(id, plain("before"))
		segment := r.segment()
		r.disk.SetHook(func(op vfstest.Op, name string) error {
			if op == vfstest.Write && name == segment {
				return syscall.EIO
			}
			return nil
		})
		r.wantUnanswered(r.submit(id, plain("lost")))
		pass(time.Second)
		r.put(id, plain("after"))
		r.want(id, "0:before", "1:after")
	})
}

func TestARecoveryThatKeepsFailingKeepsOneNewLog(t *testing.T) {
	for name, fail := range map[string]func(*rig) (mend func()){
		"head": func(r *rig) func() { return r.failPuts("/head") },
		"data": func(r *rig) func() { return r.failPuts("data/") },
		"damage": func(r *rig) func() {
			segment := r.segment()
			r.flipBit(segment, 150)
			return func() { r.flipBit(segment, 150) }
		},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, catalog.LogSegments, func(r *rig) {
				id := r.start()
				r.put(id, plain("a"))
				r.put(id, plain("b"))
				mend := fail(r)
				var failed atomic.Bool
				r.disk.SetHook(func(op vfstest.Op, _ string) error {
					if op == vfstest.Write && !failed.Swap(true) {
						return syscall.EIO
					}
					return nil
				})
				r.submit(id, plain("lost"))
				pass(5 * time.Minute)
				r.wantError(r.Ready(), core.ErrUnavailable)
				if last, _ := r.lastLog(); last.Number != 2 {
					r.Fatalf("%d logs were opened", last.Number)
				}
				mend()
				pass(2 * time.Second)
				r.want(id, "0:a", "1:b")
			})
		})
	}
}

func TestAFullDiskIsFreedOfCheckpointedSegments(t *testing.T) {
	withRig(t, catalog.LogSegments, func(r *rig) {
		r.put(r.start(), plain("x"))
		segment := r.segment()
		r.checkpoint()
		r.must(r.FlushJournal(r.Context()))
		var freed atomic.Bool
		r.disk.SetHook(func(op vfstest.Op, name string) error {
			if op == vfstest.Remove && name == segment {
				freed.Store(true)
			}
			if (op == vfstest.Write || op == vfstest.Create) && !freed.Load() {
				return syscall.ENOSPC
			}
			return nil
		})
		pass(time.Minute)
		if err := r.Ready(); err != nil || !freed.Load() {
			r.Fatalf("freed: %t; ready: %v", freed.Load(), err)
		}
	})
}

func TestADirectoryAdmitsOneEngine(t *testing.T) {
	withRig(t, catalog.LogSegments, func(r *rig) {
		id := r.start()
		_, err := r.tryOpen()
		r.wantError(err, vfs.ErrLocked, "file:///disk")
		r.put(id, plain("unharmed"))
	})
}

func TestASegmentOfLargeRunsIsAdoptedAndOneOfSmallRunsIsRepacked(t *testing.T) {
	for name, c := range map[string]struct {
		valueBytes, wantPuts int
		linkFails            bool
	}{
		"large":    {100 << 10, 0, false},
		"small":    {100, 1, false},
		"no links": {100 << 10, 1, true},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, catalog.LogSegments, func(r *rig) {
				streams, value := []core.StreamID{r.start(), r.create()}, filler(c.valueBytes)
				r.disk.SetHook(func(op vfstest.Op, _ string) error {
					if op == vfstest.Link && c.linkFails {
						return errInjected
					}
					return nil
				})
				for i := range 6 {
					r.put(streams[i%2], plain(value))
				}
				pass(5 * time.Minute)
				if puts, objects := r.store.Count(storetest.Put, "data/"), r.keys("data/"); puts != c.wantPuts || len(objects) != 1 {
					r.Fatalf("%d puts made %q; want %d, and one object", puts, objects, c.wantPuts)
				}
				if !strings.HasSuffix(r.segment(), "8.seg") || len(r.keys("logs/")) != 2 {
					r.Fatalf("the log still has %q", r.keys("logs/"))
				}
				r.crashAndOpen()
				for _, id := range streams {
					r.want(id, "0:"+value, "1:"+value, "2:"+value)
				}
			})
		})
	}
}

func TestASegmentThatWasAdoptedButNotCommittedStillReplays(t *testing.T) {
	withRig(t, catalog.LogSegments, func(r *rig) {
		id, value := r.start(), filler(100<<10)
		r.put(id, plain(value))
		r.catalog.fail("Commit")
		r.checkpoint()
		linked := r.keys("data/")
		r.put(id, plain("in the next segment"))
		r.crashAndOpen()
		pass(5 * time.Minute)
		r.want(id, "0:"+value, "1:in the next segment")
		if now := r.keys("data/"); len(linked) != 1 || slices.Contains(now, linked[0]) {
			r.Fatalf("%q was linked, and %q is left", linked, now)
		}
	})
}
