package core_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/pico/pico/engine"
	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/engine/objstore"
	"github.com/pico/pico/engine/storetest"
	"github.com/pico/pico/engine/vfs"
	"github.com/pico/pico/engine/vfstest"
	"github.com/pico/pico/internal/checktest"
)

const smallDiskBytes = 16 << 20

func onASmallDisk(t *testing.T, test func(*rig)) {
	withRig(t, catalog.LogSegments, func(r *rig) {
		r.disk.SetSize(smallDiskBytes)
		test(r)
	})
}

// fill appends to the streams in turn until the disk stays full, and returns how many records each has got.
func (r *rig) fill(valueBytes int, ids ...engine.StreamID) (counts []int) {
	r.Helper()
	counts = make([]int, len(ids))
	for i, refusals := 0, 0; refusals < 3; i++ {
		_, err := outcome(r.submit(ids[i%len(ids)], plain(filler(valueBytes))))
		if err == nil {
			counts[i%len(ids)], refusals = counts[i%len(ids)]+1, 0
			continue
		}
		r.wantError(err, core.ErrUnavailable, "is full")
		refusals++
		pass(time.Minute)
	}
	return counts
}

func (r *rig) wantCount(id core.StreamID, want int) {
	r.Helper()
	if got := len(r.contents(id)); got != want {
		r.Fatalf("stream %d has %d records, want %d", id, got, want)
	}
}

func (r *rig) wantFree(least int64) {
	r.Helper()
	if space, err := r.disk.Space(); err != nil || space.Free < least {
		r.Fatalf("%d bytes are free, want %d: %v", space.Free, least, err)
	}
}

func TestAFullDiskCanBeFreed(t *testing.T) {
	remove := func(r *rig, id core.StreamID) { r.must(r.DeleteStreams(r.Context(), id)) }
	expire := func(r *rig, id core.StreamID) {
		r.must(r.SetPolicy(r.Context(), id, core.Policy{RetentionMs: new(int64(1))}))
	}
	for name, c := range map[string]struct {
		valueBytes int
		free       func(*rig, core.StreamID)
		// byAnother has another program take the margin too.
		byAnother bool
	}{
		"by deleting":                        {100 << 10, remove, false},
		"by retention":                       {100 << 10, expire, false},
		"of small records":                   {10 << 10, remove, false},
		"after another program has its fill": {100 << 10, remove, true},
	} {
		t.Run(name, func(t *testing.T) {
			onASmallDisk(t, func(r *rig) {
				// Two thirds of each object stay live, which would put its purge off for a day.
				large, kept := r.start(), r.create()
				counts := r.fill(c.valueBytes, large, kept, kept)
				if stored := (counts[0] + counts[1] + counts[2]) * c.valueBytes; stored < smallDiskBytes*3/4 {
					r.Fatalf("the disk took only %d bytes", stored)
				}
				if c.byAnother {
					r.disk.FillUp()
					r.wantError(r.Ready(), core.ErrUnavailable, "is full")
				}
				r.crashAndOpen()
				r.wantCount(large, counts[0])
				if c.byAnother {
					r.must(r.DeleteStreams(r.Context(), kept))
				}
				c.free(r, large)
				pass(5 * time.Minute)
				r.must(r.Ready())
				r.wantFree(smallDiskBytes / 4)
				if !c.byAnother {
					r.wantCount(kept, counts[1]+counts[2])
				}
				r.put(r.create(), plain("a"))
				r.wantSound()
			})
		})
	}
}

func TestTheReserveIsBackAsSoonAsThereIsRoom(t *testing.T) {
	for _, moment := range []string{"after a checkpoint", "before an append"} {
		t.Run(moment, func(t *testing.T) {
			onASmallDisk(t, func(r *rig) {
				r.config.LogStore = objstore.NewMemory() // so that a checkpoint must write to the disk
				id := r.start()
				pass(time.Second)
				committed := make(chan struct{})
				r.catalog.on("Commit", func(_ context.Context, run func() error) error {
					defer close(committed)
					if moment == "after a checkpoint" {
						r.disk.FreeUp()
					}
					return run()
				})
				r.put(id, plain("a"))
				r.disk.FillUp()
				<-committed // in the space of the reserve
				r.catalog.setHook(nil)
				pass(time.Millisecond)
				if moment == "before an append" {
					r.disk.FreeUp()
					r.put(id, plain("b"))
				}
				r.disk.FillUp()
				r.crashAndOpen()
				r.wantSound()
			})
		})
	}
}

