// Package local lends a reader the runs of a directory's data objects, with no garbage and at most one copy. It only reads files.
//
// The first time that a part of a file is wanted, it is read past the page cache into a [chunk], which the readers that
// come at about the same time share. Most records are read only that once, and filling the page cache would cost more
// than the read. A part that is wanted again is left to the page cache, from which the kernel sends it to a socket: at once
// if the disk is slow or busy, and otherwise after a few more reads.
//
// A run is lent only if the process knows its [Layout], and it learns a layout only from bytes that it is sure of: those
// that it has just written, or has read and verified. It forgets the layout after [trustTime], when it needs the room, or
// when a transfer from the file fails. So every run that is lent was written or verified within that time.
package local

import (
	"sync"
	"time"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/vfs"
)

const (
	maxOpenFiles = 256
	// idleTime is how often the files that nobody has borrowed since the last time are closed. It is short because a
	// deleted file keeps its space while it is open.
	idleTime = time.Second
)

// Files keeps the files of data objects open for the readers that borrow them. It is safe for concurrent use.
type Files struct {
	files   vfs.FS
	layouts *Layouts
	chunks  chunks
	loading sync.WaitGroup

	mu   sync.Mutex
	open map[string]*file
	// sweeping is set while a timer is due to close idle files.
	sweeping bool
}

type file struct {
	owner  *Files
	key    string
	reader vfs.Reader
	// loans counts the loans that have the file. recent is cleared by each sweep, and set by each return.
	loans  int
	recent bool
}

// NewFiles returns a set with no open file, which keeps up to chunkMemory bytes in chunks.
func NewFiles(files vfs.FS, layouts *Layouts, chunkMemory int64) *Files {
	return &Files{
		files: files, layouts: layouts, open: map[string]*file{},
		chunks: chunks{capacity: int(chunkMemory / chunkBytes), byKey: map[chunkKey]*chunk{}},
	}
}

// Stats returns the memory that chunks take now, and all the bytes that have been read into chunks.
func (f *Files) Stats() (memory, loaded int64) {
	if f == nil {
		return 0, 0
	}
	f.chunks.mu.Lock()
	defer f.chunks.mu.Unlock()
	return int64(len(f.chunks.byKey)) * chunkBytes, f.chunks.loadedBytes
}

// A Loan keeps files open, even if their objects are deleted, and keeps chunks of them in memory, until it is returned.
// The zero value has no files. It is safe for concurrent use.
type Loan struct {
	mu     sync.Mutex
	files  []*file
	chunks []*chunk
}

func (l *Loan) addChunk(c *chunk) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.chunks = append(l.chunks, c)
}

// lendFile returns nil if it cannot add the object's file to the loan.
func (f *Files) lendFile(to *Loan, o catalog.Object) *file {
	to.mu.Lock()
	defer to.mu.Unlock()
	for _, lent := range to.files {
		if lent.key == o.Key {
			return lent
		}
	}
	lent := f.borrow(o.Key, nil)
	if lent == nil {
		reader, err := f.files.Open(o.Key)
		if err != nil {
			return nil
		}
		if size, err := reader.Size(); err == nil && size == o.Size {
			lent = f.borrow(o.Key, reader)
		}
		if lent == nil || lent.reader != reader {
			_ = reader.Close() // it was only opened
		}
	}
	if lent == nil {
		return nil
	}
	to.files = append(to.files, lent)
	return lent
}

// borrow returns the open file of a key. If there is none it adds opened, unless that is nil or there is no room.
func (f *Files) borrow(key string, opened vfs.Reader) *file {
	var idle []*file
	defer func() { closeAll(idle) }()
	f.mu.Lock()
	defer f.mu.Unlock()
	lent := f.open[key]
	if lent == nil {
		if opened != nil && len(f.open) >= maxOpenFiles {
			idle = f.removeIdle(func(*file) bool { return len(f.open) > maxOpenFiles/2 })
		}
		if opened == nil || len(f.open) >= maxOpenFiles {
			return nil
		}
		lent = &file{owner: f, key: key, reader: opened}
		f.open[key] = lent
	}
	lent.loans++
	return lent
}

// Return ends the loan. If a transfer from its files has failed, their runs will be verified before they are served again.
func (l *Loan) Return(failed bool) {
	if l == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.chunks) > 0 {
		l.files[0].owner.chunks.release(l.chunks...)
	}
	for _, lent := range l.files {
		if failed {
			lent.owner.layouts.forget(lent.key)
		}
		lent.owner.takeBack(lent)
	}
	l.files, l.chunks = nil, nil
}

// borrowAgain adds a loan of a file that the caller has borrowed.
func (f *Files) borrowAgain(lent *file) {
	f.mu.Lock()
	defer f.mu.Unlock()
	lent.loans++
}

func (f *Files) takeBack(lent *file) {
	f.mu.Lock()
	defer f.mu.Unlock()
	lent.loans, lent.recent = lent.loans-1, true
	if !f.sweeping {
		f.sweeping = true
		time.AfterFunc(idleTime, f.sweep)
	}
}

func (f *Files) sweep() {
	f.mu.Lock()
	idle := f.removeIdle(func(each *file) bool { return !each.recent })
	f.sweeping = false
	for _, each := range f.open {
		if each.loans == 0 {
			each.recent, f.sweeping = false, true
		}
	}
	if f.sweeping {
		time.AfterFunc(idleTime, f.sweep)
	}
	f.mu.Unlock()
	closeAll(idle)
}

// Close closes the files that no loan has. The others are closed soon after they are returned.
func (f *Files) Close() {
	if f == nil {
		return
	}
	f.loading.Wait()
	f.mu.Lock()
	idle := f.removeIdle(func(*file) bool { return true })
	f.mu.Unlock()
	closeAll(idle)
}

// removeIdle returns files for [closeAll].
func (f *Files) removeIdle(should func(*file) bool) (removed []*file) {
	for key, each := range f.open {
		if each.loans == 0 && should(each) {
			delete(f.open, key)
			f.chunks.dropIdle(key)
			removed = append(removed, each)
		}
	}
	return removed
}

// closeAll is called without the lock, because the last close of a deleted file frees its blocks, which takes time.
func closeAll(files []*file) {
	for _, each := range files {
		_ = each.reader.Close() // it was only read
	}
}
