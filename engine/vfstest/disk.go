// Package vfstest is an in-memory disk that can fail, stall and lose power. It is Pico's own, for tests only, and not a
// promised API. It does no real I/O, so it works under testing/synctest.
//
// It guarantees only what package vfs does, which is less than most real file systems. Every file and folder has a
// visible state, a durable state, and the list of unsynced changes between them. A sync applies the list to the durable
// state. A power cut applies a random subset of the list, and discards the visible state.
package vfstest

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"sync"
	"sync/atomic"

	"github.com/pico/pico/engine/vfs"
)

// Op is a kind of operation, named after the method that performs it.
type Op string

// The operations that a hook sees. Closing is not one.
const (
	Create   Op = "create"
	Open     Op = "open"
	MkdirAll Op = "mkdirall"
	ReadDir  Op = "readdir"
	Link     Op = "link"
	Rename   Op = "rename"
	Remove   Op = "remove"
	SyncDir  Op = "syncdir"
	Lock     Op = "lock"
	Read     Op = "read"
	Size     Op = "size"
	Write    Op = "write"
	Truncate Op = "truncate"
	Sync     Op = "sync"
)

// ErrCrashed is what every call returns after [Disk.PowerCut] or [Disk.Kill].
var ErrCrashed = errors.New("the process has crashed")

// Disk is a vfs.FS as one process sees it. It is safe for concurrent use.
type Disk struct {
	mu      sync.Mutex // guards these fields, every node and every handle
	root    *folder
	hook    func(op Op, name string) error
	crashed bool
	// size is 0 for a disk that never fills. foreign is the bytes that another program has taken.
	size, foreign int64

	open atomic.Int64
}

// NewDisk returns an empty disk.
func NewDisk() *Disk { return &Disk{root: newFolder()} }

// OpenFiles counts the files and locks that have not been closed.
func (d *Disk) OpenFiles() int { return int(d.open.Load()) }

// SetHook has hook called before each operation, with no lock held; nil removes
// it. The hook may block, crash the disk, or return an error to fail the operation. For Link and Rename it is given the
// new name, and for an open file the name that the file was opened by.
//
// A failed operation changes nothing, except that a failed Sync acts as on Linux:
// what was written stays readable, but no later Sync makes it durable.
func (d *Disk) SetHook(hook func(op Op, name string) error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.hook = hook
}

// PowerCut returns the disk as found after a reboot, with no hook and no locks.
// Each unsynced sector write, length change and folder entry survives or not by its own draw from r. With a nil r,
// none survives.
//
// Every later operation on d fails. It can be cut again, for another outcome of
// the same moment.
func (d *Disk) PowerCut(r *rand.Rand) *Disk {
	// The odds vary between cuts, or a long write would never survive whole.
	var odds float64
	if r != nil {
		odds = []float64{0.1, 0.5, 0.5, 0.9, 0.99, 1}[r.IntN(6)]
	}
	return d.crash(func() bool { return r != nil && r.Float64() < odds })
}

// Kill returns the disk as the next process finds it after kill -9, with no hook
// and no locks. Everything written is still visible, and unsynced changes remain unsynced.
// Every later operation on d fails.
func (d *Disk) Kill() *Disk { return d.crash(nil) }

func (d *Disk) crash(survives func() bool) *Disk {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.crashed = true
	c := crash{survives: survives, files: map[*file]*file{}, folders: map[*folder]*folder{}}
	return &Disk{root: c.folder(d.root), size: d.size, foreign: d.foreign}
}

// Corrupt flips the lowest bit of a byte, for readers now and after any crash.
// It panics if there is no such byte.
func (d *Disk) Corrupt(name string, offset int64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	f, err := d.findFile(name)
	if err != nil || offset < 0 || offset >= f.visible.size {
		panic(fmt.Sprintf("vfstest: %s has no byte %d to corrupt", name, offset))
	}
	f.corrupt(offset)
}

// do runs one operation: the hook, and then apply under the lock.
func (d *Disk) do(op Op, name string, apply func() error) error {
	err := d.callHook(op, name)
	if err == nil {
		err = d.locked(apply)
	}
	return pathError(op, name, err)
}

func (d *Disk) callHook(op Op, name string) error {
	d.mu.Lock()
	hook, crashed := d.hook, d.crashed
	d.mu.Unlock()
	if hook == nil || crashed {
		return nil
	}
	return hook(op, name)
}

func (d *Disk) locked(apply func() error) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.crashed {
		return ErrCrashed
	}
	return apply()
}

func pathError(op Op, name string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: string(op), Path: name, Err: err}
}

// SetSize limits the disk's size. With 0, the default, the disk never fills and Space is unsupported.
func (d *Disk) SetSize(bytes int64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.size = bytes
}

// FillUp simulates another program taking all the free space.
func (d *Disk) FillUp() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.foreign += d.free()
}

// FreeUp returns the space that FillUp took.
func (d *Disk) FreeUp() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.foreign = 0
}

// Space implements [vfs.FS]. No hook sees it.
func (d *Disk) Space() (space vfs.Space, _ error) {
	err := d.locked(func() error {
		if d.size == 0 {
			return errors.ErrUnsupported
		}
		space = vfs.Space{Free: d.free(), Total: d.size}
		return nil
	})
	return space, err
}

func (d *Disk) free() int64 { return max(d.size-d.foreign-d.root.used(map[*file]bool{}), 0) }

// used counts a file with several names once.
func (f *folder) used(counted map[*file]bool) (bytes int64) {
	for _, n := range f.visible {
		switch {
		case n.folder != nil:
			bytes += n.folder.used(counted)
		case !counted[n.file]:
			counted[n.file] = true
			bytes += vfs.Padded(n.file.visible.size)
		}
	}
	return bytes
}

// fit returns as much of a write as the disk has room for.
func (d *Disk) fit(f *file, data []byte, offset int64) []byte {
	if d.size == 0 {
		return data
	}
	room := vfs.Padded(f.visible.size) + d.free()&^(vfs.BlockSize-1) - offset
	return data[:max(min(int64(len(data)), room), 0)]
}
