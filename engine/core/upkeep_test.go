package core_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/engine/repair"
	"github.com/pico/pico/engine/storetest"
	"github.com/pico/pico/internal/batch"
	"github.com/pico/pico/internal/checktest"
)

// aged is an append of records that were stamped so long ago.
func aged(age time.Duration, values ...string) core.Append {
	all := records(values...)
	for i := range all {
		all[i].Timestamp = time.Now().Add(-age).UnixMilli()
	}
	return core.Append{Batch: batch.Build(all, batch.Options{})}
}

func (r *rig) createWith(p core.Policy) core.StreamID {
	r.Helper()
	id := checktest.Must(r.CreateStream(r.Context()))
	r.must(r.SetPolicy(r.Context(), id, p))
	return id
}

func keepFor(d time.Duration) core.Policy { return core.Policy{RetentionMs: new(d.Milliseconds())} }

// stores reports whether any object or log has the text.
func (r *rig) stores(text string) bool {
	for _, key := range r.keys("") {
		if data, _ := r.store.Get(r.Context(), key, 0, -1); bytes.Contains(data, []byte(text)) {
			return true
		}
	}
	return false
}

func (r *rig) faults() (found []repair.Fault) {
	r.Helper()
	_, err := repair.Check(r.Context(), repair.CheckConfig{
		Store: r.store, Catalog: r.catalog.Catalog, Progress: func(int64, int64) {}, Found: func(f repair.Fault) { found = append(found, f) },
	})
	r.must(err)
	return found
}

func (r *rig) wantSound() {
	r.Helper()
	if faults := r.faults(); len(faults) > 0 {
		r.Fatalf("the check found %+v", faults)
	}
}

func TestRetentionByTime(t *testing.T) {
	onBothForms(t, func(r *rig) {
		r.open()
		id, blocked, untimed := r.createWith(keepFor(time.Hour)), r.createWith(keepFor(time.Hour)), r.createWith(keepFor(time.Hour))
		r.put(id, aged(2*time.Hour, "old"))
		r.put(blocked, aged(-time.Hour, "from the future"))
		r.put(untimed, stamped(-1))
		unset := r.createWith(keepFor(time.Hour))
		r.put(unset, core.Append{Batch: core.NewBatch(core.Record{Value: []byte("no time given")})})
		r.checkpoint()
		r.put(id, aged(0, "new"))
		r.put(blocked, aged(2*time.Hour, "old"))
		pass(55 * time.Minute)
		r.want(id, "1:new")
		r.want(blocked, "0:from the future", "1:old")
		r.want(unset, "0:no time given")
		if len(r.contents(untimed)) != 1 {
			r.Fatal("a record with no timestamp went before its time")
		}
		r.restart() // so that nobody visits them
		pass(70 * time.Minute)
		if keys := r.keys("data/"); len(keys) > 0 {
			r.Fatalf("%q are left", keys)
		}
		if got := r.put(id, aged(0, "next")); got.Offset != 2 || got.Start != 2 {
			r.Fatalf("got %+v", got)
		}
	})
}

func TestRetentionBySizeKeepsAtLeastSoMuch(t *testing.T) {
	onBothForms(t, func(r *rig) {
		r.open()
		id := r.createWith(core.Policy{RetentionBytes: new(int64(1500 << 10))})
		for range 10 {
			r.put(id, plain(filler(600<<10)))
			r.checkpoint()
		}
		pass(2 * time.Minute)
		if info, err := r.Stat(r.Context(), id); err != nil || info.Start != 7 || len(r.keys("data/")) != 3 {
			r.Fatalf("got %+v, %v, in %q", info, err, r.keys("data/"))
		}
	})
}

func TestRetentionThatWasRaisedMeanwhileRemovesNothing(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		r.open()
		id := r.createWith(keepFor(time.Hour))
		r.put(id, aged(2*time.Hour, "old"))
		r.restart()
		r.catalog.on("RecordUpkeep", func(ctx context.Context, run func() error) error {
			r.must(r.SetPolicy(ctx, id, keepFor(24*time.Hour)))
			return run()
		})
		pass(5 * time.Minute)
		r.want(id, "0:old")
	})
}

// afterDueStreams lets something happen once, between listing the due streams and working on them.
type afterDueStreams struct {
	catalog.Catalog
	happen func()
}

