package sqldb_test

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/internal/checktest"
)

const firstLog = 1

func (c contract) prune() {
	for from := catalog.StreamID(1); from != 0; {
		from = checktest.Must(c.PruneExtents(c.Context(), firstLog, from))
	}
}

// longStream has an extent of ten offsets in each of so many settled objects.
func (c contract) longStream(extents int64) (log int64, id catalog.StreamID, lease catalog.Lease) {
	log, id = c.openLog("a"), checktest.Must(c.CreateStream(c.Context()))
	for number := range extents {
		cp := c.checkpoint(log, log, number+1, id)
		cp.Objects[0].FullSized = true
		c.is(c.Commit(c.Context(), cp), nil)
	}
	return log, id, checktest.Must(c.Claim(c.Context(), log, catalog.AllShards()))[catalog.ShardOf(id)]
}

func (c contract) allExtents(id catalog.StreamID) []catalog.Extent {
	return checktest.Must(c.Extents(c.Context(), catalog.ExtentQuery{Stream: id, MinTimestamp: math.MinInt64, Limit: 1000}))
}

func (c contract) rewrite(log int64, id catalog.StreamID, old ...catalog.Extent) (catalog.Rewrite, catalog.Extent) {
	o := catalog.Object{Key: fmt.Sprint("data/new", old[0].Start, len(old)), Size: 20, TrailerSize: 10}
	c.is(c.Reserve(c.Context(), log, []string{o.Key}), nil)
	x := catalog.Extent{Start: old[0].Start, End: old[len(old)-1].End, Bytes: 10, Object: o}
	return catalog.Rewrite{Log: log, Objects: []catalog.Object{o}, Swaps: []catalog.Swap{{Stream: id, Old: old, New: x}}}, x
}

func (c contract) dead() int { return len(checktest.Must(c.DeadObjects(c.Context(), firstLog, 1000))) }

func TestFoldedExtentsAreReadSwappedAndTrimmedLikeAnyOthers(t *testing.T) {
	onEachDatabase(t, func(c contract) {
		log, id, lease := c.longStream(300)
		want := c.allExtents(id)
		c.prune()
		equal(c, c.db.ExtentRows(), 3)
		equal(c, c.allExtents(id), want)
		equal(c, checktest.Must(c.Extents(c.Context(), catalog.ExtentQuery{Stream: id, From: 1275, Limit: 2})), want[127:129])
		equal(c, checktest.Must(c.Extents(c.Context(), catalog.ExtentQuery{Stream: id, MinTimestamp: 20_000, Limit: 1})), want[199:200])

		r, x := c.rewrite(log, id, want[126:130]...)
		equal(c, checktest.Must(c.Swap(c.Context(), r)), 1)
		want = slices.Concat(want[:126], []catalog.Extent{x}, want[130:])
		equal(c, c.allExtents(id), want)
		equal(c, c.dead(), 4)

		c.is(c.Trim(c.Context(), lease, id, 55), nil)
		c.prune()
		equal(c, c.allExtents(id), want[5:])
		spoiled := checktest.Must(c.ObjectsToPurge(c.Context(), catalog.PurgeQuery{Log: firstLog, By: catalog.Never, Limit: 9}))
		equal(c, len(spoiled), 1)
		equal(c, spoiled[0].Object, want[5].Object)

		c.is(c.DeleteStreams(c.Context(), []catalog.StreamID{id}), nil)
		c.prune()
		equal(c, c.dead(), 301)
		equal(c, c.db.ExtentRows(), 0)
	})
}

func TestASwapComparesTheExactExtentsThatItRead(t *testing.T) {
	onEachDatabase(t, func(c contract) {
		log, id, _ := c.longStream(3)
		old := c.allExtents(id)
		first, x := c.rewrite(log, id, old[1])
		late, _ := c.rewrite(log, id, old...)
		for _, want := range []int{1, 0} {
			equal(c, checktest.Must(c.Swap(c.Context(), first)), want)
		}
		equal(c, checktest.Must(c.Swap(c.Context(), late)), 0)
		equal(c, c.allExtents(id), []catalog.Extent{old[0], x, old[2]})
		equal(c, checktest.Must(c.DeadObjects(c.Context(), firstLog, 9)), []string{old[1].Object.Key, late.Objects[0].Key})

		fenced, _ := c.rewrite(log, id, old[2])
		checktest.Must(c.Fence(c.Context(), log))
		c.is(checktest.ErrorOf(c.Swap(c.Context(), fenced)), catalog.ErrFenced)
		c.is(c.RecordUpkeep(c.Context(), log, nil), catalog.ErrFenced)
	})
}

func TestRecordingUpkeepLeavesAStreamDueIfACheckpointCameBetween(t *testing.T) {
	onEachDatabase(t, func(c contract) {
		log, id, _ := c.longStream(1)
		due := func() []catalog.DueStream {
			return checktest.Must(c.DueStreams(c.Context(), catalog.DueQuery{Log: firstLog, By: catalog.Never, AfterDue: -1, Limit: 9}))
		}
		c.is(c.SetPolicy(c.Context(), id, core.Policy{RetentionBytes: new(int64(1))}), nil)
		stale := due()[0]
		c.is(c.Commit(c.Context(), c.checkpoint(log, log, 2, id)), nil)
		c.is(c.RecordUpkeep(c.Context(), log, []catalog.UpkeepResult{{Of: stale, Start: 10, Due: catalog.Never}}), nil)
		fresh := due()[0]
		equal(c, fresh.State, []byte{0, 2})
		equal(c, []int64{fresh.Start, fresh.Bytes}, []int64{10, 90})
		c.is(c.RecordUpkeep(c.Context(), log, []catalog.UpkeepResult{{Of: fresh, Due: catalog.Never}}), nil)
		equal(c, due(), nil)
	})
}

