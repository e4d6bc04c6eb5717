package core_test

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/engine/objstore"
	"github.com/pico/pico/engine/storetest"
	"github.com/pico/pico/internal/checktest"
)

func (r *rig) wantForeign(mention string) {
	r.Helper()
	before := r.keys("")
	_, err := r.tryOpen()
	r.wantError(err, core.ErrForeignCatalog, mention)
	if after := r.keys(""); !slices.Equal(before, after) {
		r.Fatalf("the store went from %q to %q", before, after)
	}
}

func TestACatalogThatIsNotTheStoresOwnIsRefused(t *testing.T) {
	onBothForms(t, func(r *rig) {
		r.put(r.start(), plain("x"))
		r.must(r.Close(r.Context()))
		own, ownStore := r.catalog, r.store

		r.catalog = newCatalog(r.T)
		r.wantForeign(r.ClusterID())

		r.must(r.store.Delete(r.Context(), r.keys("markers/")))
		r.wantForeign("data/")

		r.catalog, r.store = own, storetest.NewFaulty(objstore.NewMemory())
		r.wantForeign("is not in")
		r.store = ownStore
	})
}

// backUp copies a database, as a snapshot of its disk would.
func (r *rig) backUp(folder string) (url string) {
	r.Helper()
	backup := filepath.Join(r.TempDir(), "backup")
	r.must(os.CopyFS(backup, os.DirFS(folder)))
	return "sqlite:" + filepath.Join(backup, "meta.db")
}

func TestARestoredCatalogIsRefused(t *testing.T) {
	onBothForms(t, func(r *rig) {
		folder := r.TempDir()
		r.catalog = openCatalog(r.T, "sqlite:"+filepath.Join(folder, "meta.db"))
		id := r.start()
		backup := r.backUp(folder)
		r.put(id, plain("checkpointed, and dropped from the log"))
		pass(5 * time.Minute)
		r.crash(nil)
		r.catalog = openCatalog(r.T, backup)
		r.wantForeign("older backup")
	})
}

func TestACatalogThatLacksTheLogsStreamsIsRefused(t *testing.T) {
	onBothForms(t, func(r *rig) {
		folder := r.TempDir()
		r.catalog = openCatalog(r.T, "sqlite:"+filepath.Join(folder, "meta.db"))
		current, markers := r.catalog, func() []string { return r.keys("markers/") }
		r.open()
		backup, before := r.backUp(folder), markers()
		id := r.create()
		r.put(id, plain("x"))
		r.crash(nil)
		r.catalog = openCatalog(r.T, backup)
		for range 6 {
			_, err := r.tryOpen()
			r.wantError(err, core.ErrForeignCatalog)
		}
		if !slices.Equal(markers(), before) {
			r.Fatalf("the markers went from %q to %q", before, markers())
		}
		r.catalog = current
		r.open()
		r.want(id, "0:x")
	})
}

func TestACopyOfTheCatalogThatHasLivedLongElsewhereIsRefused(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		folder := r.TempDir()
		r.catalog = openCatalog(r.T, "sqlite:"+filepath.Join(folder, "meta.db"))
		r.start()
		r.must(r.Close(r.Context()))
		fork := openCatalog(r.T, r.backUp(folder))
		r.open()
		r.must(r.Close(r.Context()))
		for stored := range int64(300) {
			_, err := fork.IssueStamp(r.Context(), "elsewhere", stored)
			r.must(err)
		}
		r.catalog = fork
		r.wantForeign("in use elsewhere")
	})
}

func TestMarkersThatCouldNotBeStoredDoNotLockTheCatalogOut(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		id := r.start()
		r.put(id, plain("x"))
		r.failPuts("markers/")
		pass(10 * time.Minute)
		if cluster, err := r.catalog.Cluster(r.Context()); err != nil || len(cluster.Stamps) != 2 {
			r.Fatalf("%d markers were issued (%v); want the start's, and one that waits", len(cluster.Stamps), err)
		}
		abandon(r.Engine)
		for range 300 {
			_, err := r.tryOpen()
			r.wantError(err, errInjected)
		}
		r.crashAndOpen()
		r.want(id, "0:x")
	})
}

func TestACopyOfTheCatalogInUseElsewhereStopsTheDeletes(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		folder := r.TempDir()
		r.catalog = openCatalog(r.T, "sqlite:"+filepath.Join(folder, "meta.db"))
		id := r.start()
		r.put(id, plain("x"))
		first, copied := r.Engine, openCatalog(r.T, r.backUp(folder))
		r.catalog = copied
		r.open()
		abandon(r.Engine)

		pass(5 * time.Minute)
		r.wantError(first.Err(), core.ErrForeignCatalog)
		if deletes := r.store.Count(storetest.Delete, ""); deletes > 0 {
			r.Fatalf("%d keys were deleted", deletes)
		}
	})
}

func TestABackupFromBeforeTheLastStartIsRefused(t *testing.T) {
	for name, lived := range map[string]bool{"unused": false, "with a marker of the same number": true} {
		t.Run(name, func(t *testing.T) {
			withRig(t, catalog.LogObjects, func(r *rig) {
				folder := r.TempDir()
				r.catalog = openCatalog(r.T, "sqlite:"+filepath.Join(folder, "meta.db"))
				id := r.start()
				r.must(r.Close(r.Context()))
				current, backup := r.catalog, openCatalog(r.T, r.backUp(folder))
				if lived {
					mend := r.failPuts("markers/")
					r.catalog = backup
					r.wantError(checktest.ErrorOf(r.tryOpen()), errInjected)
					mend()
				}
				r.catalog = current
				r.open()
				r.put(id, plain("only in the log"))
				r.crash(nil)
				r.catalog = backup
				r.wantForeign("did not issue")
			})
		})
	}
}
