package core_test

import (
	"math"
	"testing"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/engine/repair"
	"github.com/pico/pico/internal/checktest"
)

func TestArgumentsThatCannotWorkAreRefusedAndDoNoHarm(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		id := r.start()
		for _, c := range []core.Compaction{{DirtyRatio: math.NaN()}, {DirtyRatio: math.Inf(1)}, {MinLagMs: -1}} {
			r.wantError(r.SetPolicy(r.Context(), id, core.Policy{Compaction: &c}), core.ErrInvalid)
		}
		for _, shard := range []int{-1, catalog.Shards} {
			r.wantError(checktest.ErrorOf(r.Lease(shard)), core.ErrInvalid)
			r.wantError(r.Claim([]int{shard}), core.ErrInvalid)
			r.wantError(r.Release([]int{shard}), core.ErrInvalid)
		}
		if _, err := core.Open(r.Context(), core.Config{Store: r.store, LogStore: storeNamed(""), Catalog: r.catalog}, core.Node{}); err == nil {
			r.Error("a log's store with no URL was taken")
		}
		if _, err := repair.Restore(r.Context(), repair.RestoreConfig{}); err == nil {
			r.Error("nothing was restored")
		}
		r.put(id, plain("a"))
		r.checkpoint()
		r.must(checktest.ErrorOf(repair.Check(r.Context(), repair.CheckConfig{Store: r.store, Catalog: r.catalog})))
	})
}
