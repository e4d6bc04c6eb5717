package core_test

import (
	"crypto/rand"
	"database/sql"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/engine/repair"
	"github.com/pico/pico/engine/storetest"
	"github.com/pico/pico/internal/checktest"
)

func (r *rig) journalKeys(suffix string) []string {
	return slices.DeleteFunc(r.keys("journal/"), func(key string) bool { return !strings.HasSuffix(key, suffix) })
}

func TestChangesRideInTheTrailingCopiesOfABusyLog(t *testing.T) {
	withRig(t, catalog.LogRows, func(r *rig) {
		r.config.UpkeepInterval = time.Hour
		r.node.CheckpointInterval = time.Hour
		r.open()
		before := r.store.Count(storetest.Put, "journal/")
		var last core.StreamID
		for range 1200 {
			last = checktest.Must(r.CreateStream(r.Context()))
			r.put(last, plain("a"))
			r.groupOffset(last, 1)
			pass(100 * time.Millisecond)
		}
		checktest.Equal(r.T, "PUTs of the journal's own", r.store.Count(storetest.Put, "journal/")-before, 0)
		pass(time.Minute)
		r.loseEverything()
		summary, _, err := r.tryRestore(repair.RestoreConfig{})
		r.must(err)
		checktest.Equal(r.T, "streams", summary.Streams, 1200)
		checktest.Equal(r.T, "the last offset", r.groupOffset(last), 1)
	})
}

func TestTheJournalSaysHowFarItTrails(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		r.open()
		mend := r.failPuts("journal/")
		checktest.Must(r.CreateStream(r.Context()))
		pass(time.Minute)
		checktest.Equal(r.T, "the lag", r.Stats().JournalLag, time.Minute)
		r.wantError(r.Ready(), core.ErrUnavailable, "journal")
		mend()
		pass(2 * time.Second)
		checktest.Equal(r.T, "the lag afterwards", r.Stats().JournalLag, 0)
	})
}

func TestSnapshotsBoundTheJournal(t *testing.T) {
	onBothForms(t, func(r *rig) {
		id := r.start()
		r.put(id, plain(slices.Repeat([]string{"a"}, 4000)...))
		for offset := range int64(4000) {
			r.groupOffset(id, offset)
			pass(10 * time.Second)
		}
		pass(time.Minute)
		if keys, snapshots := r.keys("journal/"), r.Stats().Snapshots; len(keys) > 250 || snapshots < 3 || snapshots > 6 {
			r.Fatalf("after %d snapshots the journal has %d objects", snapshots, len(keys))
		}
		r.loseEverything()
		r.restore(repair.RestoreConfig{})
		checktest.Equal(r.T, "the group's offset", r.groupOffset(id), 3999)
	})
}

func TestAStartMendsAJournalThatLacksAnObject(t *testing.T) {
	for _, suffix := range []string{".snapshot", ".deltas"} {
		withRig(t, catalog.LogObjects, func(r *rig) {
			id := r.start()
			r.put(id, plain("a"))
			pass(10 * time.Minute)
			keys := r.journalKeys(suffix)
			r.must(r.store.Delete(r.Context(), keys[len(keys)/2:][:1]))
			if _, _, err := r.tryRestore(repair.RestoreConfig{DryRun: true, Catalog: newCatalog(r.T)}); err == nil {
				r.Fatalf("a restore does without a %s object", suffix)
			}
			r.crashAndOpen()
			pass(time.Second)
			r.loseEverything()
			r.restore(repair.RestoreConfig{})
			r.want(id, "0:a")
		})
	}
}

// A probe of the store leaves its object behind if the delete fails.
func TestARestoreIgnoresAProbeInTheJournal(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		id := r.start()
		r.put(id, plain("a"))
		r.groupOffset(id, 1)
		pass(time.Minute)
		r.loseEverything()
		r.must(r.store.Put(r.Context(), "journal/probe-1", [][]byte{[]byte("...")}))
		r.restore(repair.RestoreConfig{})
		checktest.Equal(r.T, "the group's offset", r.groupOffset(id), 1)
	})
}

func TestAnEmptyDecisionDoesNotDamageTheJournal(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		id := r.start()
		r.put(id, plain("a"))
		pass(10 * time.Minute)
		r.Decided([]byte{})
		pass(copyTime)
		r.loseEverything()
		r.restore(repair.RestoreConfig{})
		r.want(id, "0:a")
	})
}

func TestTheCheckFindsADamagedJournal(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		r.put(r.start(), plain("a"))
		key := r.journalKeys(".snapshot")[0]
		wantFault := func(mention string) {
			if faults := r.faults(); len(faults) != 1 || !strings.Contains(faults[0].Err.Error(), mention) {
				r.Fatalf("the check found %+v", faults)
			}
		}
		r.flipBit(key, 100)
		wantFault(key)
		r.must(r.store.Delete(r.Context(), []string{key}))
		wantFault("snapshot is missing")
	})
}

func TestABackupThatIsBehindOnlyInTheJournalIsRefused(t *testing.T) {
	onBothForms(t, func(r *rig) {
		backUp := r.onFile()
		id := r.start()
		backup := backUp()
		r.must(r.DeleteStreams(r.Context(), id))
		pass(copyTime)
		r.crash(nil)
		r.catalog = openCatalog(r.T, backup)
		r.wantForeign("the journal")
		r.restore(repair.RestoreConfig{})
		r.wantError(checktest.ErrorOf(r.Stat(r.Context(), id)), core.ErrNotFound)
	})
}

// A catalog that has cut no delta, with a stamp of format 1, is what a cluster has after it has gone back to that release.
func TestAJournalFromBeforeADowngradeIsNotUsed(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		folder := r.TempDir()
		url := "sqlite:" + filepath.Join(folder, "meta.db")
		r.catalog = openCatalog(r.T, url)
		r.put(r.start(), plain("a"))
		r.must(r.Close(r.Context()))
		later := checktest.Must(r.catalog.CreateStream(r.Context()))
		stamp := checktest.Must(r.catalog.IssueStamp(r.Context(), rand.Text(), 0))
		r.must(r.store.Delete(r.Context(), r.keys("markers/")))
		r.must(r.store.Put(r.Context(), fmt.Sprintf("markers/%s/%020d-%s", r.ClusterID(), stamp.Number, stamp.Token), nil))
		db := checktest.Must(sql.Open("sqlite", filepath.Join(folder, "meta.db")))
		defer db.Close()
		checktest.Must(db.ExecContext(r.Context(), `
			DELETE FROM journal_outbox; DELETE FROM journal_deltas; UPDATE journal SET last = 0, token = 0, stored = 0, snapshot_delta = 0`))

		_, _, err := r.tryRestore(repair.RestoreConfig{Catalog: newCatalog(r.T)})
		r.wantMention(err, "with that release's pico restore")
		r.open()
		r.put(later, plain("b"))
		pass(time.Second)
		r.loseEverything()
		r.restore(repair.RestoreConfig{})
		r.want(later, "0:b")
	})
}

func TestADeletedRowLeavesAnIdleStoreWithinADay(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		id := r.start()
		r.must(r.DeleteStreams(r.Context(), id))
		pass(time.Hour)
		before := r.keys("journal/")
		pass(48 * time.Hour)
		if kept := slices.DeleteFunc(r.keys("journal/"), func(key string) bool { return !slices.Contains(before, key) }); len(kept) > 1 {
			r.Fatalf("%q are left", kept)
		}
		checktest.Equal(r.T, "snapshots", r.Stats().Snapshots, 2)
	})
}
