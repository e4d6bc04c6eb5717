package core_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/engine/storetest"
	"github.com/pico/pico/internal/batch"
	"github.com/pico/pico/internal/checktest"
)

// warmAndCold checks the same thing from memory, and from data objects.
func (r *rig) warmAndCold(check func()) {
	check()
	r.restart()
	check()
}

func (r *rig) gets() int { return r.store.Count(storetest.Get, "data/") }

func TestLimitsCutOnlyTheEndOfAPage(t *testing.T) {
	onBothForms(t, func(r *rig) {
		id, size := r.start(), len(plain("a", "b").Batch)
		r.put(id, plain("a", "b"))
		r.put(id, plain(filler(1000), "d"))
		r.put(id, plain("e", "f"))
		r.warmAndCold(func() {
			for _, c := range []struct {
				read     core.Read
				wantNext int64
			}{
				{core.Read{From: 0, MaxBytes: 1}, 0},
				{core.Read{From: 0, MaxBytes: 1, AtLeastOne: true}, 2},
				{core.Read{From: 1, MaxBytes: size}, 2},
				{core.Read{From: 0, MaxBytes: 3 * size}, 2}, // the third batch would fit, but not the second
				{core.Read{From: 3, MaxBytes: 1 << 20}, 6},
				{core.Read{From: 6, MaxBytes: 1 << 20}, 6},
			} {
				page, err := r.Read(r.Context(), id, c.read)
				r.must(err)
				data := slices.Concat(page.Batches...)
				if page.Next != c.wantNext || page.Bytes != len(data) || (len(data) > 0) != (c.wantNext > c.read.From) ||
					len(data) > 0 && batch.Batch(data).BaseOffset() != c.read.From/2*2 {
					r.Errorf("%+v gave %d bytes up to %d, want up to %d", c.read, page.Bytes, page.Next, c.wantNext)
				}
			}
		})
	})
}

func TestOffsetsOutsideTheStream(t *testing.T) {
	onBothForms(t, func(r *rig) {
		id := r.start()
		r.put(id, plain("a", "b", "c"))
		r.wantError(r.Trim(r.Context(), id, 4), core.ErrOutOfRange)
		r.must(r.Trim(r.Context(), id, 2))
		r.must(r.Trim(r.Context(), id, 1))
		r.warmAndCold(func() {
			for _, from := range []int64{-1, 1, 4} {
				page, err := r.read(id, from)
				if r.wantError(err, core.ErrOutOfRange); page.StreamInfo != (core.StreamInfo{Start: 2, End: 3, Stable: 3}) {
					r.Fatalf("got %+v", page.StreamInfo)
				}
			}
			r.want(id, "2:c")
		})
	})
}

func atOffsets(offsets ...int64) core.Append {
	var records []batch.Record
	for _, offset := range offsets {
		records = append(records, batch.Record{Offset: offset, Value: []byte("x")})
	}
	return core.Append{Batch: batch.Build(records, batch.Options{KeepOffsets: true}), KeepOffsets: true}
}

func TestGapsBetweenAndInsideBatches(t *testing.T) {
	onBothForms(t, func(r *rig) {
		id := r.start()
		r.put(id, atOffsets(5, 8))
		r.checkpoint()
		r.put(id, atOffsets(100))
		r.put(id, plain("next"))
		_, err := r.Append(r.Context(), id, atOffsets(101))
		r.wantError(err, core.ErrMismatch)
		r.warmAndCold(func() {
			r.want(id, "5:x", "8:x", "100:x", "101:next")
			for from, want := range map[int64]int64{0: 5, 6: 5, 9: 100, 50: 100} {
				page, err := r.read(id, from)
				if r.must(err); batch.Batch(page.Batches[0]).BaseOffset() != want {
					r.Errorf("a read from %d began at %d, want %d", from, batch.Batch(page.Batches[0]).BaseOffset(), want)
				}
			}
		})
	})
}

// holedCatalog has lost the extent that starts at hole.
type holedCatalog struct {
	catalog.Catalog
	hole int64
}

func (c holedCatalog) Extents(ctx context.Context, q catalog.ExtentQuery) ([]catalog.Extent, error) {
	extents, err := c.Catalog.Extents(ctx, q)
	return slices.DeleteFunc(extents, func(x catalog.Extent) bool { return x.Start == c.hole }), err
}

func TestAHoleIsNeverTakenForAGap(t *testing.T) {
	for hole := range int64(3) {
		withRig(t, catalog.LogObjects, func(r *rig) {
			r.catalog.Catalog = holedCatalog{r.catalog.Catalog, hole}
			id := r.start()
			for range 3 {
				r.put(id, plain("x"))
				r.restart()
			}
			if page, _ := r.read(id, 0); page.Next != hole {
				r.Fatalf("a read went on to %d, past the hole at %d", page.Next, hole)
			}
			_, err := r.read(id, hole)
			r.wantError(err, core.ErrDamaged, fmt.Sprint("offset ", hole))
		})
	}
}

