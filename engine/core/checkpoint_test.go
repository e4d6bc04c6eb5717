package core_test

import (
	"context"
	"fmt"
	"math"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/engine/storetest"
)

func (r *rig) extents(id core.StreamID) []catalog.Extent {
	r.Helper()
	extents, err := r.catalog.Extents(r.Context(), catalog.ExtentQuery{Stream: id, MinTimestamp: math.MinInt64, Limit: 1000})
	r.must(err)
	return extents
}

func TestACheckpointTakesInOnlyWhatIsDurable(t *testing.T) {
	onBothForms(t, func(r *rig) {
		id, gate := r.start(), make(chan struct{})
		r.put(id, sequenced(0, "durable"))
		r.catalog.on("Streams", func(_ context.Context, run func() error) error { <-gate; return run() })
		r.checkpoint()
		r.failLog()
		r.submit(id, sequenced(1, "only admitted"))
		close(gate)
		if pass(time.Second); r.row(id).End != 1 {
			r.Fatalf("the checkpoint left %+v", r.row(id))
		}
		r.crashAndOpen()
		if got := r.put(id, sequenced(1, "sent again")); got.Duplicate {
			r.Fatal("a batch that was never stored counts as a duplicate")
		}
		r.want(id, "0:durable", "1:sent again")
	})
}

func TestACheckpointWaitsForItsEntries(t *testing.T) {
	onBothForms(t, func(r *rig) {
		id := r.start()
		r.failLog()
		r.submit(id, plain("never stored"))
		if r.checkpoint(); r.row(id).End != 0 {
			r.Fatalf("the checkpoint left %+v", r.row(id))
		}
	})
}

func TestACheckpointSkipsDeletedStreamsAndTrimmedRuns(t *testing.T) {
	for name, finish := range map[string]func(*rig){"by its owner": (*rig).restart, "in recovery": (*rig).crashAndOpen} {
		t.Run(name, func(t *testing.T) {
			onBothForms(t, func(r *rig) {
				trimmed, deleted := r.start(), r.create()
				r.put(trimmed, plain("gone"))
				r.put(trimmed, plain("gone too", "kept"))
				r.put(deleted, plain("gone"))
				r.must(r.Trim(r.Context(), trimmed, 2)) // past the checkpointed end
				r.must(r.DeleteStreams(r.Context(), deleted))
				_, err := r.Append(r.Context(), deleted, plain("x"))
				r.wantError(err, core.ErrNotFound)
				finish(r)

				_, err = r.Stat(r.Context(), deleted)
				r.wantError(err, core.ErrNotFound)
				r.want(trimmed, "2:kept")
				if x := r.extents(trimmed); len(x) != 1 || x[0].Start != 1 || x[0].End != 3 {
					r.Fatalf("extents %+v, want one from 1 to 3", x)
				}
			})
		})
	}
}

func TestAStreamStaysLoadedUntilItIsCheckpointedAndThenCostsNothing(t *testing.T) {
	onBothForms(t, func(r *rig) {
		r.node.CheckpointInterval, r.config.UpkeepInterval = time.Hour, time.Hour
		id := r.start()
		r.put(id, plain("a"))
		pass(30 * time.Minute)
		r.put(id, plain("b"))
		r.want(id, "0:a", "1:b")

		pass(3 * 24 * time.Hour) // past the last search for orphans
		var calls atomic.Int32
		r.catalog.on("Streams", func(_ context.Context, run func() error) error { calls.Add(1); return run() })
		r.store.SetHook(func(_ context.Context, _ storetest.Call, run func() error) error { calls.Add(1); return run() })
		if pass(24 * time.Hour); calls.Load() != 0 {
			r.Fatalf("an idle day made %d calls", calls.Load())
		}
		if _, err := r.Stat(r.Context(), id); err != nil || calls.Load() != 1 {
			r.Fatalf("the stream was still loaded: %d calls, %v", calls.Load(), err)
		}
		r.want(id, "0:a", "1:b")
	})
}