func (c *afterDueStreams) DueStreams(ctx context.Context, q catalog.DueQuery) ([]catalog.DueStream, error) {
	due, err := c.Catalog.DueStreams(ctx, q)
	if len(due) > 0 && c.happen != nil {
		c.happen()
		c.happen = nil
	}
	return due, err
}

func TestRetentionBySizeDoesNotCountWhatWasTrimmedMeanwhile(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		id, catalog := r.start(), &afterDueStreams{Catalog: r.catalog.Catalog}
		for range 6 {
			r.put(id, plain(filler(600<<10)))
			r.checkpoint()
		}
		r.must(r.Close(r.Context()))
		r.catalog.Catalog, catalog.happen = catalog, func() {
			r.must(r.Trim(r.Context(), id, 4))
			r.must(checktest.ErrorOf(catalog.PruneExtents(r.Context(), r.Log(), 1)))
		}
		r.open()
		r.must(r.SetPolicy(r.Context(), id, core.Policy{RetentionBytes: new(int64(2200 << 10))}))
		if pass(5 * time.Minute); r.row(id).Start != 4 {
			r.Fatalf("it starts at %d", r.row(id).Start)
		}
	})
}

func TestDeletedRecordsLeaveAnObjectThatOthersKeepAlive(t *testing.T) {
	onBothForms(t, func(r *rig) {
		r.config.PurgeAfter = time.Hour
		forever, deleted, trimmed, early := r.start(), r.create(), r.create(), r.create()
		large := filler(600 << 10)
		for range 4 {
			r.put(forever, plain(large))
		}
		r.put(deleted, plain("secret 1"+large))
		r.put(trimmed, plain("secret 4"+large))
		r.put(trimmed, plain("secret 2", "kept"+large))
		r.put(early, plain("secret 3"))
		r.must(r.DeleteStreams(r.Context(), early))
		r.checkpoint()
		r.must(r.DeleteStreams(r.Context(), deleted))
		r.must(r.Trim(r.Context(), trimmed, 2))
		if pass(58 * time.Minute); !r.stores("secret") {
			r.Fatal("the object was rewritten before it had to be")
		}
		if pass(5 * time.Minute); r.stores("secret") {
			r.Fatal("a deleted record is still stored")
		}
		r.want(trimmed, "2:kept"+large)
		r.want(forever, "0:"+large, "1:"+large, "2:"+large, "3:"+large)
		r.wantSound()
	})
}

func TestATrimDuringARewriteIsPurgedInItsTurn(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		r.config.PurgeAfter = time.Minute
		id := r.start()
		r.put(id, plain("first", "secret", "kept"))
		r.must(r.Trim(r.Context(), id, 1)) // past the checkpointed end
		r.catalog.on("Swap", func(ctx context.Context, run func() error) error {
			r.must(r.Trim(ctx, id, 2))
			_, err := r.catalog.Catalog.PruneExtents(ctx, r.Log(), 1)
			r.must(err)
			return run()
		})
		if pass(10 * time.Minute); r.stores("secret") {
			r.Fatal("a trimmed record is still stored")
		}
		r.want(id, "2:kept")
	})
}

func TestMergingKeepsASlowStreamsExtentsAndGetsFew(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		const checkpoints = 75
		r.node.CheckpointInterval = 8 * time.Second
		ids, want := []core.StreamID{r.start()}, []string{}
		for range 50 {
			ids = append(ids, r.create())
		}
		for i := range checkpoints {
			for _, id := range ids {
				r.Submit(r.Context(), id, plain(fmt.Sprint(i)))
			}
			want = append(want, fmt.Sprint(i, ":", i))
			pass(8*time.Second + time.Millisecond)
		}
		pass(5 * time.Minute)
		if gets := r.gets(); gets > 4*checkpoints {
			r.Fatalf("merging took %d GETs", gets)
		}
		r.restart()
		before := r.gets()
		if r.want(ids[7], want...); r.gets()-before > 8 || len(r.keys("data/")) > 4 {
			r.Fatalf("a read took %d GETs, of %q", r.gets()-before, r.keys("data/"))
		}
		r.wantSound()
	})
}

func TestMergingDoesNotKeepOldRecordsAliveWithNewOnes(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		r.open()
		id, forever := r.createWith(keepFor(time.Hour)), r.create()
		for minute := range int64(240) {
			r.put(id, aged(0, "x"))
			r.put(forever, aged(0, "x"))
			pass(time.Minute)
			if start := r.row(id).Start; start < minute-60-15-3 || start > max(0, minute-58) {
				r.Fatalf("after %d minutes it starts at %d", minute+1, start)
			}
		}
		if count := len(r.extents(id)); count > 16 {
			r.Fatalf("it has %d extents", count)
		}
	})
}