func TestDamageIsAnErrorThatNamesTheObject(t *testing.T) {
	for name, harm := range map[string]func(r *rig, o catalog.Object){
		"record":  func(r *rig, o catalog.Object) { r.flipBit(o.Key, 65) },
		"index":   func(r *rig, o catalog.Object) { r.flipBit(o.Key, int(o.Size-o.TrailerSize+10)) },
		"footer":  func(r *rig, o catalog.Object) { r.flipBit(o.Key, int(o.Size-20)) },
		"missing": func(r *rig, o catalog.Object) { r.must(r.store.Delete(r.Context(), []string{o.Key})) },
		"cut":     func(r *rig, o catalog.Object) { r.must(r.store.Put(r.Context(), o.Key, [][]byte{{1}})) },
	} {
		t.Run(name, func(t *testing.T) {
			onBothForms(t, func(r *rig) {
				id := r.start()
				for _, value := range []string{"a", "b", "c"} {
					r.put(id, plain(value))
					r.restart()
				}
				damaged := r.extents(id)[1].Object
				harm(r, damaged)
				if page, err := r.read(id, 0); err != nil || page.Next != 1 {
					r.Fatalf("the read before the damage went to %d: %v", page.Next, err)
				}
				_, err := r.read(id, 1)
				r.wantError(err, core.ErrDamaged, damaged.Key)
				_, err = r.read(id, 2)
				r.must(err)
			})
		})
	}
}

func TestAStoreFaultOnAReadIsWorthAnotherTry(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		id := r.start()
		r.put(id, plain("x"))
		r.restart()
		r.store.SetHook(func(context.Context, storetest.Call, func() error) error { return errInjected })
		if page, err := r.Read(r.Context(), id, core.Read{MaxBytes: 1 << 20, TailOnly: true}); err != nil || !page.Cold {
			r.Fatalf("got %+v, %v", page, err)
		}
		_, err := r.read(id, 0)
		r.wantError(err, core.ErrUnavailable)
		r.store.SetHook(nil)
		r.want(id, "0:x")
	})
}

func (r *rig) slowGets(delay time.Duration) {
	r.store.SetHook(func(_ context.Context, call storetest.Call, run func() error) error {
		if call.Op == storetest.Get {
			time.Sleep(delay)
		}
		return run()
	})
}

func TestABudgetedReadFetchesNoLargeBatchThatDoesNotFit(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		id, large := r.start(), plain(filler(3<<20), "b", "c", "d")
		size := len(large.Batch)
		r.put(id, large)
		r.put(id, plain(filler(3<<20), "b", "c", "d"))
		r.restart()
		before, read := r.gets(), core.Read{From: 3, MaxBytes: 1 << 20, AtLeastOne: true, Budgeted: true}
		page := checktest.Must(r.Read(r.Context(), id, read))
		checktest.Equal(r.T, "the bytes, the need and the GETs", []int{page.Bytes, page.Needs, r.gets() - before}, []int{0, size, 1})
		read.MaxBytes = page.Needs
		page = checktest.Must(r.Read(r.Context(), id, read))
		checktest.Equal(r.T, "the same, with room", []int{page.Bytes, page.Needs, r.gets() - before}, []int{size, 0, 2})
	})
}

func TestReadersOfOneRunShareOneGet(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		id := r.start()
		r.put(id, plain("x"))
		r.restart()
		r.slowGets(time.Second)
		var readers sync.WaitGroup
		for range 10 {
			readers.Go(func() {
				if page, err := r.read(id, 0); err != nil || page.Next != 1 {
					r.Errorf("got %+v, %v", page, err)
				}
			})
		}
		if readers.Wait(); r.gets() != 2 {
			r.Fatalf("%d GETs, want one of the index and one of the run", r.gets())
		}
	})
}

func TestReadAheadHidesTheStoresLatency(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		const runs = 40
		id := r.start()
		for range runs {
			r.put(id, plain(filler(600<<10)))
		}
		r.restart()
		r.slowGets(time.Second)
		began := time.Now()
		for from := range int64(runs) {
			page, err := r.Read(r.Context(), id, core.Read{From: from, MaxBytes: 1, AtLeastOne: true, Ahead: 8 << 20})
			if err != nil || page.Next != from+1 {
				r.Fatalf("from %d: got up to %d, %v", from, page.Next, err)
			}
		}
		if took := time.Since(began); took > 7*time.Second || r.gets() > runs/4 {
			r.Fatalf("%d runs took %v and %d GETs", runs, took, r.gets())
		}
	})
}