func TestARecoveryOnAFullDiskNeedsNoRoomForACopy(t *testing.T) {
	onASmallDisk(t, func(r *rig) {
		ids := []core.StreamID{r.start(), r.create()}
		pass(time.Second)
		r.catalog.fail("Reserve") // so that several segments stay in the log
		for i := range 400 {
			r.put(ids[i%2], plain(filler(8000)))
		}
		r.disk.FillUp()
		r.crashAndOpen()
		r.wantCount(ids[0], 200)
		r.crashAndOpen()
		r.wantCount(ids[1], 200)
		r.wantSound()
	})
}

// rootsDisk reports no free space though writes succeed, as ext4 does to root once only its reserved blocks are left.
type rootsDisk struct{ *vfstest.Disk }

func (rootsDisk) Space() (vfs.Space, error) { return vfs.Space{Total: smallDiskBytes}, nil }

func TestARecoveryUsesTheBlocksThatAreReservedForRoot(t *testing.T) {
	onASmallDisk(t, func(r *rig) {
		id := r.start()
		r.put(id, plain("a"))
		r.crash(nil)
		r.store = storetest.NewFaulty(objstore.NewDir(rootsDisk{r.disk}, "file:///disk"))
		r.open()
		r.want(id, "0:a")
		r.wantError(checktest.ErrorOf(r.Append(r.Context(), id, plain("b"))), core.ErrUnavailable, "is full")
	})
}

func TestASegmentWhoseSyncFailedIsDurableOnceItIsAdopted(t *testing.T) {
	onASmallDisk(t, func(r *rig) {
		id := r.start()
		pass(time.Second)
		r.put(id, plain("synced"))
		var failed atomic.Bool
		r.disk.SetHook(func(op vfstest.Op, name string) error {
			if op == vfstest.Sync && strings.HasSuffix(name, ".seg") && !failed.Swap(true) {
				r.disk.FillUp()
				return syscall.EIO
			}
			return nil
		})
		r.submit(id, plain("not synced"))
		pass(5 * time.Second)
		r.want(id, "0:synced", "1:not synced")
		r.crashAndOpen()
		r.want(id, "0:synced", "1:not synced")
	})
}

func TestAFailedStartLeavesNothing(t *testing.T) {
	for name, fail := range map[string]func(*rig) (mend func()){
		"for lack of space": func(r *rig) func() {
			r.disk.FillUp()
			return r.disk.FreeUp
		},
		"as its commit is refused": func(r *rig) func() {
			failures := 0
			r.catalog.on("Commit", func(_ context.Context, run func() error) error {
				if failures++; failures <= 3 {
					return errInjected
				}
				return run()
			})
			return func() { r.catalog.setHook(nil) }
		},
	} {
		t.Run(name, func(t *testing.T) {
			onASmallDisk(t, func(r *rig) {
				r.config.LogStore = objstore.NewMemory() // so that the recovery must copy
				id := r.start()
				pass(time.Second)
				r.put(id, plain(filler(500<<10)))
				r.crash(nil)
				keys := func() []string {
					return slices.DeleteFunc(r.keys(""), func(key string) bool { return strings.HasPrefix(key, "journal/") })
				}
				before, mend := keys(), fail(r)
				_, err := r.tryOpen()
				if after := keys(); err == nil || !slices.Equal(after, before) {
					r.Fatal(errors.Join(err, fmt.Errorf("the start has changed the keys from %q to %q", before, after)))
				}
				mend()
				r.open()
				r.wantCount(id, 1)
			})
		})
	}
}

func TestADiskThatRefusesOnlyLargeAppendsIsReported(t *testing.T) {
	onASmallDisk(t, func(r *rig) {
		id := r.start()
		r.fill(900<<10, id)
		r.put(id, plain("small"))
		r.must(r.Ready())

		_, err := outcome(r.submit(id, plain(filler(900<<10))))
		r.wantError(err, core.ErrUnavailable, "is full")
		r.wantError(r.Ready(), core.ErrUnavailable, "is full")
		r.must(r.Serving())
		r.disk.SetSize(2 * smallDiskBytes)
		r.must(r.Ready())
	})
}
