package core_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/internal/batch"
)

// keyed is an append of records such as "k=v", the tombstone "k", and "=v" with no key.
func keyed(codec batch.Codec, pairs ...string) core.Append {
	all := make([]batch.Record, len(pairs))
	for i, pair := range pairs {
		key, value, alive := strings.Cut(pair, "=")
		all[i] = batch.Record{Timestamp: time.Now().UnixMilli() - int64(i), Headers: []batch.Header{{Key: "h", Value: []byte(pair)}}}
		if key != "" {
			all[i].Key = []byte(key)
		}
		if alive {
			all[i].Value = []byte(value)
		}
	}
	return core.Append{Batch: batch.Build(all, batch.Options{Codec: codec})}
}

func (r *rig) startCompacted(rule core.Compaction) core.StreamID {
	r.Helper()
	r.open()
	return r.createWith(core.Policy{Compaction: &rule})
}

func (r *rig) allRecords(id core.StreamID) (all []core.Record) {
	r.Helper()
	page, err := r.read(id, 0)
	r.must(err)
	for record, err := range page.Records(0) {
		r.must(err)
		all = append(all, record)
	}
	return all
}

func TestCompactionChangesNothingOfWhatItKeeps(t *testing.T) {
	for _, codec := range []batch.Codec{batch.None, batch.Gzip, batch.Snappy, batch.LZ4, batch.Zstd} {
		withRig(t, catalog.LogObjects, func(r *rig) {
			id := r.startCompacted(core.Compaction{TombstoneMs: time.Hour.Milliseconds()})
			r.put(id, keyed(codec, "a=1", "b=1", "=no key", "c=1"))
			r.put(id, keyed(codec, "c=2"))
			r.put(id, keyed(codec, "a=", "c"))
			before := r.allRecords(id)
			pass(3 * time.Minute)
			if diff := cmp.Diff([]core.Record{before[1], before[5], before[6]}, r.allRecords(id)); diff != "" {
				r.Fatalf("%v: (-want +got)\n%s", codec, diff)
			}
			if page, _ := r.read(id, 0); batch.Batch(page.Batches[0]).Codec() != codec {
				r.Fatalf("%v has become %v", codec, batch.Batch(page.Batches[0]).Codec())
			}
			r.restart()
			pass(55 * time.Minute)
			r.want(id, "1:1", "5:", "6:")
			pass(5 * time.Minute)
			r.want(id, "1:1", "5:")
			r.wantSound()
		})
	}
}

func TestTheLastBatchStaysSoThatAReaderReachesTheEnd(t *testing.T) {
	onBothForms(t, func(r *rig) {
		id := r.startCompacted(core.Compaction{})
		r.put(id, keyed(batch.Zstd, "a=1"))
		r.put(id, keyed(batch.Zstd, "a"))
		pass(5 * time.Minute)
		page, err := r.read(id, 0)
		if r.must(err); page.Bytes != batch.HeaderSize || batch.Batch(page.Batches[0]).NextOffset() != 2 {
			r.Fatalf("got %+v", page)
		}
		r.put(id, keyed(batch.None, "b=1"))
		pass(5 * time.Minute)
		if r.want(id, "2:1"); len(r.extents(id)) > 2 {
			r.Fatalf("it has %+v", r.extents(id))
		}
		r.wantSound()
	})
}

func TestWhenAPassIsDue(t *testing.T) {
	const hour, lots = int64(time.Hour / time.Millisecond), 1 << 40
	const never = 5 * time.Hour
	for name, c := range map[string]struct {
		rule  core.Compaction
		after time.Duration
	}{
		"at once":           {core.Compaction{}, 3 * time.Minute},
		"least lag":         {core.Compaction{MinLagMs: 2 * hour}, 2 * time.Hour},
		"too little dirty":  {core.Compaction{DirtyRatio: 0.9}, never},
		"most lag":          {core.Compaction{DirtyRatio: 0.9, MaxLagMs: 3 * hour}, 3 * time.Hour},
		"gathering":         {core.Compaction{GatherBytes: lots, GatherMs: hour / 2}, 30 * time.Minute},
		"gathering at most": {core.Compaction{GatherBytes: lots, GatherMs: catalog.Never}, time.Hour},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, catalog.LogObjects, func(r *rig) {
				id := r.startCompacted(c.rule)
				r.put(id, keyed(batch.None, "a=1", "b=1", "c=1"))
				pass(4 * time.Hour)
				r.put(id, keyed(batch.None, "a=2"))
				began := time.Now()
				for len(r.contents(id)) == 4 && time.Since(began) < never {
					pass(time.Minute)
				}
				took := time.Since(began)
				if (took-c.after).Abs() > 3*time.Minute || took < c.after && c.after > 3*time.Minute {
					r.Fatalf("it took %v, want %v", took, c.after)
				}
			})
		})
	}
}

