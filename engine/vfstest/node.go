package vfstest

import (
	"maps"
	"slices"
	"time"
)

const sectorSize = 512

// content is a file's bytes. A sector is replaced, never changed, so that copies
// can share it. One that is nil, or past the last, reads as zeros.
type content struct {
	sectors [][]byte
	size    int64
}

// change is a write of one sector or, if data is nil, a new length.
type change struct {
	index int
	data  []byte
	size  int64
	// abandoned marks a write that a failed Sync gave up on. It may have reached
	// the disk, but nothing will try again.
	abandoned bool
}

func (c *content) clone() content { return content{slices.Clone(c.sectors), c.size} }

func (c *content) apply(next change) {
	if next.data != nil {
		c.setSector(next.index, next.data)
		return
	}
	if next.size < c.size {
		c.clearFrom(next.size)
	}
	c.size = next.size
}

// sector returns a copy that the caller may change.
func (c *content) sector(index int) []byte {
	data := make([]byte, sectorSize)
	if index < len(c.sectors) {
		copy(data, c.sectors[index])
	}
	return data
}

func (c *content) setSector(index int, data []byte) {
	for len(c.sectors) <= index {
		c.sectors = append(c.sectors, nil)
	}
	c.sectors[index] = data
}

func (c *content) clearFrom(offset int64) {
	if index := int(offset / sectorSize); index < len(c.sectors) {
		last := c.sector(index)
		clear(last[offset%sectorSize:])
		c.sectors = append(c.sectors[:index], last)
	}
}

func (c *content) readAt(buffer []byte, offset int64) int {
	buffer = buffer[:max(0, min(int64(len(buffer)), c.size-offset))]
	clear(buffer)
	for done := 0; done < len(buffer); {
		index, within := int((offset+int64(done))/sectorSize), int((offset+int64(done))%sectorSize)
		if index < len(c.sectors) && c.sectors[index] != nil {
			copy(buffer[done:], c.sectors[index][within:])
		}
		done += sectorSize - within
	}
	return len(buffer)
}

// file is an inode: all its names share it.
type file struct {
	visible, durable content
	unsynced         []change // what leads from durable to visible, in order
	modified         time.Time
	locked           bool
}

func (f *file) change(next change) {
	f.visible.apply(next)
	f.unsynced = append(f.unsynced, next)
}

func (f *file) sync() {
	var abandoned []change
	for _, next := range f.unsynced {
		if next.abandoned {
			abandoned = append(abandoned, next)
			continue
		}
		f.durable.apply(next)
		// An abandoned write cannot come back over a later change that is durable.
		abandoned = slices.DeleteFunc(abandoned, func(old change) bool {
			if next.data != nil {
				return old.index == next.index
			}
			return int64(old.index+1)*sectorSize > next.size
		})
	}
	f.unsynced = abandoned
}

// failSync abandons the unsynced data, as Linux does. Length changes are journaled, so a later sync still saves them.
func (f *file) failSync() {
	for i := range f.unsynced {
		f.unsynced[i].abandoned = f.unsynced[i].data != nil
	}
}

func (f *file) corrupt(offset int64) {
	index := int(offset / sectorSize)
	flipped := func(data []byte) []byte {
		data[offset%sectorSize] ^= 1
		return data
	}
	f.visible.setSector(index, flipped(f.visible.sector(index)))
	if offset < f.durable.size {
		f.durable.setSector(index, flipped(f.durable.sector(index)))
	}
	for i, next := range f.unsynced {
		if next.data != nil && next.index == index {
			f.unsynced[i].data = flipped(slices.Clone(next.data))
		}
	}
}

// node is what a name refers to: a file, a folder, or if zero nothing.
type node struct {
	file   *file
	folder *folder
}

func (n node) exists() bool { return n != node{} }

type entry struct {
	name string
	node node
}

type entries map[string]node

func (e entries) apply(next entry) {
	if next.node.exists() {
		e[next.name] = next.node
	} else {
		delete(e, next.name)
	}
}

type folder struct {
	visible, durable entries
	unsynced         []entry
}

func newFolder() *folder { return &folder{visible: entries{}, durable: entries{}} }

func (f *folder) set(name string, target node) {
	f.visible.apply(entry{name, target})
	f.unsynced = append(f.unsynced, entry{name, target})
}

func (f *folder) sync() {
	for _, next := range f.unsynced {
		f.durable.apply(next)
	}
	f.unsynced = nil
}

// syncEntry makes one name durable, and none of its neighbours.
func (f *folder) syncEntry(name string) {
	f.durable.apply(entry{name, f.visible[name]})
	f.unsynced = slices.DeleteFunc(f.unsynced, func(e entry) bool { return e.name == name })
}

// crash copies a tree as the next process finds it.
type crash struct {
	survives func() bool // draws the fate of one unsynced change; nil if the power stays on
	files    map[*file]*file
	folders  map[*folder]*folder
}

func (c *crash) node(old node) node {
	switch {
	case old.file != nil:
		return node{file: c.file(old.file)}
	case old.folder != nil:
		return node{folder: c.folder(old.folder)}
	}
	return node{}
}

func (c *crash) file(old *file) *file {
	if found := c.files[old]; found != nil {
		return found
	}
	found := &file{durable: old.durable.clone(), modified: old.modified}
	c.files[old] = found
	if c.survives == nil {
		found.visible, found.unsynced = old.visible.clone(), slices.Clone(old.unsynced)
		return found
	}
	for _, next := range old.unsynced {
		if c.survives() {
			found.durable.apply(next)
		}
	}
	found.durable.clearFrom(found.durable.size)
	found.visible = found.durable.clone()
	return found
}

func (c *crash) folder(old *folder) *folder {
	if found := c.folders[old]; found != nil {
		return found
	}
	found := newFolder()
	c.folders[old] = found
	// In name order, so that one seed gives one outcome.
	for _, name := range slices.Sorted(maps.Keys(old.durable)) {
		found.durable[name] = c.node(old.durable[name])
	}
	found.visible = maps.Clone(found.durable)
	for _, next := range old.unsynced {
		if c.survives == nil || c.survives() {
			found.set(next.name, c.node(next.node))
		}
	}
	if c.survives != nil {
		found.sync()
	}
	return found
}
