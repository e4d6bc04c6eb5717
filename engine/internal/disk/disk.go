// Package disk keeps an engine from filling a local disk, and lets it recover when another program has.
// It measures free space and keeps a reserve file. It writes nothing else.
//
// Freeing space takes space: a start writes a log's head, and live records must be copied out of an object
// before the object can be deleted. So these rules hold:
//
//   - An append is refused unless a margin would stay free after all admitted appends are checkpointed.
//   - Merging and compaction leave half of the margin free. A checkpoint writes at most the other
//     half, so there is always room to purge any one object.
//   - While the disk is nearly full, upkeep runs every few seconds, and purges deleted records at once.
//   - The reserve file is deleted when a write finds no room. It is written again as soon as there is room:
//     after a checkpoint, and before an append is admitted.
//   - If there is no room to copy a log's segment, a checkpoint makes the segment itself the data object.
package disk

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/pico/pico/engine/storage"
	"github.com/pico/pico/engine/vfs"
)

const (
	// Interval is how often a disk is measured, and how often upkeep runs while the disk is nearly full.
	Interval = 5 * time.Second

	reserveFile = vfs.TemporaryFolder + "/reserve"
	// refusalMemory is how long a refused append can keep the engine from being ready.
	refusalMemory = time.Minute
)

// A Disk is the file system of a store that is a directory. A nil Disk always has room. It stands
// for any other kind of store, and for a file system that does not say how full it is.
type Disk struct {
	url     string
	files   vfs.FS
	reserve *vfs.Reserve
	// Appends leave margin bytes free, and every write leaves floor.
	margin, floor int64
	// lastFree saves each append a system call.
	lastFree atomic.Int64
	// nearlyFull stays set until upkeep has purged all that it can.
	nearlyFull atomic.Bool
	// released is set from the reserve's release until there was room to write it again.
	released    atomic.Bool
	lastRefusal atomic.Pointer[refusal]
}

// A refusal is an append that was refused because fewer than needed bytes were free.
type refusal struct {
	needed int64
	at     time.Time
}

// open is for a store whose lock the caller holds.
func open(store storage.Store) *Disk {
	info := store.Info()
	if info.Files == nil {
		return nil
	}
	space, err := info.Files.Space()
	if err != nil {
		return nil
	}
	d := &Disk{
		url: info.URL, files: info.Files, reserve: vfs.NewReserve(info.Files, reserveFile),
		margin: space.MarginBytes(), floor: space.ReserveBytes() / 2,
	}
	// Free what a crash has left. An empty file stays, because another process that has not
	// yet found the directory locked may be using that file to test that it can write.
	vfs.RemoveTemporary(d.files, func(file fs.FileInfo) bool { return file.Size() > 0 })
	if d.Measure() < space.ReserveBytes() {
		d.ReleaseReserve()
	}
	return d
}

// Measure returns the bytes that are free. If the file system does not answer, it assumes plenty and lets the next write find out.
func (d *Disk) Measure() int64 {
	if d == nil {
		return math.MaxInt64
	}
	space, err := d.files.Space()
	if err != nil {
		space.Free = math.MaxInt64
	}
	d.lastFree.Store(space.Free)
	if space.Free < 2*d.margin {
		d.nearlyFull.Store(true)
	}
	return space.Free
}

// require returns an error that matches [syscall.ENOSPC] unless that many bytes are free now.
func (d *Disk) require(bytes int64) error {
	if free := d.Measure(); free < bytes {
		return fmt.Errorf("the disk of %s is full, with %s free where %s are needed; delete topics or other files: %w",
			d.url, humanize.IBytes(uint64(free)), humanize.IBytes(uint64(bytes)), syscall.ENOSPC)
	}
	return nil
}

// neededFor is the free space that an append needs. Each byte that is not yet checkpointed counts twice: once in the log,
// and once in a data object. The extra quarter of the margin makes it rare that a disk refuses appends without counting as full.
func (d *Disk) neededFor(uncheckpointed int64) int64 { return d.margin + d.margin/4 + 2*uncheckpointed }

// RoomToWrite checks for room for a write that cannot wait: the log, a checkpoint, or the purge of a full disk.
//
// A file system may keep blocks for root, and does not count them as free. So if nothing is free even
// without the reserve, only the write itself can tell whether there is room.
func (d *Disk) RoomToWrite(bytes int64) error {
	if d == nil {
		return nil
	}
	if err := d.require(bytes + d.floor); err == nil || d.lastFree.Load() != 0 {
		return err
	}
	d.ReleaseReserve()
	if d.lastFree.Load() == 0 {
		return nil
	}
	return d.require(bytes + d.floor)
}

// RoomToSpare checks for room for a write that can wait.
func (d *Disk) RoomToSpare(bytes int64) error {
	if d == nil {
		return nil
	}
	return d.require(bytes + d.margin/2)
}

// NearlyFull reports whether upkeep should free space now.
func (d *Disk) NearlyFull() bool { return d != nil && d.nearlyFull.Load() }

// Purged says that upkeep has freed all that it can. The disk stays nearly full only if it measures so.
func (d *Disk) Purged() {
	d.nearlyFull.Store(false)
	d.Measure()
}

// ReleaseReserve deletes the reserve file.
func (d *Disk) ReleaseReserve() {
	d.reserve.Release()
	d.released.Store(true)
	d.Measure()
}

// RefillReserve writes the reserve file if it is missing and there is room, and measures the disk.
func (d *Disk) RefillReserve() {
	if d == nil {
		return
	}
	if space, err := d.files.Space(); err == nil {
		d.released.Store(!space.HasRoomForReserve())
		d.reserve.Refill(space)
	}
	d.Measure()
}

// IsFull reports whether an error says that a disk, or the user's quota on it, is full.
func IsFull(err error) bool { return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) }
