package vfs

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"strings"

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

// MkdirAll syncs every level, even one that already exists, because its creator may have died before syncing it. It
// creates the root only when name is ".", so that an unmounted volume is not replaced by an empty folder.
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

// makeRoot does not touch the existing folders above root, which need not be readable.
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
		return nil // Windows cannot sync a folder, but NTFS journals its entries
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

// KeepPrivate removes the group's and others' permissions from a file or folder. It does nothing if the path is
// missing, belongs to another user, or is on a file system without permissions.
func KeepPrivate(path string) {
	const groupAndOthers fs.FileMode = 0o077
	if info, err := os.Stat(path); err == nil && info.Mode()&groupAndOthers != 0 && (info.Mode().IsRegular() || info.IsDir()) {
		_ = os.Chmod(path, info.Mode()&^groupAndOthers)
	}
}

// RemoveTemporary removes the temporary files of Pico's that stale accepts. It ignores errors, since the files only waste space.
func RemoveTemporary(files FS, stale func(fs.FileInfo) bool) {
	entries, _ := files.ReadDir(TemporaryFolder)
	for _, entry := range entries {
		name := path.Join(TemporaryFolder, entry.Name())
		if info, err := entry.Info(); err == nil && strings.HasPrefix(name, TemporaryPrefix) && stale(info) {
			_ = files.Remove(name)
		}
	}
}
