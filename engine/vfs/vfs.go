// Package vfs is the file operations that Pico performs on a directory, behind an interface so that a test can inject
// faults or simulate a power cut. It imports no other part of Pico. It is Pico's own, and not a promised API.
package vfs

import (
	"errors"
	"io"
	"io/fs"
)

// BlockSize is the unit of every write. Whole blocks can bypass the page
// cache, and a torn write cannot damage what an earlier one made durable.
const BlockSize = 4096

// SizeOf is the size of the parts, end to end.
func SizeOf(parts [][]byte) (size int64) {
	for _, part := range parts {
		size += int64(len(part))
	}
	return size
}

// Padded rounds a size up to whole blocks.
func Padded(size int64) int64 { return size + -size&(BlockSize-1) }

// A store writes each object to a file whose name begins with TemporaryPrefix, and then renames it. The prefix matters
// because the directory may already have a tmp folder with other programs' files.
const (
	TemporaryFolder = "tmp"
	TemporaryPrefix = TemporaryFolder + "/pico-"
)

// ErrLocked means that another holder, in this process or not, has the lock.
var ErrLocked = errors.New("locked by another process")

// FS is a tree of files. Names are slash-separated and relative to its root,
// which is ".". Errors match [fs.ErrNotExist] and [fs.ErrExist] where they apply.
//
// A name that Create, Link, Rename or Remove changed survives a power cut only
// after SyncDir of its folder.
type FS interface {
	// Create makes an empty file for writing. It fails if the name exists.
	Create(name string) (Writer, error)
	// Reopen opens a file that exists for writing.
	Reopen(name string) (Writer, error)
	// Open opens a file for reading.
	Open(name string) (Reader, error)
	// MkdirAll makes a folder and its parents, durably.
	MkdirAll(name string) error
	// ReadDir lists a folder in name order.
	ReadDir(name string) ([]fs.DirEntry, error)
	// Link gives a file a second name. It fails if that name exists.
	Link(oldName, newName string) error
	// Rename moves a file, replacing any file of the new name.
	Rename(oldName, newName string) error
	// Remove removes a file or an empty folder.
	Remove(name string) error
	// SyncDir makes a folder's entries durable.
	SyncDir(name string) error
	// Lock takes an exclusive lock on a file, creating it if need be, or returns
	// [ErrLocked] at once. The lock ends with Close or with the process.
	Lock(name string) (io.Closer, error)
	// Space measures the file system, or returns [errors.ErrUnsupported].
	Space() (Space, error)
}

// Space is a file system's size in bytes. Free is how much of it this user can still write.
type Space struct{ Free, Total int64 }

// Reader is a file open for reading. It is safe for concurrent use.
type Reader interface {
	// ReadAt may bypass the page cache if it is given whole blocks of the file and of memory.
	io.ReaderAt
	io.Closer
	// Size is the file's length in bytes.
	Size() (int64, error)
	// Sync makes durable what anyone has written to the file.
	Sync() error
}

// Writer is a file open for writing. It is safe for concurrent use.
type Writer interface {
	io.Closer
	// WriteBlocks writes the parts end to end at offset, a multiple of
	// [BlockSize], and then zeros up to the next multiple. It does not retain the parts.
	WriteBlocks(parts [][]byte, offset int64) error
	// Truncate sets the file's length exactly.
	Truncate(size int64) error
	// Sync makes the length and every completed write durable. If it fails, those writes may be lost even if a later
	// Sync succeeds.
	Sync() error
}
