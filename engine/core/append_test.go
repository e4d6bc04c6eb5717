package core_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/engine/objstore"
	"github.com/pico/pico/engine/storetest"
	"github.com/pico/pico/engine/vfstest"
	"github.com/pico/pico/internal/batch"
)

func TestAcknowledgedAppendsSurviveACrashAndARestart(t *testing.T) {
	onBothForms(t, func(r *rig) {
		a, b := r.start(), r.create()
		r.put(a, plain("one", "two"))
		r.put(b, plain("other"))
		if got, want := r.put(a, plain("three")), (core.Receipt{Offset: 2, Next: 3}); got != want {
			r.Fatalf("got %+v, want %+v", got, want)
		}
		r.crashAndOpen()
		r.put(a, plain("four"))
		r.restart()
		r.want(a, "0:one", "1:two", "2:three", "3:four")
		r.want(b, "0:other")
	})
}

func TestOnlyTheOffsetAndEpochOfABatchChange(t *testing.T) {
	onBothForms(t, func(r *rig) {
		id := r.start()
		r.put(id, plain("first"))
		r.restart()
		a := sequenced(0, "second")
		sent := slices.Clone(a.Batch)
		r.put(id, a)
		if !slices.Equal(a.Batch, sent) {
			r.Fatal("the caller's batch was changed")
		}
		clear(a.Batch) // the engine has its own copy
		batch.Batch(sent).SetBaseOffset(1)
		batch.Batch(sent).SetLeaderEpoch(1)
		page, err := r.read(id, 1)
		r.must(err)
		if got := slices.Concat(page.Batches...); !slices.Equal(got, sent) {
			r.Fatalf("read % x\nwant % x", got, sent)
		}
	})
}

func TestMalformedAppendsAreRefused(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		id, good := r.start(), plain("x").Batch
		for _, data := range [][]byte{nil, []byte("text"), good[:len(good)-1], slices.Concat(good, good), core.NewBatch()} {
			r.wantError(r.Submit(r.Context(), id, core.Append{Batch: data}).Refused(), core.ErrInvalid)
		}
		r.wantError(r.Submit(r.Context(), id+1, plain("x")).Refused(), core.ErrNotFound)
		r.want(id)
	})
}

func TestNothingIsReadableOrAcknowledgedBeforeItIsConfirmed(t *testing.T) {
	onBothForms(t, func(r *rig) {
		id, release := r.start(), make(chan struct{})
		if r.disk != nil {
			r.disk.SetHook(func(op vfstest.Op, _ string) error {
				if op == vfstest.Sync {
					<-release
				}
				return nil
			})
		}
		r.catalog.on("Confirm", func(_ context.Context, run func() error) error { <-release; return run() })
		p := r.submit(id, plain("x"))
		_, early := outcome(p)
		seen := r.contents(id)
		close(release)
		r.wantError(early, core.ErrUnknownOutcome)
		if len(seen) > 0 {
			r.Fatalf("read %q before it was durable", seen)
		}
		_, err := outcome(p)
		r.must(err)
		r.want(id, "0:x")
	})
}

func TestEntriesAreConfirmedOnlyUpToTheFirstThatIsNotStored(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		a, b := r.start(), r.create()
		mend := r.failPuts("/00000000000000000001")
		first, second := r.submit(a, plain("a")), r.submit(b, plain("b"))
		log, prefix := r.lastLog()
		if stored := r.keys(prefix); len(stored) != 2 || log.Confirmed != 0 {
			r.Fatalf("stored %q and confirmed %d; want the head and entry 2, and 0", stored, log.Confirmed)
		}
		r.wantUnanswered(first)
		r.wantUnanswered(second)
		r.want(b)

		mend()
		pass(time.Second)
		r.want(a, "0:a")
		r.want(b, "0:b")
		if log, _ = r.lastLog(); log.Confirmed != 2 {
			r.Fatalf("confirmed %d, want 2: the failed entry keeps its number", log.Confirmed)
		}
	})
}

