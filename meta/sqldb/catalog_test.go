package sqldb_test

import (
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/internal/checktest"
	"github.com/pico/pico/internal/pgtest"
	"github.com/pico/pico/meta/sqldb"
)

// A contract is one case of the suite, on an empty database.
type contract struct {
	*testing.T
	catalog.Catalog
	db *sqldb.DB
}

func onEachDatabase(t *testing.T, test func(contract)) {
	t.Helper()
	for name, url := range databases() {
		t.Run(name, func(t *testing.T) {
			db := openURL(t, url(t))
			test(contract{t, db.Catalog(), db})
		})
	}
}

func databases() map[string]func(testing.TB) string {
	return map[string]func(testing.TB) string{
		"sqlite":   func(t testing.TB) string { return "sqlite:" + filepath.Join(t.TempDir(), "meta.db") },
		"memory":   func(testing.TB) string { return "sqlite::memory:" },
		"postgres": pgtest.URL,
	}
}

func openURL(t *testing.T, url string) *sqldb.DB {
	t.Helper()
	db, err := sqldb.Open(t.Context(), url)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = db.Close() })
	return db
}

func (c contract) is(err, want error) {
	c.Helper()
	if !errors.Is(err, want) {
		c.Fatalf("got error %v, want %v", err, want)
	}
}

func equal[T any](c contract, got, want T) {
	c.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		c.Fatalf("(-want +got)\n%s", diff)
	}
}

func (c contract) openLog(id string) int64 {
	return checktest.Must(c.OpenLog(c.Context(), catalog.Log{ID: id, Form: catalog.LogObjects})).Number
}

func (c contract) stream(id catalog.StreamID) catalog.Stream {
	return checktest.Must(c.Streams(c.Context(), []catalog.StreamID{id}))[0]
}

func (c contract) extents(id catalog.StreamID) []catalog.Extent {
	return checktest.Must(c.Extents(c.Context(), catalog.ExtentQuery{Stream: id, MinTimestamp: math.MinInt64, Limit: 100}))
}

// checkpoint reserves an object for entry number of a log, which adds ten offsets
// to each stream.
func (c contract) checkpoint(log, by, number int64, ids ...catalog.StreamID) catalog.Checkpoint {
	o := catalog.Object{Key: fmt.Sprintf("data/%d-%d-%d", by, number, ids), Size: 100, TrailerSize: 10}
	c.is(c.Reserve(c.Context(), by, []string{o.Key}), nil)
	cp := catalog.Checkpoint{Log: log, By: by, From: number - 1, Through: number, Objects: []catalog.Object{o}}
	for _, id := range ids {
		s := c.stream(id)
		cp.Streams = append(cp.Streams, catalog.StreamUpdate{
			ID: id, Expected: s.Applied, ExpectedEnd: s.End,
			Applied: catalog.Position{Log: log, Entry: number}, End: s.End + 10, State: []byte{0, byte(number)},
			Extents: []catalog.Extent{{Start: s.End, End: s.End + 10, Bytes: 90, MaxTimestamp: 100 * number, AppendTime: 5, Object: o}},
		})
	}
	return cp
}

func TestStampsAreNumberedAndForgottenOnlyFarBelowOneThatIsStored(t *testing.T) {
	onEachDatabase(t, func(c contract) {
		var issued []catalog.Stamp
		for i := range int64(300) {
			issued = append(issued, checktest.Must(c.IssueStamp(c.Context(), fmt.Sprint("t", i), min(i, 290))))
			equal(c, issued[i], catalog.Stamp{Number: i + 1, Token: fmt.Sprint("t", i)})
		}
		equal(c, checktest.Must(c.Cluster(c.Context())).Stamps, issued[290-256:])
	})
}

