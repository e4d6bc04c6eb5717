package vfs

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"runtime"

	"github.com/gofrs/flock"
)

// Dir is the operating system's files under root, which need not exist yet.
func Dir(root string) FS { return dir(root) }

type dir string

func (d dir) path(name string) string {
	return filepath.Join(string(d), filepath.FromSlash(name))
}

func (d dir) Create(name string) (Writer, error) { return d.openWriter(name, os.O_CREATE|os.O_EXCL) }

func (d dir) Reopen(name string) (Writer, error) { return d.openWriter(name, 0) }

func (d dir) openWriter(name string, flags int) (Writer, error) {
	f, err := os.OpenFile(d.path(name), os.O_WRONLY|flags, 0o600)
	if err != nil {
		return nil, err
	}
	bypassCache(f)
	return blockFile{f}, nil
}

func (d dir) Open(name string) (Reader, error) {
	f, err := os.Open(d.path(name))
	if err != nil {
		return nil, err
	}
	return &readFile{File: f}, nil
}

// MkdirAll syncs every level, even those that it finds, since whoever made one
// may have died before doing so. It makes the root only when asked for that, so
// that a volume that has gone is not replaced by an empty folder.
func (d dir) MkdirAll(name string) error {
	if name == "." {
		return makeRoot(d.path(name))
	}
	parent := path.Dir(name)
	if parent != "." {
		if err := d.MkdirAll(parent); err != nil {
			return err
		}
	}
	if err := os.Mkdir(d.path(name), 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return d.SyncDir(parent)
}

// makeRoot leaves alone the folders above that exist, which need not be readable.
func makeRoot(root string) error {
	err := os.Mkdir(root, 0o700)
	if parent := filepath.Dir(root); errors.Is(err, fs.ErrNotExist) && parent != root {
		if err = makeRoot(parent); err == nil {
			err = os.Mkdir(root, 0o700)
		}
	}
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	if err != nil {
		return err
	}
	return syncDir(filepath.Dir(root))
}

func (d dir) ReadDir(name string) ([]fs.DirEntry, error) { return os.ReadDir(d.path(name)) }

func (d dir) Link(oldName, newName string) error {
	return os.Link(d.path(oldName), d.path(newName))
}

func (d dir) Rename(oldName, newName string) error {
	return os.Rename(d.path(oldName), d.path(newName))
}

func (d dir) Remove(name string) error { return os.Remove(d.path(name)) }

func (d dir) SyncDir(name string) error { return syncDir(d.path(name)) }

func syncDir(folder string) error {
	if runtime.GOOS == "windows" {
		return nil // it cannot sync a folder; NTFS journals the entries
	}
	f, err := os.Open(folder)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

func (d dir) Lock(name string) (io.Closer, error) {
	lock := flock.New(d.path(name))
	locked, err := lock.TryLock()
	if err != nil {
		return nil, err
	}
	if !locked {
		return nil, ErrLocked
	}
	return lock, nil
}