func TestAnAppendCostsOneWriteAndNoOtherMetadata(t *testing.T) {
	onBothForms(t, func(r *rig) {
		id := r.start()
		r.put(id, plain("loads the stream"))
		var calls []string
		var syncs atomic.Int32
		r.catalog.setHook(func(_ context.Context, method string, run func() error) error {
			calls = append(calls, method)
			return run()
		})
		wantCalls, wantPuts, wantSyncs := []string{"Confirm"}, r.store.Count(storetest.Put, "")+1, int32(0)
		if r.disk != nil {
			wantCalls, wantPuts, wantSyncs = nil, wantPuts-1, 1
			r.disk.SetHook(func(op vfstest.Op, _ string) error {
				if op == vfstest.Sync || op == vfstest.SyncDir {
					syncs.Add(1)
				}
				return nil
			})
		}
		for range 4 {
			a := plain("x")
			a.More = true
			r.submit(id, a)
		}
		r.put(id, plain("last"))
		if puts := r.store.Count(storetest.Put, ""); puts != wantPuts || syncs.Load() != wantSyncs || !slices.Equal(calls, wantCalls) {
			r.Fatalf("%d puts, %d syncs, calls %q; want %d, %d, %q", puts, syncs.Load(), calls, wantPuts, wantSyncs, wantCalls)
		}
	})
}

func TestAnAppendThatPromisesMoreLeavesWithoutIt(t *testing.T) {
	onBothForms(t, func(r *rig) {
		id, a, began := r.start(), plain("x"), time.Now()
		a.More = true
		if r.put(id, a); time.Since(began) != time.Millisecond {
			r.Fatalf("it took %v", time.Since(began))
		}
	})
}

func TestPacing(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		store, err := objstore.Open(r.Context(), "mem://?batchInterval=100")
		r.must(err)
		r.store = storetest.NewFaulty(store)
		id := r.start()
		puts := func() int { return r.store.Count(storetest.Put, "logs/") }

		began := time.Now()
		if r.put(id, plain("quiet")); time.Since(began) > time.Millisecond {
			r.Fatalf("an append to a quiet node took %v", time.Since(began))
		}
		before := puts()
		for range 200 {
			r.submit(id, plain("busy"))
			pass(5 * time.Millisecond)
		}
		if got := puts() - before; got != 10 {
			r.Fatalf("a busy second took %d PUTs, want 10", got)
		}
		began = time.Now()
		if r.put(id, plain(filler(8<<20))); time.Since(began) > 0 {
			r.Fatalf("a full entry waited %v", time.Since(began))
		}
	})
}

func TestARepeatGetsTheFirstOffset(t *testing.T) {
	onBothForms(t, func(r *rig) {
		id := r.start()
		for i := range int32(6) {
			r.put(id, sequenced(i, "x"))
		}
		for _, between := range []func(){func() {}, r.crashAndOpen, r.restart} {
			between()
			for i := int32(1); i < 6; i++ {
				if got := r.put(id, sequenced(i, "x")); got.Offset != int64(i) || !got.Duplicate {
					r.Fatalf("sequence %d again: %+v", i, got)
				}
			}
			for _, sequence := range []int32{0, 7} {
				_, err := r.Append(r.Context(), id, sequenced(sequence, "x"))
				r.wantError(err, core.ErrSequence)
			}
		}
		if got := len(r.contents(id)); got != 6 {
			r.Fatalf("%d records, want 6", got)
		}
	})
}

func TestAnAnswerThatRestsOnAnAppendInFlightWaitsForIt(t *testing.T) {
	closing := sequenced(0, "x")
	closing.Close = true
	matching := plain("y")
	matching.Match = new(int64(0))
	for name, c := range map[string]struct {
		first, second core.Append
		want          error
	}{
		"duplicate":    {sequenced(0, "x"), sequenced(0, "x"), nil},
		"closed":       {closing, plain("y"), core.ErrClosed},
		"closed again": {closing, core.Append{Close: true}, nil},
		"match failed": {plain("x"), matching, core.ErrMismatch},
	} {
		t.Run(name, func(t *testing.T) {
			onBothForms(t, func(r *rig) {
				id := r.start()
				mend := r.failLog()
				r.submit(id, c.first)
				second := r.submit(id, c.second)
				r.must(second.Refused())
				r.wantUnanswered(second)
				mend()
				if _, err := second.Wait(r.Context()); !errors.Is(err, c.want) {
					r.Fatalf("got %v, want %v", err, c.want)
				}
				r.want(id, "0:x")
			})
		})
	}
}

func TestClosingIsAsDurableAsRecords(t *testing.T) {
	onBothForms(t, func(r *rig) {
		id := r.start()
		r.put(id, plain("x"))
		r.put(id, core.Append{Close: true})
		for _, between := range []func(){func() {}, r.crashAndOpen, r.restart} {
			between()
			_, err := r.Append(r.Context(), id, plain("y"))
			r.wantError(err, core.ErrClosed)
			if info, _ := r.Stat(r.Context(), id); info != (core.StreamInfo{End: 1, Stable: 1, Closed: true}) {
				r.Fatalf("got %+v", info)
			}
		}
	})
}

