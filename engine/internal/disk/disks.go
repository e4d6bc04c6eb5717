package disk

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/pico/pico/engine/storage"
	"github.com/pico/pico/internal/retry"
)

// Disks has the disks of an engine's two stores. They may be the same disk, and either may be nil.
type Disks struct {
	Data, Log *Disk
	all       []*Disk // those that are not nil, each once
}

// Open measures the disks of the stores, whose locks the caller holds.
func Open(data, log storage.Store) Disks {
	d := Disks{Data: open(data)}
	d.Log = d.Data
	if log.Info().URL != data.Info().URL {
		d.Log = open(log)
	}
	d.all = slices.DeleteFunc(slices.Compact([]*Disk{d.Data, d.Log}), func(each *Disk) bool { return each == nil })
	return d
}

func (d Disks) firstError(check func(*Disk) error) error {
	for _, each := range d.all {
		if err := check(each); err != nil {
			return err
		}
	}
	return nil
}

// CheckFull returns an error if no append would be admitted.
func (d Disks) CheckFull() error {
	return d.firstError(func(each *Disk) error { return each.require(each.neededFor(0)) })
}

// CheckRefusing is [Disks.CheckFull], but also fails while a large append that was refused recently would still be refused.
func (d Disks) CheckRefusing() error {
	return d.firstError(func(each *Disk) error {
		if last := each.lastRefusal.Load(); last != nil && time.Since(last.at) < refusalMemory {
			return each.require(last.needed)
		}
		return each.require(each.neededFor(0))
	})
}

// RoomForAppends returns an error if that many bytes of appends, not yet checkpointed, would use up a disk's margin.
// The reserve comes first, so that appends never take its space.
func (d Disks) RoomForAppends(uncheckpointed int64) error {
	return d.firstError(func(each *Disk) error {
		if each.released.Load() {
			each.RefillReserve()
		}
		if needed := each.neededFor(uncheckpointed); each.lastFree.Load() < needed {
			return each.require(needed)
		}
		return nil
	})
}

// NoteRefusal records that an append was refused after [Disks.RoomForAppends] failed.
func (d Disks) NoteRefusal(uncheckpointed int64) {
	for _, each := range d.all {
		each.lastRefusal.Store(&refusal{each.neededFor(uncheckpointed), time.Now()})
	}
	if d.Data != nil {
		d.Data.nearlyFull.Store(true) // a large append can be refused well above the margin
	}
}

// LimitCheckpoint lowers the size of a checkpoint to half of each disk's margin.
func (d Disks) LimitCheckpoint(bytes int64) int64 {
	for _, each := range d.all {
		bytes = min(bytes, each.margin/2)
	}
	return bytes
}

// ReleaseReserves deletes the reserve files.
func (d Disks) ReleaseReserves() {
	for _, each := range d.all {
		each.ReleaseReserve()
	}
}

// Watch keeps the reserves filled, and logs when a disk fills and when it has room again, until ctx ends.
func (d Disks) Watch(ctx context.Context, logger *slog.Logger) {
	for wasFull := false; len(d.all) > 0; {
		for _, each := range d.all {
			each.RefillReserve()
		}
		err := d.CheckRefusing()
		switch {
		case err != nil && !wasFull:
			logger.Error("Refusing appends until there is space", "error", err)
		case err == nil && wasFull:
			logger.Info("No longer refusing appends for lack of space")
		}
		wasFull = err != nil
		if retry.Sleep(ctx, Interval) != nil {
			return
		}
	}
}