func TestALogsLife(t *testing.T) {
	onEachDatabase(t, func(c contract) {
		ctx := c.Context()
		want := catalog.Log{ID: "a", Node: 3, Location: "s3://log", Form: catalog.LogSegments}
		got := checktest.Must(c.OpenLog(ctx, want))
		want.Number, want.State = 1, catalog.LogLive
		equal(c, got, want)

		leases := checktest.Must(c.Claim(ctx, 1, catalog.AllShards()))
		equal(c, len(leases), catalog.Shards)
		equal(c, leases[5], catalog.Lease{Shard: 5, Epoch: 0})
		equal(c, checktest.Must(c.Claim(ctx, 1, catalog.AllShards())), leases)
		c.is(errors.Join(c.Confirm(ctx, 1, 7), c.Confirm(ctx, 1, 6)), nil)
		c.is(errors.Join(c.Reserve(ctx, 1, []string{"k"}), c.Reserve(ctx, 1, []string{"k"})), nil)
		equal(c, checktest.Must(c.DeadObjects(ctx, firstLog, 10)), nil)

		next := c.openLog("b")
		want.State, want.Confirmed, want.OwnedShards = catalog.LogFenced, 7, catalog.Shards
		equal(c, checktest.Must(c.Fence(ctx, 1)), want)
		equal(c, checktest.Must(c.Fence(ctx, 1)), want)
		equal(c, checktest.Must(c.DeadObjects(ctx, firstLog, 10)), []string{"k"})
		c.is(c.Confirm(ctx, 1, 8), catalog.ErrFenced)
		c.is(c.Reserve(ctx, 1, []string{"l"}), catalog.ErrFenced)
		c.is(checktest.ErrorOf(c.Claim(ctx, 1, catalog.AllShards())), catalog.ErrFenced)
		equal(c, checktest.Must(c.Claim(ctx, next, catalog.AllShards())), nil) // a shard is free only after recovery

		c.is(c.Forget(ctx, catalog.Garbage{Logs: []int64{1, next}}), nil)
		equal(c, len(checktest.Must(c.Logs(ctx))), 2)
		final := catalog.Checkpoint{Log: 1, By: next, Through: 7, Final: true}
		c.is(errors.Join(c.Commit(ctx, final), c.Commit(ctx, final)), nil)
		equal(c, checktest.Must(c.Claim(ctx, next, catalog.AllShards()))[5], catalog.Lease{Shard: 5, Epoch: 1})
		equal(c, checktest.Must(c.Fence(ctx, 1)).State, catalog.LogRecovered)

		c.is(c.Forget(ctx, catalog.Garbage{Logs: []int64{1}, Objects: []string{"k"}}), nil)
		equal(c, len(checktest.Must(c.Logs(ctx))), 1)
		equal(c, checktest.Must(c.DeadObjects(ctx, next, 10)), nil)
		equal(c, checktest.Must(c.Fence(ctx, 1)).State, catalog.LogRecovered)
		equal(c, checktest.Must(c.Cluster(ctx)).LastLog, 2)
	})
}

func TestCommitRecordsEverythingOnce(t *testing.T) {
	onEachDatabase(t, func(c contract) {
		ctx, log := c.Context(), c.openLog("a")
		id, deleted := checktest.Must(c.CreateStream(ctx)), checktest.Must(c.CreateStream(ctx))
		lease := checktest.Must(c.Claim(ctx, log, catalog.AllShards()))[catalog.ShardOf(id)]
		cp := c.checkpoint(log, log, 1, id, deleted)
		c.is(errors.Join(c.Trim(ctx, lease, id, 4), c.Trim(ctx, lease, id, 2), c.DeleteStreams(ctx, []catalog.StreamID{deleted})), nil)
		part := cp
		part.Through = part.From
		for _, commit := range []catalog.Checkpoint{part, part, cp, cp} {
			c.is(c.Commit(ctx, commit), nil)
			equal(c, checktest.Must(c.Streams(ctx, []catalog.StreamID{id, deleted})), []catalog.Stream{
				{ID: id, Start: 4, End: 10, State: []byte{0, 1}, Applied: catalog.Position{Log: log, Entry: 1}},
			})
			equal(c, c.extents(id), cp.Streams[0].Extents)
			equal(c, c.extents(deleted), nil)
			equal(c, checktest.Must(c.Logs(ctx))[0].Checkpoint, commit.Through)
		}
		c.is(c.Forget(ctx, catalog.Garbage{Objects: []string{cp.Objects[0].Key}}), nil)
		checktest.Must(c.Fence(ctx, log))
		equal(c, checktest.Must(c.DeadObjects(ctx, firstLog, 10)), nil)
		equal(c, c.extents(id), cp.Streams[0].Extents)
	})
}

func TestCommitChangesNothingUnlessAllIsAsExpected(t *testing.T) {
	for name, tc := range map[string]struct {
		spoil func(c contract, cp *catalog.Checkpoint)
		want  error
	}{
		"fenced": {func(c contract, cp *catalog.Checkpoint) { checktest.Must(c.Fence(c.Context(), cp.Log)) }, catalog.ErrFenced},
		"another's live log": {func(c contract, cp *catalog.Checkpoint) {
			*cp = c.checkpoint(cp.Log, c.openLog("b"), 1, cp.Streams[0].ID)
		}, catalog.ErrConflict},
		"checkpoint":   {func(_ contract, cp *catalog.Checkpoint) { cp.From, cp.Through = 1, 2 }, catalog.ErrConflict},
		"stream's end": {func(_ contract, cp *catalog.Checkpoint) { cp.Streams[1].ExpectedEnd++ }, catalog.ErrConflict},
		"position":     {func(_ contract, cp *catalog.Checkpoint) { cp.Streams[1].Expected.Entry++ }, catalog.ErrConflict},
		"not reserved": {func(_ contract, cp *catalog.Checkpoint) { cp.Objects[0].Key = "other" }, catalog.ErrConflict},
		"a rival did part": {func(c contract, cp *catalog.Checkpoint) {
			part := c.checkpoint(cp.Log, cp.By, 1, cp.Streams[1].ID)
			part.Through = 0
			c.is(c.Commit(c.Context(), part), nil)
		}, catalog.ErrConflict},
	} {
		t.Run(name, func(t *testing.T) {
			onEachDatabase(t, func(c contract) {
				ctx, log := c.Context(), c.openLog("a")
				id := checktest.Must(c.CreateStream(ctx))
				cp := c.checkpoint(log, log, 1, id, checktest.Must(c.CreateStream(ctx)))
				tc.spoil(c, &cp)
				c.is(c.Commit(ctx, cp), tc.want)
				equal(c, c.stream(id), catalog.Stream{ID: id})
				equal(c, c.extents(id), nil)
				equal(c, checktest.Must(c.Logs(ctx))[0].Checkpoint, 0)
			})
		})
	}
}

