package core_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/engine/repair"
	"github.com/pico/pico/engine/storetest"
)

func TestAppendsGoOnWhileCheckpointsFailUntilMemoryIsSpent(t *testing.T) {
	onBothForms(t, func(r *rig) {
		r.config.LogCacheBytes, r.config.UpkeepInterval = 1<<20, time.Second
		id := r.start()
		mend := r.failPuts("data/")
		var want []string
		for r.Stats().UncheckpointedBytes < r.config.LogCacheBytes-4<<10 {
			value := filler(1000)
			if _, err := outcome(r.submit(id, plain(value))); err != nil {
				r.Fatalf("append %d got %v, with %d bytes of memory used", len(want), err, r.Stats().UncheckpointedBytes)
			}
			want = append(want, fmt.Sprint(len(want), ":", value))
			pass(time.Second)
		}
		last := make(chan core.Pending)
		go func() { last <- r.Submit(r.Context(), id, plain(filler(8<<10))) }()
		synctest.Wait()
		if waiting := r.Stats().WaitingWriters; waiting != 1 {
			r.Fatalf("%d writers wait for memory, want 1", waiting)
		}
		mend()
		_, err := (<-last).Wait(r.Context())
		r.must(err)
		r.crashAndOpen()
		r.want(id, append(want, fmt.Sprint(len(want), ":", filler(8<<10)))...)
	})
}

func TestRunsThatShareAStalledGetHoldUpNoOtherRead(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		r.config.BlockCacheBytes = 256 << 20
		long, other := []core.StreamID{r.start(), r.create(), r.create(), r.create()}, r.create()
		// Each batch is too large to be joined with the next, so one read-ahead covers many runs.
		for i := range 120 {
			r.put(long[i/30], plain(filler(530<<10)))
		}
		r.put(other, plain("a"))
		r.restart()

		resume := make(chan struct{})
		defer close(resume)
		r.store.SetHook(func(_ context.Context, call storetest.Call, run func() error) error {
			if isReadAhead := call.Size > 600<<10; isReadAhead && call.Op == storetest.Get {
				<-resume
			}
			return run()
		})
		ctx, cancel := context.WithTimeout(r.Context(), time.Second)
		defer cancel()
		// A stream's first read fetches only the indexes of the objects ahead, and its second fetches their runs.
		for _, id := range append(slices.Repeat(long, 2), other) {
			_, err := r.Read(ctx, id, core.Read{MaxBytes: 1, AtLeastOne: true, Ahead: 32 << 20})
			r.must(err)
			synctest.Wait()
		}
	})
}

func TestFilesThatAreNotPicosAreIgnored(t *testing.T) {
	onBothForms(t, func(r *rig) {
		var foreign []string
		leave := func(keys ...string) {
			for _, key := range keys {
				r.must(r.store.Put(r.Context(), key, [][]byte{[]byte("not Pico's")}))
			}
			foreign = append(foreign, keys...)
		}
		leave("Thumbs.db", "markers/Thumbs.db", "data/.DS_Store", "logs/desktop.ini", "journal/Thumbs.db")
		id := r.start()
		r.put(id, plain("a"))
		_, log := r.lastLog()
		marker := slices.DeleteFunc(r.keys("markers/"), func(key string) bool { return slices.Contains(foreign, key) })[0]
		folder := marker[:strings.LastIndex(marker, "/")+1]
		leave(folder+".DS_Store", folder+"._"+marker[len(folder):], marker+" (1)", log+"Thumbs.db", log+"1.seg")
		r.crashAndOpen()
		for range 6 {
			r.restart()
			r.checkpoint()
		}
		r.want(id, "0:a")
		r.must(r.Close(r.Context()))
		summary, err := repair.Restore(r.Context(), repair.RestoreConfig{Store: r.store, Catalog: r.catalog})
		if r.must(err); summary.Losses > 0 {
			r.Fatalf("the restore reports %+v", summary)
		}
		r.open()
		r.want(id, "0:a")
		for _, key := range foreign {
			if !slices.Contains(r.keys(""), key) {
				r.Errorf("%s was deleted", key)
			}
		}
	})
}

func TestALogThatHangsMakesTheEngineUnready(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		id, resume := r.start(), make(chan struct{})
		r.catalog.on("Confirm", func(_ context.Context, run func() error) error {
			<-resume
			return run()
		})
		p := r.submit(id, plain("a"))
		pass(4 * time.Second)
		stalled := r.Ready()
		close(resume)
		r.wantError(stalled, core.ErrUnavailable, "no answer")
		_, err := outcome(p)
		r.must(err)
		r.must(r.Ready())
	})
}
