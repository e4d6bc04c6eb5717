package core_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/engine/repair"
	"github.com/pico/pico/internal/batch"
)

const briefProducers = 600

func brief(id int64, sequence int32) core.Append {
	return core.Append{Batch: batch.Build(records("v"), batch.Options{Producer: &batch.Producer{ID: id, Sequence: sequence}})}
}

// writeBriefly has many producers and writers append once each, and then go silent for two checkpoints.
func (r *rig) writeBriefly(id core.StreamID) {
	for producer := range int64(briefProducers) {
		r.Submit(r.Context(), id, brief(producer, 0))
	}
	for writer := range briefProducers {
		a := plain("v")
		a.Writer.Name = fmt.Sprint(writer)
		r.Submit(r.Context(), id, a)
	}
	for range 2 {
		r.checkpoint()
		r.put(id, plain("other"))
	}
	r.checkpoint()
}

func (r *rig) hasArchive(id core.StreamID) bool {
	archives, err := r.catalog.Archives(r.Context(), []core.StreamID{id})
	r.must(err)
	return len(archives) > 0
}

func TestArchivedProducersAreStillKnown(t *testing.T) {
	onBothForms(t, func(r *rig) {
		id := r.start()
		r.writeBriefly(id)
		if size := len(r.row(id).State); size > 100 || !r.hasArchive(id) {
			r.Fatalf("the row's state has %d bytes", size)
		}
		r.put(id, brief(3, 1))
		check := func() {
			r.Helper()
			for _, producer := range []int64{0, 3, briefProducers - 1} {
				if got := r.put(id, brief(producer, 0)); !got.Duplicate || got.Offset != producer {
					r.Fatalf("producer %d's repeat got %+v", producer, got)
				}
			}
			_, err := r.Append(r.Context(), id, brief(9, 5))
			r.wantError(err, core.ErrSequence)
			repeat := plain("v")
			repeat.Writer.Name = "17"
			if got := r.put(id, repeat); !got.Duplicate || got.Offset != briefProducers+17 {
				r.Fatalf("the writer's repeat got %+v", got)
			}
		}
		check()
		r.crashAndOpen()
		check()
		r.must(r.Close(r.Context()))
		r.destroyCatalog()
		r.restore(repair.RestoreConfig{})
		check()
		pass(8 * 24 * time.Hour)
		if r.hasArchive(id) || len(r.row(id).State) > 0 {
			r.Fatal("the archive has not expired")
		}
	})
}

type withoutArchives struct{ catalog.Catalog }

func (withoutArchives) Archives(context.Context, []catalog.StreamID) (map[catalog.StreamID][]byte, error) {
	return map[catalog.StreamID][]byte{}, nil
}

func TestALostArchiveIsAFault(t *testing.T) {
	onBothForms(t, func(r *rig) {
		r.writeBriefly(r.start())
		r.wantSound()
		summary, err := repair.Check(r.Context(), repair.CheckConfig{Store: r.store, Catalog: withoutArchives{r.catalog}})
		if err != nil || summary.Faults != 1 {
			r.Fatalf("got %+v, %v", summary, err)
		}
	})
}

func TestNoArchiveIsMadeWhileAnOlderPicoRuns(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		r.catalog.on("RaiseFormat", func(context.Context, func() error) error { return nil })
		id := r.start()
		if r.writeBriefly(id); r.hasArchive(id) {
			r.Fatal("there is an archive")
		}
	})
}

func TestSpareMemoryMakesCheckpointsOfManyStreamsRarer(t *testing.T) {
	checkpoints := func(spare int64, streams, rounds int) (count int64) {
		withRig(t, catalog.LogObjects, func(r *rig) {
			r.config.LogCacheBytes, r.node.SpareBytes = 256<<10, spare
			r.open()
			ids := make([]core.StreamID, streams)
			for i := range ids {
				ids[i] = r.create()
			}
			var commits atomic.Int64
			r.catalog.on("Commit", func(_ context.Context, run func() error) error {
				commits.Add(1)
				return run()
			})
			// Each round is one entry of the log, however the goroutines are scheduled.
			for range rounds {
				for _, id := range ids[1:] {
					a := plain("v")
					a.More = true
					r.Submit(r.Context(), id, a)
				}
				r.put(ids[0], plain("v"))
				synctest.Wait()
			}
			pass(time.Second)
			count = commits.Load()
			r.crashAndOpen()
			if got := len(r.contents(ids[streams-1])); got != rounds {
				r.Fatalf("a stream has %d of %d records", got, rounds)
			}
		})
		return count
	}
	if usual, wide := checkpoints(0, 200, 50), checkpoints(8<<20, 200, 50); wide*8 > usual || wide == 0 {
		t.Errorf("many streams had %d checkpoints with spare memory, and %d without", wide, usual)
	}
	if usual, spare := checkpoints(0, 10, 200), checkpoints(8<<20, 10, 200); spare != usual {
		t.Errorf("few streams had %d checkpoints with spare memory, and %d without", spare, usual)
	}
}