func TestASlowReaderFetchesEachRunOnce(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		const runs = 60
		r.config.BlockCacheBytes = 16 << 20
		id := r.start()
		for range runs {
			r.put(id, plain(filler(600<<10)))
		}
		r.restart()
		for from := range int64(runs) {
			_, err := r.Read(r.Context(), id, core.Read{From: from, MaxBytes: 1, AtLeastOne: true, Ahead: 8 << 20})
			r.must(err)
			pass(time.Second)
		}
		if r.gets() > runs/3+3 {
			r.Fatalf("%d runs took %d GETs", runs, r.gets())
		}
	})
}

func TestTheTailIsReadFromMemoryWhileItFitsTheBudget(t *testing.T) {
	onBothForms(t, func(r *rig) {
		r.config.LogCacheBytes, r.config.BlockCacheBytes = 4<<20, 1<<20
		id, value := r.start(), filler(200<<10)
		for range 60 {
			r.put(id, plain(value))
			pass(time.Millisecond)
		}
		inMemory := func() (count int) {
			for from := range int64(60) {
				page, err := r.Read(r.Context(), id, core.Read{From: from, AtLeastOne: true, TailOnly: true})
				if r.must(err); !page.Cold {
					count++
				}
			}
			return count
		}
		if got := inMemory(); got != 20 || r.row(id).End < 50 || r.gets() > 0 {
			r.Fatalf("%d batches in memory, want the 20 that fit; checkpointed to %d, %d GETs", got, r.row(id).End, r.gets())
		}
		if r.contents(id); inMemory() != 20 {
			r.Fatal("a backfill evicted the tail")
		}
	})
}

func TestWatchersHearOfEachChange(t *testing.T) {
	onBothForms(t, func(r *rig) {
		a, b, signal := r.start(), r.create(), make(chan struct{}, 1)
		wantSignal := func(want bool, after string) {
			r.Helper()
			if pass(5 * time.Minute); (len(signal) > 0) != want {
				r.Fatalf("after %s: signal is %v", after, !want)
			} else if want {
				<-signal
			}
		}
		stopA, err := r.watch(a, signal)
		r.must(err)
		_, err = r.watch(b, signal)
		r.must(err)
		wantSignal(false, "nothing")
		r.put(a, plain("x"))
		wantSignal(true, "an append")
		stopA()
		r.put(a, plain("x"))
		wantSignal(false, "an append that is not watched")
		r.must(r.DeleteStreams(r.Context(), b))
		wantSignal(true, "a delete")
		_, err = r.watch(a, signal)
		r.must(err)
		r.must(r.Close(r.Context()))
		wantSignal(true, "the engine closed")
	})
}

func stamped(timestamps ...int64) core.Append {
	var records []batch.Record
	for _, timestamp := range timestamps {
		records = append(records, batch.Record{Timestamp: timestamp})
	}
	return core.Append{Batch: batch.Build(records, batch.Options{Codec: batch.Gzip})}
}

func TestSearchByTime(t *testing.T) {
	onBothForms(t, func(r *rig) {
		id, none := r.start(), core.Found{Offset: -1, Timestamp: -1, LeaderEpoch: -1}
		want := func(got core.Found, err error) func(core.Found) {
			return func(want core.Found) {
				if r.Helper(); err != nil || got != want {
					r.Errorf("got %+v, %v; want %+v", got, err, want)
				}
			}
		}
		want(r.FindMaxTime(r.Context(), id))(none)
		r.put(id, stamped(2, 4, 6, 8))
		r.put(id, stamped(50, 10))
		r.restart()
		r.put(id, stamped(9, 30, 50))
		r.warmAndCold(func() {
			want(r.FindTime(r.Context(), id, 0))(core.Found{Offset: 0, Timestamp: 2})
			want(r.FindTime(r.Context(), id, 5))(core.Found{Offset: 2, Timestamp: 6})
			want(r.FindTime(r.Context(), id, 9))(core.Found{Offset: 4, Timestamp: 50})
			want(r.FindTime(r.Context(), id, 51))(none)
			want(r.FindMaxTime(r.Context(), id))(core.Found{Offset: 4, Timestamp: 50})
		})
		r.must(r.Trim(r.Context(), id, 5))
		want(r.FindTime(r.Context(), id, 0))(core.Found{Offset: 5, Timestamp: 10})
		want(r.FindTime(r.Context(), id, 11))(core.Found{Offset: 7, Timestamp: 30, LeaderEpoch: 1})
		want(r.FindMaxTime(r.Context(), id))(core.Found{Offset: 8, Timestamp: 50, LeaderEpoch: 1})
	})
}

func (r *rig) watch(id core.StreamID, signal chan<- struct{}) (stop func(), _ error) {
	return r.OnChange(r.Context(), id, func() {
		select {
		case signal <- struct{}{}:
		default:
		}
	})
}
