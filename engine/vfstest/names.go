package vfstest

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/pico/pico/engine/vfs"
)

var (
	errIsFolder  = errors.New("is a folder")
	errNotFolder = errors.New("not a folder")
	errNotEmpty  = fmt.Errorf("folder not empty: %w", fs.ErrExist)
)

var _ vfs.FS = (*Disk)(nil)

// Create implements [vfs.FS].
func (d *Disk) Create(name string) (vfs.Writer, error) {
	created := &file{modified: time.Now()}
	if err := d.do(Create, name, func() error { return d.add(name, created) }); err != nil {
		return nil, err
	}
	d.open.Add(1)
	return writer{&handle{disk: d, name: name, file: created}}, nil
}

// Open implements [vfs.FS].
func (d *Disk) Open(name string) (vfs.Reader, error) {
	opened, err := d.openExisting(name)
	if err != nil {
		return nil, err
	}
	return reader{opened}, nil
}

// Reopen implements [vfs.FS]. A hook sees it as [Open].
func (d *Disk) Reopen(name string) (vfs.Writer, error) {
	opened, err := d.openExisting(name)
	if err != nil {
		return nil, err
	}
	return writer{opened}, nil
}

func (d *Disk) openExisting(name string) (*handle, error) {
	opened := &handle{disk: d, name: name}
	err := d.do(Open, name, func() (err error) {
		opened.file, err = d.findFile(name)
		return err
	})
	if err != nil {
		return nil, err
	}
	d.open.Add(1)
	return opened, nil
}

// MkdirAll implements [vfs.FS].
func (d *Disk) MkdirAll(name string) error {
	return d.do(MkdirAll, name, func() error {
		if !fs.ValidPath(name) {
			return fs.ErrInvalid
		}
		parent := d.root
		for _, element := range elements(name) {
			if !parent.visible[element].exists() {
				parent.set(element, node{folder: newFolder()})
			}
			child := parent.visible[element].folder
			if child == nil {
				return errNotFolder
			}
			parent.syncEntry(element)
			parent = child
		}
		return nil
	})
}

// ReadDir implements [vfs.FS].
func (d *Disk) ReadDir(name string) ([]fs.DirEntry, error) {
	var listing []fs.DirEntry
	err := d.do(ReadDir, name, func() error {
		listed, err := d.findFolder(name)
		if err != nil {
			return err
		}
		for _, child := range slices.Sorted(maps.Keys(listed.visible)) {
			info := fileInfo{name: child, mode: fs.ModeDir | 0o700}
			if f := listed.visible[child].file; f != nil {
				info = fileInfo{name: child, mode: 0o600, size: f.visible.size, modified: f.modified}
			}
			listing = append(listing, fs.FileInfoToDirEntry(info))
		}
		return nil
	})
	return listing, err
}

// Link implements [vfs.FS].
func (d *Disk) Link(oldName, newName string) error {
	return d.do(Link, newName, func() error {
		linked, err := d.findFile(oldName)
		if err != nil {
			return err
		}
		return d.add(newName, linked)
	})
}

// Rename implements [vfs.FS]. It changes two entries, and a power cut may keep
// either without the other.
func (d *Disk) Rename(oldName, newName string) error {
	return d.do(Rename, newName, func() error {
		moved, err := d.findFile(oldName)
		if err != nil {
			return err
		}
		from, _ := d.findParent(oldName) // it has just been walked
		to, err := d.findParent(newName)
		if err != nil {
			return err
		}
		switch replaced := to.visible[path.Base(newName)]; {
		case replaced.folder != nil:
			return errIsFolder
		case replaced.file != moved: // POSIX leaves two names of one file alone
			to.set(path.Base(newName), node{file: moved})
			from.set(path.Base(oldName), node{})
		}
		return nil
	})
}

// Remove implements [vfs.FS].
func (d *Disk) Remove(name string) error {
	return d.do(Remove, name, func() error {
		parent, err := d.findParent(name)
		if err != nil {
			return err
		}
		switch removed := parent.visible[path.Base(name)]; {
		case !removed.exists():
			return fs.ErrNotExist
		case removed.folder != nil && len(removed.folder.visible) > 0:
			return errNotEmpty
		}
		parent.set(path.Base(name), node{})
		return nil
	})
}

// SyncDir implements [vfs.FS].
func (d *Disk) SyncDir(name string) error {
	return d.do(SyncDir, name, func() error {
		synced, err := d.findFolder(name)
		if err == nil {
			synced.sync()
		}
		return err
	})
}

// Lock implements [vfs.FS].
func (d *Disk) Lock(name string) (io.Closer, error) {
	held := &handle{disk: d, name: name, holdsLock: true}
	err := d.do(Lock, name, func() (err error) {
		held.file, err = d.findFile(name)
		if errors.Is(err, fs.ErrNotExist) {
			held.file = &file{modified: time.Now()}
			err = d.add(name, held.file)
		}
		if err != nil {
			return err
		}
		if held.file.locked {
			return vfs.ErrLocked
		}
		held.file.locked = true
		return nil
	})
	if err != nil {
		return nil, err
	}
	d.open.Add(1)
	return held, nil
}

func (d *Disk) add(name string, added *file) error {
	parent, err := d.findParent(name)
	if err != nil {
		return err
	}
	if parent.visible[path.Base(name)].exists() {
		return fs.ErrExist
	}
	parent.set(path.Base(name), node{file: added})
	return nil
}

func (d *Disk) findFile(name string) (*file, error) {
	parent, err := d.findParent(name)
	if err != nil {
		return nil, err
	}
	switch found := parent.visible[path.Base(name)]; {
	case found.file != nil:
		return found.file, nil
	case found.folder != nil:
		return nil, errIsFolder
	}
	return nil, fs.ErrNotExist
}

func (d *Disk) findParent(name string) (*folder, error) {
	if !fs.ValidPath(name) || name == "." {
		return nil, fs.ErrInvalid
	}
	return d.findFolder(path.Dir(name))
}

func (d *Disk) findFolder(name string) (*folder, error) {
	if !fs.ValidPath(name) {
		return nil, fs.ErrInvalid
	}
	found := d.root
	for _, element := range elements(name) {
		child := found.visible[element]
		if !child.exists() {
			return nil, fs.ErrNotExist
		}
		if child.folder == nil {
			return nil, errNotFolder
		}
		found = child.folder
	}
	return found, nil
}

func elements(name string) []string {
	if name == "." {
		return nil
	}
	return strings.Split(name, "/")
}

type fileInfo struct {
	name     string
	mode     fs.FileMode
	size     int64
	modified time.Time
}

func (i fileInfo) Name() string       { return i.name }
func (i fileInfo) Size() int64        { return i.size }
func (i fileInfo) Mode() fs.FileMode  { return i.mode }
func (i fileInfo) ModTime() time.Time { return i.modified }
func (i fileInfo) IsDir() bool        { return i.mode.IsDir() }
func (i fileInfo) Sys() any           { return nil }
