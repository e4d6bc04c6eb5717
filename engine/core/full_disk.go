package core

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/pico/pico/engine/catalog"
)

const (
	// diskInterval is how often a disk is measured, and how often upkeep runs while it is nearly full.
	diskInterval = 5 * time.Second
	// An object is purged for its space only if at least one part in leastGain of it is garbage.
	leastGain       = 16
	spoiledPerQuery = 1024
)

// takeSpace refuses an append that would use up a disk's margin. The append's memory is already taken.
func (t *tenure) takeSpace(ctx context.Context) error {
	uncheckpointed := t.memory.taken.Load()
	err := t.disks.roomForAppends(uncheckpointed)
	// After a checkpoint the earlier appends need no more room.
	if err != nil && t.disks.checkFull() == nil && t.flush(ctx) == nil {
		uncheckpointed = t.memory.taken.Load()
		err = t.disks.roomForAppends(uncheckpointed)
	}
	if err == nil {
		return nil
	}
	t.disks.data.noteRefusal(uncheckpointed)
	t.disks.log.noteRefusal(uncheckpointed)
	if t.disks.data != nil {
		t.disks.data.crowded.Store(true) // a large append can be refused well above the margin
	}
	return unavailable(err)
}

// watchDisks keeps the reserves filled, and logs when a disk fills and when it has room again.
func (t *tenure) watchDisks() error {
	for wasFull := false; t.disks != (disks{}); {
		t.disks.data.refillReserve()
		t.disks.log.refillReserve()
		err := t.disks.checkRefusing()
		switch {
		case err != nil && !wasFull:
			t.Logger.Error("Refusing appends until there is space", "error", err)
		case err == nil && wasFull:
			t.Logger.Info("No longer refusing appends for lack of space")
		}
		if wasFull = err != nil; !sleep(t.ctx, diskInterval) {
			break
		}
	}
	return nil
}

// purgeForSpace rewrites every object that has much garbage, without waiting for its time. It takes
// them one by one, those with the least to copy first, since an object's space is freed only once all of it has moved.
func (t *tenure) purgeForSpace(now int64) error {
	disk, finished := t.disks.data, true
	for q := (catalog.PurgeQuery{Log: t.number, By: catalog.Never, Now: now, Limit: spoiledPerQuery}); ; {
		objects, err := ask(t, "list spoiled objects", func(ctx context.Context) ([]catalog.LiveObject, error) { return t.Catalog.ObjectsToPurge(ctx, q) })
		if err != nil {
			return err
		}
		if len(objects) == 0 {
			break
		}
		q.From = objects[len(objects)-1].Number + 1
		objects = slices.DeleteFunc(objects, func(o catalog.LiveObject) bool { return (o.Size-o.LiveBytes)*leastGain < o.Size })
		slices.SortFunc(objects, func(a, b catalog.LiveObject) int { return cmp.Compare(a.LiveBytes, b.LiveBytes) })
		for _, o := range objects {
			if disk.roomToWrite(o.LiveBytes) != nil {
				disk.releaseReserve()
			}
			if disk.roomToWrite(o.LiveBytes) != nil {
				finished = false // the collector frees room for the next round
				break
			}
			if err := t.merge([]catalog.LiveObject{o}, catalog.Rewrite{Generation: o.Generation}, now, disk.roomToWrite); err != nil {
				return err
			}
		}
	}
	if finished {
		disk.crowded.Store(false)
		disk.measure() // which sets it again if the disk is still nearly full
	}
	return nil
}
