package sqldb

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

// farFromFull is how many margins must be free for a write to go unmeasured.
const farFromFull = 12

// A disk is the file system of a SQLite file. It keeps room there for the database to be opened, and for topics
// to be deleted. A nil disk stands for any other database, and always has room.
//
// Its methods are for whoever holds the one session that writes.
type disk struct {
	path    string
	folder  vfs.FS
	reserve *vfs.Reserve
	// space is from the start of the commit in hand.
	space vfs.Space
	// grownWhileFull is how much of its allowance the database has used.
	grownWhileFull int64
}

// openDisk comes before the database is opened, which may need the reserve's room.
func openDisk(path string) *disk {
	path, err := filepath.Abs(path)
	if err != nil || strings.EqualFold(filepath.Base(path), inMemory) {
		return nil
	}
	d := &disk{path: path, folder: vfs.Dir(filepath.Dir(path))}
	d.reserve = vfs.NewReserve(d.folder, filepath.Base(path)+".reserve")
	d.measure()
	return d
}

func (d *disk) measure() {
	space, err := d.folder.Space()
	if err != nil {
		d.space = vfs.Space{Free: math.MaxInt64}
		return
	}
	d.space = space
	d.reserve.Adjust(space)
}

// prepare comes before each commit. On a disk that is nearly full it first copies SQLite's write-ahead
// log into the database, so that the commit overwrites that log instead of making it longer.
func (d *disk) prepare(s *session) {
	if d == nil {
		return
	}
	if d.measure(); d.space.Free < 2*d.space.MarginBytes() {
		_, _ = s.exec(`PRAGMA wal_checkpoint(PASSIVE)`) // the commit may fit without it
		d.measure()
	}
}

// ifRoom runs work, and then returns an error if the database has grown by more than there is room for. Work that
// needs no new page, as when it fills those of deleted rows, always passes.
func (d *disk) ifRoom(s *session, work func(*session) error) error {
	if d == nil || d.space.Free/farFromFull >= d.space.MarginBytes() {
		return work(s)
	}
	before, err := databaseBytes(s)
	if err == nil {
		err = work(s)
	}
	if err != nil {
		return err
	}
	after, err := databaseBytes(s)
	if err != nil || after == before {
		return err
	}
	file, err := os.Stat(d.path)
	if err != nil {
		return err
	}
	return d.allow(after-before, after-file.Size())
}

// allow decides on growth, which goes to the write-ahead log now. Unwritten is what the file has yet to grow by.
//
// A SQLite file never shrinks, so it stops growing well before appends are refused. A small allowance
// remains, for the new groups that read a disk which is full of records.
func (d *disk) allow(growth, unwritten int64) error {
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

func databaseBytes(s *session) (bytes int64, err error) {
	err = s.row(`SELECT page_count * page_size FROM pragma_page_count, pragma_page_size`).Scan(&bytes)
	return bytes, err
}
