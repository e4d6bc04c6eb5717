package vfstest

import (
	"errors"

	"github.com/pico/pico/engine/vfs"
)

// SetSize bounds the disk. With 0, the default, it never fills, and does not say how full it is.
func (d *Disk) SetSize(bytes int64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.size = bytes
}

// FillUp has another program take all the space that is free now.
func (d *Disk) FillUp() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.foreign += d.free()
}

// FreeUp has that program delete its files.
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
			bytes += wholeBlocks(n.file.visible.size)
		}
	}
	return bytes
}

func wholeBlocks(bytes int64) int64 { return bytes + -bytes&(vfs.BlockSize-1) }

// fit returns the start of a write that the disk has room for.
func (d *Disk) fit(f *file, data []byte, offset int64) []byte {
	if d.size == 0 {
		return data
	}
	room := wholeBlocks(f.visible.size) + d.free()&^(vfs.BlockSize-1) - offset
	return data[:max(min(int64(len(data)), room), 0)]
}
