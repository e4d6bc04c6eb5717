package upkeep

import (
	"cmp"
	"slices"

	"github.com/pico/pico/engine/catalog"
)

// To purge an object is to copy its live extents out of it, so that the deleted records in it can leave the store.

// eachToPurge calls visit with pages of the objects that q selects.
func eachToPurge(r *round, q catalog.PurgeQuery, visit func([]catalog.LiveObject) error) error {
	q.Log, q.Now = r.Log, r.now
	for {
		objects, err := ask(r, "list objects to purge", func() ([]catalog.LiveObject, error) { return r.Catalog.ObjectsToPurge(r.ctx, q) })
		if err != nil || len(objects) == 0 {
			return err
		}
		q.From = objects[len(objects)-1].Number + 1
		if err := visit(objects); err != nil {
			return err
		}
	}
}

// purge rewrites the objects that have held deleted records for PurgeAfter. An object that is mostly dead
// is rewritten sooner. It still waits a little, since the rest of it may be about to die.
func purge(r *round) error {
	q := catalog.PurgeQuery{By: r.now - r.PurgeAfter.Milliseconds(), SparseBy: r.now - idleIntervals*r.Interval.Milliseconds(), Limit: maxFanIn}
	return eachToPurge(r, q, func(objects []catalog.LiveObject) error {
		newest := slices.MaxFunc(objects, func(a, b catalog.LiveObject) int { return cmp.Compare(a.Generation, b.Generation) })
		return merge(r, objects, catalog.Rewrite{Generation: newest.Generation}, r.Disk.RoomToSpare)
	})
}

// purgeForSpace is for a disk that is nearly full. It rewrites at once every object of which a sixteenth or more is dead.
// It takes them one by one, those with the least to copy first, since an object's space is freed only once all of it has moved.
func purgeForSpace(r *round) error {
	finished := true
	err := eachToPurge(r, catalog.PurgeQuery{By: catalog.Never, Limit: 1024}, func(objects []catalog.LiveObject) error {
		objects = slices.DeleteFunc(objects, func(o catalog.LiveObject) bool { return (o.Size-o.LiveBytes)*16 < o.Size })
		slices.SortFunc(objects, func(a, b catalog.LiveObject) int { return cmp.Compare(a.LiveBytes, b.LiveBytes) })
		for _, o := range objects {
			if r.Disk.RoomToWrite(o.LiveBytes) != nil {
				r.Disk.ReleaseReserve()
			}
			if r.Disk.RoomToWrite(o.LiveBytes) != nil {
				finished = false // the collector frees room for the next round
				break
			}
			if err := merge(r, []catalog.LiveObject{o}, catalog.Rewrite{Generation: o.Generation}, r.Disk.RoomToWrite); err != nil {
				return err
			}
		}
		return nil
	})
	if err == nil && finished {
		r.Disk.Purged()
	}
	return err
}