func TestACommitWhoseAnswerIsLostTakesEffectOnce(t *testing.T) {
	onBothForms(t, func(r *rig) {
		id := r.start()
		var calls atomic.Int32
		r.catalog.on("Commit", func(_ context.Context, run func() error) error {
			if err := run(); err != nil || calls.Add(1)%2 == 0 {
				return err
			}
			return errInjected
		})
		r.put(id, plain("a"))
		r.checkpoint()
		r.put(id, plain("b"))
		if lease, err := r.Lease(catalog.ShardOf(id)); err != nil || lease.Epoch != 0 {
			r.Fatalf("the log did not go on: %+v, %v", lease, err)
		}
		r.restart()
		r.want(id, "0:a", "1:b")
		if x := r.extents(id); len(x) != 2 {
			r.Fatalf("extents %+v, want two", x)
		}
	})
}

func TestACheckpointOfManyStreamsCanStopBetweenItsParts(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		streams := []core.StreamID{r.start()}
		for len(streams) < 2100 {
			streams = append(streams, r.create())
		}
		for _, id := range streams {
			a := plain(fmt.Sprint(id))
			a.More = true
			r.must(r.Submit(r.Context(), id, a).Refused())
		}
		var commits atomic.Int32
		r.catalog.on("Commit", func(_ context.Context, run func() error) error {
			if commits.Add(1) > 1 {
				return errInjected
			}
			return run()
		})
		r.checkpoint()
		first, last := streams[0], streams[len(streams)-1]
		if log, _ := r.lastLog(); r.row(first).End != 1 || r.row(last).End != 0 || log.Checkpoint != 0 {
			r.Fatalf("want only the first part committed; got %+v, %+v, %+v", r.row(first), r.row(last), log)
		}
		r.put(first, plain("later"))
		r.crashAndOpen()
		r.want(first, "0:1", "1:later")
		for _, id := range streams[2040:] {
			r.want(id, fmt.Sprint("0:", id))
		}
	})
}

func TestALongStreamIsCutIntoRunsAndObjects(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		id, value := r.start(), filler(300<<10)
		var want []string
		for i := range 60 {
			r.put(id, plain(value))
			want = append(want, fmt.Sprint(i, ":", value))
		}
		r.restart()
		if x := r.extents(id); len(x) != 2 || x[0].End != x[1].Start || x[1].End != 60 {
			r.Fatalf("extents %+v, want two that tile", x)
		}
		var largest atomic.Int64
		r.store.SetHook(func(_ context.Context, call storetest.Call, run func() error) error {
			if call.Size > 1<<20 {
				largest.Store(call.Size)
			}
			return run()
		})
		if r.want(id, want...); largest.Load() > 0 {
			r.Fatalf("a GET asked for %d bytes", largest.Load())
		}
	})
}

func TestGarbageGoesAfterItsGracePeriod(t *testing.T) {
	onBothForms(t, func(r *rig) {
		r.config.DeleteGrace = time.Hour
		id := r.start()
		r.put(id, plain("a"))
		r.catalog.fail("Commit")
		r.checkpoint()
		reserved := r.keys("data/")
		_, oldLog := r.lastLog()
		r.crashAndOpen()

		pass(59 * time.Minute)
		if len(reserved) != 1 || len(r.keys("data/")) != 2 || len(r.keys(oldLog)) == 0 {
			r.Fatalf("within the grace period the store has %q", r.keys(""))
		}
		pass(2 * time.Minute)
		logs, err := r.catalog.Logs(r.Context())
		r.must(err)
		if data := r.keys("data/"); len(data) != 1 || data[0] == reserved[0] || len(r.keys(oldLog)) > 0 || len(logs) != 1 {
			r.Fatalf("after it the store has %q, and the catalog %+v", r.keys(""), logs)
		}
		r.want(id, "0:a")
	})
}
