package core_test

import (
	"strings"
	"testing"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/objstore"
	"github.com/pico/pico/engine/repair"
	"github.com/pico/pico/engine/storage"
	"github.com/pico/pico/engine/storetest"
	"github.com/pico/pico/internal/checktest"
)

func (r *rig) copyFrom(from storage.Store) error {
	return checktest.ErrorOf(repair.Copy(r.Context(), from, r.store, func(int64, int64) {}))
}

func (r *rig) wantMention(err error, mention string) {
	r.Helper()
	if err == nil || !strings.Contains(err.Error(), mention) {
		r.Fatalf("got error %v, want one that mentions %q", err, mention)
	}
}

func TestACopyOfADirectoryIsUsableOnlyOnceItIsFinished(t *testing.T) {
	withRig(t, catalog.LogSegments, func(r *rig) {
		id := r.start()
		r.put(id, plain("a"))
		r.restart()
		r.put(id, plain("b"))
		r.must(r.Close(r.Context()))
		directory, original := r.store, r.catalog
		r.disk, r.store = nil, storetest.NewFaulty(objstore.NewMemory())

		for _, failing := range []string{"data/", "-JOURNAL"} {
			mend := r.failPuts(failing)
			r.wantError(r.copyFrom(directory), errInjected)
			mend()
			for _, r.catalog = range []*hookedCatalog{original, newCatalog(r.T)} {
				r.wantForeign("unfinished copy")
				_, _, err := r.tryRestore(repair.RestoreConfig{DryRun: true})
				r.wantMention(err, "unfinished copy")
			}
		}
		other := &rig{T: r.T, catalog: newCatalog(r.T), store: storetest.NewFaulty(objstore.NewMemory())}
		other.open()
		r.must(other.Close(r.Context()))
		r.wantMention(r.copyFrom(other.store), "already in use")

		before := r.store.Count(storetest.Put, "data/")
		r.must(r.copyFrom(directory))
		checktest.Equal(r.T, "data objects that were copied twice", r.store.Count(storetest.Put, "data/")-before, 0)
		r.catalog = original
		r.open()
		r.put(id, plain("c"))
		r.want(id, "0:a", "1:b", "2:c")
		r.wantMention(r.copyFrom(directory), "already in use")
	})
}

func TestAStoreThatHasNotStoppedCleanlyIsNotCopied(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		r.put(r.start(), plain("a"))
		source := r.store
		r.store = storetest.NewFaulty(storeNamed("s3://other"))
		r.wantMention(r.copyFrom(source), "has not stopped cleanly")
		checktest.Equal(r.T, "objects in the destination", len(r.keys("")), 0)
	})
}