func TestARecoveredLogNeverChanges(t *testing.T) {
	onEachDatabase(t, func(c contract) {
		ctx, old, a, b := c.Context(), c.openLog("old"), c.openLog("a"), c.openLog("b")
		id := checktest.Must(c.CreateStream(ctx))
		checktest.Must(c.Fence(ctx, old))
		late := c.checkpoint(old, b, 1, id) // it saw an entry that landed after its rival had looked
		late.Final = true
		c.is(c.Commit(ctx, catalog.Checkpoint{Log: old, By: a, Final: true}), nil)
		c.is(c.Commit(ctx, late), catalog.ErrConflict)
		equal(c, c.stream(id).End, 0)
	})
}

func TestTrimNeedsTheCurrentLease(t *testing.T) {
	onEachDatabase(t, func(c contract) {
		ctx, log := c.Context(), c.openLog("a")
		id := checktest.Must(c.CreateStream(ctx))
		lease := checktest.Must(c.Claim(ctx, log, catalog.AllShards()))[catalog.ShardOf(id)]
		c.is(c.Trim(ctx, lease, id+catalog.Shards, 1), catalog.ErrNotFound)
		c.is(c.Commit(ctx, catalog.Checkpoint{Log: log, By: log, Final: true}), nil)
		c.is(c.Trim(ctx, lease, id, 1), catalog.ErrFenced)
		checktest.Must(c.Claim(ctx, c.openLog("b"), catalog.AllShards()))
		c.is(c.Trim(ctx, lease, id, 1), catalog.ErrFenced)
		equal(c, c.stream(id).Start, 0)
	})
}

func TestStreamNumbersAreNeverReused(t *testing.T) {
	onEachDatabase(t, func(c contract) {
		var ids []catalog.StreamID
		for range 70 {
			ids = append(ids, checktest.Must(c.CreateStream(c.Context())))
		}
		c.is(c.DeleteStreams(c.Context(), ids[69:]), nil)
		var found []catalog.StreamID
		for _, s := range checktest.Must(c.Streams(c.Context(), ids)) {
			found = append(found, s.ID)
		}
		slices.Sort(found)
		equal(c, found, ids[:69])
		equal(c, checktest.Must(c.CreateStream(c.Context())), 71)
		equal(c, checktest.Must(c.Cluster(c.Context())).LastStream, 71)
	})
}

func TestExtentQueries(t *testing.T) {
	onEachDatabase(t, func(c contract) {
		ctx, log := c.Context(), c.openLog("a")
		id := checktest.Must(c.CreateStream(ctx))
		for number := range int64(4) {
			c.is(c.Commit(ctx, c.checkpoint(log, log, number+1, id)), nil)
		}
		all := c.extents(id)
		equal(c, checktest.Must(c.Extents(ctx, catalog.ExtentQuery{Stream: id, From: 10, Limit: 2})), all[1:3])
		equal(c, checktest.Must(c.Extents(ctx, catalog.ExtentQuery{Stream: id, From: 9, Limit: 1})), all[:1])
		equal(c, checktest.Must(c.Extents(ctx, catalog.ExtentQuery{Stream: id, MinTimestamp: 300, Limit: 9})), all[2:])
	})
}

func TestTwoRestoresOfOneJournalGiveOutDifferentProducerIDs(t *testing.T) {
	seen := map[int64]bool{}
	for range 2 {
		db := openURL(t, "sqlite::memory:")
		checktest.Must(0, db.Catalog().AllowForLoss(t.Context()))
		seen[checktest.Must(db.Topics().ReserveProducerIDs(t.Context(), 1))] = true
	}
	if len(seen) != 2 {
		t.Errorf("both gave out %v", seen)
	}
}

func TestANodesNextLogDoesNotInheritItsShards(t *testing.T) {
	onEachDatabase(t, func(c contract) {
		old, next := c.openLog("a"), c.openLog("b")
		checktest.Must(c.Claim(c.Context(), old, catalog.AllShards()))
		equal(c, checktest.Must(c.Claim(c.Context(), next, catalog.AllShards())), nil)
	})
}