func TestSwapsMayShareAFoldedRow(t *testing.T) {
	onEachDatabase(t, func(c contract) {
		log, id, _ := c.longStream(300)
		want := c.allExtents(id)
		c.prune()
		r, first := c.rewrite(log, id, want[3:5]...)
		other, second := c.rewrite(log, id, want[9:12]...)
		r.Objects, r.Swaps = append(r.Objects, other.Objects...), append(r.Swaps, other.Swaps...)
		equal(c, checktest.Must(c.Swap(c.Context(), r)), 2)
		want = slices.Concat(want[:3], []catalog.Extent{first}, want[5:9], []catalog.Extent{second}, want[12:])
		equal(c, c.allExtents(id), want)
		ranges := []catalog.Range{{Stream: id, From: 15, Until: 41}, {Stream: id, From: 45, Until: 50}, {Stream: id, From: 2990, Until: 9999}}
		equal(c, checktest.Must(c.ExtentsIn(c.Context(), ranges))[id], slices.Concat(want[1:4], want[len(want)-1:]))
	})
}

func TestUpkeepGoesWithTheShard(t *testing.T) {
	onEachDatabase(t, func(c contract) {
		ctx := c.Context()
		old, id, lease := c.longStream(3)
		policy, extents, next := core.Policy{Compaction: &core.Compaction{}}, c.allExtents(id), c.openLog("b")
		c.is(errors.Join(c.SetPolicy(ctx, id, policy), c.Trim(ctx, lease, id, 10)), nil)
		due := func(log int64) []catalog.DueStream {
			return checktest.Must(c.DueStreams(ctx, catalog.DueQuery{Log: log, Compacted: true, By: catalog.Never, AfterDue: -1, Limit: 9}))
		}
		chore := due(old)[0]
		equal(c, due(next), nil)

		equal(c, checktest.Must(c.Claim(ctx, next, []int{catalog.ShardOf(id)})), nil)
		c.is(errors.Join(c.Free(ctx, next, []int{catalog.ShardOf(id)}), c.Trim(ctx, lease, id, 10)), nil) // it was not its to free
		c.is(c.Free(ctx, old, []int{catalog.ShardOf(id)}), nil)
		equal(c, checktest.Must(c.Claim(ctx, next, []int{catalog.ShardOf(id)})), []catalog.Lease{{Shard: catalog.ShardOf(id), Epoch: lease.Epoch + 1}})

		compaction, _ := c.rewrite(old, id, extents[2])
		compaction.Under = &policy
		equal(c, checktest.Must(c.Swap(ctx, compaction)), 0)
		c.is(c.RecordUpkeep(ctx, old, []catalog.UpkeepResult{{Of: chore, Start: 20, Due: catalog.Never}}), nil)
		c.is(c.Trim(ctx, lease, id, 20), catalog.ErrFenced)
		c.prune()
		equal(c, c.allExtents(id), extents)
		equal(c, due(old), nil)
		equal(c, due(next), []catalog.DueStream{chore})
		checktest.Must(c.PruneExtents(ctx, next, 1))
		equal(c, checktest.Must(c.DeadObjects(ctx, next, 9)), []string{extents[0].Object.Key})
	})
}

// A commit whose answer was lost has its objects given up, though it may have landed, or may yet.
func TestAnObjectIsEitherGivenUpOrPublished(t *testing.T) {
	onEachDatabase(t, func(c contract) {
		ctx := c.Context()
		log, id, _ := c.longStream(1)
		live, late := c.extents(id)[0].Object.Key, c.checkpoint(log, log, 2, id)
		c.is(c.Forget(ctx, catalog.Garbage{Unused: []string{live, late.Objects[0].Key}}), nil)
		equal(c, checktest.Must(c.DeadObjects(ctx, log, 9)), []string{late.Objects[0].Key})
		c.is(c.Commit(ctx, late), catalog.ErrConflict)
	})
}

func TestAFencedLogPrunesNothing(t *testing.T) {
	onEachDatabase(t, func(c contract) {
		log, id, lease := c.longStream(2)
		c.is(c.Trim(c.Context(), lease, id, 10), nil)
		checktest.Must(c.Fence(c.Context(), log))
		c.is(checktest.ErrorOf(c.PruneExtents(c.Context(), log, id)), catalog.ErrFenced)
		equal(c, len(c.allExtents(id)), 2)
	})
}

func TestAMalformedFoldDoesNotStopThePruningOfOtherStreams(t *testing.T) {
	onEachDatabase(t, func(c contract) {
		log, damaged, _ := c.longStream(1)
		sound := checktest.Must(c.CreateStream(c.Context()))
		c.is(c.Commit(c.Context(), c.checkpoint(log, log, 2, sound)), nil)
		c.db.Exec(fmt.Sprint(`UPDATE extents SET object = NULL WHERE stream = `, int64(damaged)))
		c.is(checktest.ErrorOf(c.Extents(c.Context(), catalog.ExtentQuery{Stream: damaged, Limit: 1})), core.ErrDamaged)

		c.is(c.DeleteStreams(c.Context(), []catalog.StreamID{damaged, sound}), nil)
		c.prune()
		equal(c, c.db.Count(`SELECT sum(stream) FROM extents`), int(damaged))
		equal(c, c.db.Count(`SELECT sum(number) FROM untidy_streams`), int(damaged))
		equal(c, c.dead(), 1)
	})
}
