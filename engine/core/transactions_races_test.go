package core_test

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/internal/batch"
)

// firstExtentStays refuses compaction's swap of a stream's first extent, and makes the others.
type firstExtentStays struct {
	catalog.Catalog
	refusing *atomic.Bool
}

func (c firstExtentStays) Swap(ctx context.Context, r catalog.Rewrite) (int, error) {
	if r.Under != nil && c.refusing.Load() {
		r.Swaps = slices.DeleteFunc(slices.Clone(r.Swaps), func(s catalog.Swap) bool { return s.Old[0].Start == 0 })
	}
	return c.Catalog.Swap(ctx, r)
}

func TestAMarkerOutlastsRecordsWhoseSwapIsRefused(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		refusing := new(atomic.Bool)
		r.catalog.Catalog = firstExtentStays{r.catalog.Catalog, refusing}
		id := r.startCompacted(core.Compaction{TombstoneMs: time.Minute.Milliseconds()})
		p := r.transactor(id, 1).write("a=1")
		r.checkpoint()
		// A large extent that does not change puts the record and its marker in different swaps.
		large := filler(300 << 10) // its header has it again
		r.put(id, keyed(batch.None, "b="+large))
		r.checkpoint()
		p.end(true)
		pass(3 * time.Minute)

		refusing.Store(true)
		r.put(id, keyed(batch.None, "a=2"))
		pass(5 * time.Minute) // one pass gives the marker a horizon, and others come after that
		r.restart()           // so that the store answers, and not the tail
		if r.want(id, "0:1", "1:"+large, "3:2"); r.markers(id) != 1 {
			r.Fatal("the marker has gone before its record")
		}

		refusing.Store(false)
		pass(5 * time.Minute)
		if r.want(id, "1:"+large, "3:2"); r.markers(id) != 0 {
			r.Fatal("the marker stays, though its record has gone")
		}
	})
}

// The tail still remembers the abort. A consumer that heard of it would wait for its marker
// in vain, and skip what the producer has committed since.
func TestARecentAbortIsNotListedOnceCompactionHasDroppedItsMarker(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		r.config = core.Config{UpkeepInterval: time.Second}
		id := r.startCompacted(core.Compaction{})
		r.transactor(id, 1).write("a=lost").end(false).write("a=1").end(true)
		pass(5 * time.Second) // enough for two passes, and not for the tail to be evicted
		if got := r.markers(id); got != 1 {
			r.Fatalf("%d markers, want only the commit's", got)
		}
		r.wantCommitted(id, "2:a=1")
	})
}
