// Package vfstest is a disk in memory that can fail, stall and lose power.
//
// It promises no more than package vfs does, which is less than most real file
// systems give. It does no real I/O, so it works under testing/synctest.
package vfstest

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"sync"
	"sync/atomic"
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
	// size is 0 for a disk that never fills. Another program has foreign bytes of it.
	size, foreign int64

	open atomic.Int64
}

// NewDisk returns an empty disk.
func NewDisk() *Disk { return &Disk{root: newFolder()} }

// OpenFiles counts the files and locks that have not been closed.
func (d *Disk) OpenFiles() int { return int(d.open.Load()) }

// SetHook has hook called before each operation, with no lock held; nil removes
// it. The hook may block, crash the disk, or return an error to fail the
// operation. Its name is the new one for Link and Rename, and for an open file
// the one that it was opened by.
//
// A failed operation changes nothing, except that a failed Sync acts as on Linux:
// what was written stays readable, but no later Sync makes it durable.
func (d *Disk) SetHook(hook func(op Op, name string) error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.hook = hook
}

// PowerCut returns the disk as found after a reboot, with no hook and no locks.
// Each unsynced sector write, length change and folder entry has survived or not
// by its own draw from r; with a nil r, none has.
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
// and no locks. All that was written is there, and what was unsynced still is.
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
