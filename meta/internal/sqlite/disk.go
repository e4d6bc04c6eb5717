package sqlite

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/dustin/go-humanize"

	"github.com/pico/pico/engine/vfs"
)

// Disk watches the file system of a SQLite file. It keeps enough room there to open the database and delete topics.
// Only the holder of the writing session may call its methods.
type Disk struct {
	path    string
	Folder  vfs.FS
	reserve *vfs.Reserve
	// space was measured at the start of the current commit.
	space vfs.Space
	// grownWhileFull is how much of its allowance the database has used.
	grownWhileFull int64
}

// openDisk must run before the database is opened, because opening it may need the reserve's space.
func openDisk(path string) *Disk {
	if strings.EqualFold(filepath.Base(path), InMemory) {
		return nil
	}
	d := &Disk{path: path, Folder: vfs.Dir(filepath.Dir(path))}
	d.reserve = vfs.NewReserve(d.Folder, filepath.Base(path)+".reserve")
	d.Measure()
	return d
}

// Measure reads the free space, and releases or refills the reserve to suit it.
func (d *Disk) Measure() {
	space, err := d.Folder.Space()
	if err != nil {
		d.space = vfs.Space{Free: math.MaxInt64}
		return
	}
	d.space = space
	d.reserve.Adjust(space)
}

// HasLessFree reports whether the last measurement found less free space than this many margins.
func (d *Disk) HasLessFree(margins int64) bool { return d.space.Free/margins < d.space.MarginBytes() }

// Allow returns ENOSPC if there is no room for the database to grow from before to after bytes.
//
// A SQLite file seldom shrinks, so growth stops well before appends are rejected. A small allowance remains, so that
// new groups can still consume from a disk that is full of records.
func (d *Disk) Allow(before, after int64) error {
	file, err := os.Stat(d.path)
	if err != nil {
		return err
	}
	// The growth goes to SQLite's write-ahead log first, and to the database file later.
	growth, unwritten := after-before, after-file.Size()
	margin, left := d.space.MarginBytes(), d.space.Free-growth-unwritten
	switch {
	case left >= 2*margin:
		d.grownWhileFull = 0
	case left >= margin/2 && d.grownWhileFull+growth <= margin/8:
		d.grownWhileFull += growth
	default:
		return fmt.Errorf("the disk of the database is nearly full, with %s free; delete topics, groups or other files: %w",
			humanize.IBytes(uint64(d.space.Free)), syscall.ENOSPC)
	}
	return nil
}

// ShouldVacuum reports whether to rebuild a database that has so many bytes in used and in unused pages. A rebuild
// is worth it if it halves the file, and it needs room for the used pages in SQLite's write-ahead log.
func (d *Disk) ShouldVacuum(used, unused int64) bool {
	log, err := os.Stat(d.path + "-wal")
	return err == nil && unused >= max(used, d.space.ReserveBytes()) && used+d.space.ReserveBytes() <= d.space.Free+log.Size()
}