func TestAFailingLogRefusesNewAppendsAndGoesOnWhenItIsBack(t *testing.T) {
	onBothForms(t, func(r *rig) {
		id := r.start()
		r.put(id, sequenced(0, "before"))
		mend := r.failLog()
		admitted := r.submit(id, sequenced(1, "during"))
		pass(3 * time.Second)

		r.wantError(r.Ready(), core.ErrUnavailable, errInjected.Error())
		r.wantError(r.submit(id, plain("refused")).Refused(), core.ErrUnavailable)
		repeat := r.submit(id, sequenced(1, "during"))
		r.must(repeat.Refused()) // "not written" would be untrue
		r.wantUnanswered(repeat)
		if _, err := outcome(admitted); !errors.Is(err, core.ErrUnknownOutcome) || errors.Is(err, core.ErrUnavailable) {
			r.Fatalf("got %v, want only an unknown outcome", err)
		}
		r.want(id, "0:before")

		mend()
		pass(2 * time.Second)
		r.must(r.Ready())
		if got, err := outcome(repeat); err != nil || got.Offset != 1 {
			r.Fatalf("the repeat got %+v, %v", got, err)
		}
		r.put(id, plain("after"))
		r.crashAndOpen()
		r.want(id, "0:before", "1:during", "2:after")
	})
}

func TestWritersWaitWhenMemoryIsSpent(t *testing.T) {
	onBothForms(t, func(r *rig) {
		r.config.LogCacheBytes = 1 << 20
		id, value := r.start(), filler(100<<10)
		r.catalog.fail("Commit")
		for range 10 {
			r.put(id, plain(value))
		}
		ctx, cancel := context.WithTimeout(r.Context(), time.Second)
		defer cancel()
		r.wantError(r.Submit(ctx, id, plain(value)).Refused(), core.ErrUnavailable)

		done := make(chan error, 1)
		go func() {
			_, err := r.Append(r.Context(), id, plain(filler(2<<20))) // more than the whole budget
			done <- err
		}()
		if pass(time.Second); len(done) > 0 {
			r.Fatalf("it did not wait: %v", <-done)
		}
		r.catalog.setHook(nil)
		if pass(2 * time.Second); len(done) == 0 {
			r.Fatal("it still waits")
		}
		r.must(<-done)
		if got := len(r.contents(id)); got != 11 {
			r.Fatalf("%d records, want 11", got)
		}
	})
}

func TestCloseFinishesWhatWasAdmitted(t *testing.T) {
	onBothForms(t, func(r *rig) {
		id := r.start()
		mend := r.failLog()
		p := r.submit(id, plain("admitted"))
		closed := make(chan error)
		go func() { closed <- r.Close(r.Context()) }()
		synctest.Wait()
		r.wantError(r.submit(id, plain("late")).Refused(), core.ErrNotOwner)
		mend()
		r.must(<-closed)
		_, err := outcome(p)
		r.must(errors.Join(err, r.Err()))
		if log, _ := r.lastLog(); log.State != catalog.LogRecovered || log.OwnedShards != 0 || r.row(id).End != 1 {
			r.Fatalf("the log is left as %+v, and the stream as %+v", log, r.row(id))
		}
	})
}

func TestProducersExpireByTheServersClock(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		id := r.start()
		r.put(id, sequenced(0, "stamped in 1970"))
		r.must(r.Trim(r.Context(), id, 1))
		for hours, wantKnown := range []bool{true, false} {
			pass(23 * time.Hour)
			r.put(id, plain(fmt.Sprint(hours)))
			r.restart()
			if got := r.put(id, sequenced(0, "again")); got.Duplicate != wantKnown {
				r.Fatalf("after %d hours: %+v", 23*(hours+1), got)
			}
		}
		if got := strings.Join(r.contents(id), " "); got != "1:0 2:1 3:again" {
			r.Fatal(got)
		}
	})
}

func TestAFailingLogStillKnowsARepeatOnAStreamThatIsNotLoaded(t *testing.T) {
	onBothForms(t, func(r *rig) {
		id, other := r.start(), r.create()
		r.put(id, sequenced(0, "durable, its answer lost"))
		r.crashAndOpen()
		r.failLog()
		r.submit(other, plain("x"))
		pass(3 * time.Second)
		if receipt := r.put(id, sequenced(0, "durable, its answer lost")); !receipt.Duplicate {
			r.Fatalf("got %+v", receipt)
		}
	})
}