func TestMoreKeysThanTheMapHoldsTakeMorePasses(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		r.config.KeyMapBytes = 512
		id := r.startCompacted(core.Compaction{})
		var want []string
		for round := range 3 {
			var pairs []string
			want = nil
			for key := range 50 {
				pairs, want = append(pairs, fmt.Sprint(key, "=", round)), append(want, fmt.Sprint(50*round+key, ":", round))
			}
			r.put(id, keyed(batch.LZ4, pairs...))
		}
		swaps := 0
		r.catalog.on("Swap", func(_ context.Context, run func() error) error {
			swaps++
			return run()
		})
		pass(3 * time.Minute)
		if r.want(id, want...); swaps < 5 {
			r.Fatalf("it made %d swaps", swaps)
		}
	})
}

// loseFirstSwap has each rewrite's first swap refused, as if another had come between.
type loseFirstSwap struct{ catalog.Catalog }

func (c loseFirstSwap) Swap(ctx context.Context, r catalog.Rewrite) (int, error) {
	if len(r.Swaps) > 0 {
		r.Swaps[0].Old[0].Object.Key = "data/other"
	}
	return c.Catalog.Swap(ctx, r)
}

func TestATombstoneOutlastsWhatItHidesWhenAPassIsCutShort(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		r.catalog.Catalog = loseFirstSwap{r.catalog.Catalog}
		id := r.start()
		for _, pair := range []string{"a=1", "b=", "a"} {
			r.put(id, keyed(batch.None, pair, "="+filler(300<<10)))
			r.checkpoint()
		}
		r.must(r.SetPolicy(r.Context(), id, core.Policy{Compaction: &core.Compaction{}}))
		pass(10 * time.Minute)
		if got := r.contents(id); len(got) != 6 {
			r.Fatalf("it holds %.8q", got)
		}
	})
}

func TestCompactionThatWasSwitchedOffMeanwhileRemovesNothing(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		id := r.startCompacted(core.Compaction{})
		r.put(id, keyed(batch.None, "a=1", "a=2"))
		r.catalog.on("Swap", func(ctx context.Context, run func() error) error {
			r.must(r.SetPolicy(ctx, id, core.Policy{}))
			return run()
		})
		pass(5 * time.Minute)
		r.want(id, "0:1", "1:2")
	})
}

func TestARecordFromTheFutureHoldsCompactionUpOnlyWhileItIsThere(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		id := r.startCompacted(core.Compaction{MinLagMs: 1000})
		r.put(id, aged(-1000*time.Hour, "future"))
		r.put(id, keyed(batch.None, "a=1", "a=2"))
		pass(5 * time.Minute)
		r.want(id, "0:future", "1:1", "2:2")
		r.must(r.Trim(r.Context(), id, 1))
		pass(5 * time.Minute)
		r.want(id, "2:2")
	})
}

func TestARunThatCompactionEmptiesLeavesNoHole(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		id := r.startCompacted(core.Compaction{})
		r.put(id, keyed(batch.None, "a="+filler(1<<20)))
		r.put(id, keyed(batch.None, "a=2"))
		pass(3 * time.Minute)
		r.restart()
		r.want(id, "1:2")
		r.wantSound()
	})
}

func TestARecordThatIsNotCheckpointedHidesNothing(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		r.node.CheckpointInterval = time.Hour
		id := r.startCompacted(core.Compaction{})
		r.put(id, keyed(batch.None, "a=1", "b=1", "b=2"))
		r.must(r.Checkpoint(r.Context()))
		r.put(id, keyed(batch.None, "a=2"))
		pass(5 * time.Minute)
		r.want(id, "0:1", "2:2", "3:2")
	})
}
