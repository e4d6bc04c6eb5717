package core

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"path"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/pico/pico/engine/storage"
	"github.com/pico/pico/engine/vfs"
)

// Freeing space takes space: a start writes a log's head, and live records must be copied out of an object
// before it can go. So an engine never fills a disk, and it is prepared for another program that does.
//
//   - Appends are refused unless a margin stays free once all that was admitted is checkpointed.
//   - Merging and compaction leave half of the margin. A checkpoint takes no more than the other
//     half, so any one object can be purged.
//   - While the disk is nearly full, upkeep runs every few seconds, and purges deleted records at once.
//   - A reserve file is deleted when a write finds no room, and is written again when there is.
//   - With no room for a copy, a checkpoint makes its segment the data object.

const (
	reserveFile = vfs.TemporaryFolder + "/reserve"
	// refusalLasts is how long a disk counts as too full after it has refused an append.
	refusalLasts = time.Minute
)

// A disk is the file system of a store that is a directory. A nil disk stands for any other
// store, or one that does not say how full it is, and always has room.
type disk struct {
	url     string
	files   vfs.FS
	reserve *vfs.Reserve
	// margin is what appends leave free, and floor what every write does.
	margin, floor int64

	// lastFree spares each append a system call.
	lastFree atomic.Int64
	// crowded is set when the disk is found nearly full, until upkeep has purged all that it can.
	crowded atomic.Bool
	// refusal is the last append for which there was no room.
	refusal atomic.Pointer[refusal]
}

// A refusal has the bytes that would have had to be free.
type refusal struct {
	needed int64
	at     time.Time
}

// openDisk is for a store whose lock the caller holds.
func openDisk(store storage.Store) *disk {
	info := store.Info()
	if info.Files == nil {
		return nil
	}
	space, err := info.Files.Space()
	if err != nil {
		return nil
	}
	d := &disk{
		url: info.URL, files: info.Files, reserve: vfs.NewReserve(info.Files, reserveFile),
		margin: space.MarginBytes(), floor: space.ReserveBytes() / 2,
	}
	d.removeTemporaryFiles()
	if d.measure() < space.ReserveBytes() {
		d.releaseReserve()
	}
	return d
}

// removeTemporaryFiles frees what a crash has left. An empty one may be the probe of a process that has yet to find the lock taken.
func (d *disk) removeTemporaryFiles() {
	entries, _ := d.files.ReadDir(vfs.TemporaryFolder)
	for _, entry := range entries {
		name := path.Join(vfs.TemporaryFolder, entry.Name())
		if info, err := entry.Info(); err == nil && info.Size() > 0 && strings.HasPrefix(name, vfs.TemporaryPrefix) {
			_ = d.files.Remove(name) // the store tries again later
		}
	}
}

// measure returns the bytes that are free. If it cannot tell, the next write will.
func (d *disk) measure() int64 {
	if d == nil {
		return math.MaxInt64
	}
	space, err := d.files.Space()
	if err != nil {
		space.Free = math.MaxInt64
	}
	if d.lastFree.Store(space.Free); space.Free < 2*d.margin {
		d.crowded.Store(true)
	}
	return space.Free
}

// fullBelow is somewhat above the margin, so that an append is seldom refused by a disk that does not count as full.
func (d *disk) fullBelow() int64 { return d.margin + d.margin/4 }

// require returns an error that matches [syscall.ENOSPC] unless so much is free now.
func (d *disk) require(bytes int64) error {
	if free := d.measure(); free < bytes {
		return fmt.Errorf("the disk of %s is full, with %s free where %s are needed; delete topics or other files: %w",
			d.url, humanize.IBytes(uint64(free)), humanize.IBytes(uint64(bytes)), syscall.ENOSPC)
	}
	return nil
}

// checkFull returns an error if no append would be admitted.
func (d *disk) checkFull() error {
	if d == nil {
		return nil
	}
	return d.require(d.fullBelow())
}

// checkRefusing is checkFull, but also fails while a large append that was lately refused would still be.
func (d *disk) checkRefusing() error {
	if d != nil {
		if last := d.refusal.Load(); last != nil && time.Since(last.at) < refusalLasts {
			return d.require(last.needed)
		}
	}
	return d.checkFull()
}

// noteRefusal is for an append that roomForAppends has refused, on this disk or the other.
func (d *disk) noteRefusal(uncheckpointed int64) {
	if d != nil {
		d.refusal.Store(&refusal{d.neededFor(uncheckpointed), time.Now()})
	}
}

// neededFor allows for each byte that is not yet checkpointed twice: in the log, and in a data object.
func (d *disk) neededFor(uncheckpointed int64) int64 { return d.fullBelow() + 2*uncheckpointed }

func (d *disk) roomForAppends(uncheckpointed int64) error {
	if d == nil || d.lastFree.Load() >= d.neededFor(uncheckpointed) {
		return nil
	}
	return d.require(d.neededFor(uncheckpointed))
}

// roomToWrite is for what cannot wait: the log, checkpoints, and a purge of a full disk.
//
// A file system may keep blocks for root, and does not count them as free. So if nothing is free even
// without the reserve, only the write itself can tell whether there is room.
func (d *disk) roomToWrite(bytes int64) error {
	if d == nil {
		return nil
	}
	err := d.require(bytes + d.floor)
	if err != nil && d.lastFree.Load() == 0 {
		if d.releaseReserve(); d.lastFree.Load() == 0 {
			return nil
		}
		return d.require(bytes + d.floor)
	}
	return err
}

// roomToSpare is for what can wait.
func (d *disk) roomToSpare(bytes int64) error {
	if d == nil {
		return nil
	}
	return d.require(bytes + d.margin/2)
}

func (d *disk) maxSpanBytes() int64 {
	if d == nil {
		return maxSpanBytes
	}
	return min(d.margin/2, maxSpanBytes)
}

func (d *disk) isCrowded() bool { return d != nil && d.crowded.Load() }

func (d *disk) releaseReserve() {
	if d != nil {
		d.reserve.Release()
		d.measure()
	}
}

func (d *disk) refillReserve() {
	if d == nil {
		return
	}
	if space, err := d.files.Space(); err == nil {
		d.reserve.Refill(space)
	}
	d.measure()
}

func isNoSpace(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}

// disks has those of an engine's two stores, which may be one.
type disks struct{ data, log *disk }

func openDisks(c Config) disks {
	data := openDisk(c.Store)
	if c.logLocation() == "" {
		return disks{data, data}
	}
	return disks{data, openDisk(c.LogStore)}
}

func (d disks) checkFull() error {
	if err := d.data.checkFull(); err != nil {
		return err
	}
	return d.log.checkFull()
}

func (d disks) checkRefusing() error {
	return cmp.Or(d.data.checkRefusing(), d.log.checkRefusing())
}

func (d disks) roomForAppends(uncheckpointed int64) error {
	if err := d.data.roomForAppends(uncheckpointed); err != nil {
		return err
	}
	return d.log.roomForAppends(uncheckpointed)
}

func (d disks) releaseReserves() {
	d.data.releaseReserve()
	d.log.releaseReserve()
}