func TestDamageToOneStreamDoesNotStopTheUpkeepOfOthers(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		r.config.UpkeepInterval, r.node.CheckpointInterval = time.Hour, time.Minute
		damaged, sound := r.start(), r.create()
		for range 8 {
			r.put(damaged, plain("d"))
			r.put(sound, plain("s"))
			r.checkpoint()
		}
		key := r.extents(damaged)[3].Object.Key
		r.flipBit(key, 30)
		pass(10 * time.Hour)
		if len(r.extents(sound)) != 1 || len(r.contents(sound)) != 8 || r.Ready() != nil {
			r.Fatalf("the sound stream has %+v", r.extents(sound))
		}
		faults := r.faults()
		if len(faults) != 1 || faults[0] != (repair.Fault{Object: key, Stream: damaged, Start: 3, End: 4, Err: faults[0].Err}) {
			r.Fatalf("the check found %+v", faults)
		}
		r.must(r.Trim(r.Context(), damaged, 4))
		pass(2 * time.Hour)
		r.want(damaged, "4:d", "5:d", "6:d", "7:d")
		r.wantSound()
	})
}

func TestOrphansGoAndThenAnIdleEngineAsksTheStoreNothing(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		r.config.UpkeepInterval = time.Hour
		id := r.start()
		r.put(id, sequenced(0, "kept"))
		otherLog := "logs/" + strings.Repeat("b", 32) + "/"
		for _, key := range []string{
			"data/" + strings.Repeat("A", 26), "logs/" + strings.Repeat("a", 32) + "/" + strings.Repeat("1", 20),
			"data/notes.txt", otherLog + "head", otherLog + strings.Repeat("1", 20),
		} {
			content := "theirs"
			if strings.Contains(key, "AA") || strings.Contains(key, "aa") {
				content = "orphan"
			}
			r.must(r.store.Put(r.Context(), key, [][]byte{[]byte(content)}))
		}
		pass(4 * 24 * time.Hour)
		if r.stores("orphan") || len(r.keys(otherLog)) != 2 || len(r.keys("data/")) != 2 {
			r.Fatalf("the store has %q", r.keys(""))
		}
		if state := r.row(id).State; len(state) > 0 {
			r.Fatalf("an idle producer is still remembered: % x", state)
		}
		r.store.SetHook(func(_ context.Context, call storetest.Call, run func() error) error {
			r.Errorf("an idle engine made the call %+v", call)
			return run()
		})
		pass(2 * 24 * time.Hour)
		r.store.SetHook(nil)
		r.want(id, "0:kept")
	})
}

func TestAnAbandonedLogKeepsWhatCanBeRead(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		id := r.start()
		for _, value := range []string{"read", "lost", "beyond"} {
			r.put(id, plain(value))
		}
		trimmed := r.create()
		r.put(trimmed, plain("a", "b"))
		r.must(r.Trim(r.Context(), trimmed, 2))
		log, prefix := r.lastLog()
		r.crash(nil)
		r.must(r.store.Delete(r.Context(), r.keys(prefix)[1:2]))
		for _, r.config.AbandonLog = range []int64{0, log.Number + 100} {
			_, err := r.tryOpen()
			if lost, ok := errors.AsType[*core.LostLogError](err); !ok || lost.Log != log.Number {
				r.Fatalf("got %v", err)
			}
		}
		r.config.AbandonLog = log.Number
		r.open()
		r.put(id, plain("next"))
		r.want(id, "0:read", "1000000000001:next")
		r.put(trimmed, plain("c"))
		r.restart()
		r.want(trimmed, "1000000000002:c")
	})
}

func TestAStreamThatWasLoadingAsItsStartRoseHasTheNewOne(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		r.config.UpkeepInterval = time.Second
		r.open()
		id := r.createWith(keepFor(10 * time.Second))
		r.put(id, aged(0, "a"))
		r.restart()
		pass(time.Second)
		r.catalog.on("Streams", func(_ context.Context, run func() error) error {
			r.catalog.setHook(nil)
			defer time.Sleep(20 * time.Second) // and no sweep has dropped it yet
			return run()
		})
		if info, err := r.Stat(r.Context(), id); err != nil || info.Start != 1 {
			r.Fatalf("got %+v, %v, and the row starts at %d", info, err, r.row(id).Start)
		}
	})
}
