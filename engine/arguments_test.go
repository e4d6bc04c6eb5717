package engine_test

import (
	"math"
	"testing"

	"github.com/pico/pico/engine"
	"github.com/pico/pico/internal/catalog"
)

func TestArgumentsThatCannotWorkAreRefusedAndDoNoHarm(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		id := r.start()
		for _, c := range []engine.Compaction{{DirtyRatio: math.NaN()}, {DirtyRatio: math.Inf(1)}, {MinLagMs: -1}} {
			r.wantError(r.SetPolicy(r.Context(), id, engine.Policy{Compaction: &c}), engine.ErrInvalid)
		}
		for _, shard := range []int{-1, catalog.Shards} {
			r.wantError(errorOf(r.Wiring().Lease(shard)), engine.ErrInvalid)
			r.wantError(r.Wiring().Claim([]int{shard}), engine.ErrInvalid)
			r.wantError(r.Wiring().Release([]int{shard}), engine.ErrInvalid)
		}
		if _, err := engine.Open(r.Context(), engine.Config{Store: r.store, LogStore: storeNamed(""), Catalog: r.catalog}); err == nil {
			r.Error("a log's store with no URL was taken")
		}
		if _, err := engine.Restore(r.Context(), engine.RestoreConfig{}); err == nil {
			r.Error("nothing was restored")
		}
		r.put(id, plain("a"))
		r.checkpoint()
		r.must(errorOf(engine.Check(r.Context(), engine.CheckConfig{Store: r.store, Catalog: r.catalog})))
	})
}
