package vfstest

import (
	"bytes"
	"io"
	"io/fs"
	"slices"
	"syscall"
	"time"

	"github.com/pico/pico/engine/vfs"
)

// handle is an open file. It outlives the file's names.
type handle struct {
	disk      *Disk
	name      string
	file      *file
	holdsLock bool
	closed    bool
}

type (
	reader struct{ *handle }
	writer struct{ *handle }
)

func (h *handle) do(op Op, apply func() error) error {
	return h.disk.do(op, h.name, h.ifOpen(apply))
}

func (h *handle) ifOpen(apply func() error) func() error {
	return func() error {
		if h.closed {
			return fs.ErrClosed
		}
		return apply()
	}
}

func (h *handle) Close() error {
	return pathError("close", h.name, h.disk.locked(h.ifOpen(func() error {
		h.closed = true
		h.disk.open.Add(-1)
		if h.holdsLock {
			h.file.locked = false
		}
		return nil
	})))
}

func (h *handle) Sync() error {
	injected := h.disk.callHook(Sync, h.name)
	return pathError(Sync, h.name, h.disk.locked(h.ifOpen(func() error {
		if injected != nil {
			h.file.failSync()
		} else {
			h.file.sync()
		}
		return injected
	})))
}

func (r reader) ReadAt(buffer []byte, offset int64) (int, error) {
	var read int
	err := r.do(Read, func() error {
		if offset < 0 {
			return fs.ErrInvalid
		}
		read = r.file.visible.readAt(buffer, offset)
		return nil
	})
	if err == nil && read < len(buffer) {
		err = io.EOF
	}
	return read, err
}

func (r reader) Size() (size int64, _ error) {
	err := r.do(Size, func() error {
		size = r.file.visible.size
		return nil
	})
	return size, err
}

func (w writer) WriteBlocks(parts [][]byte, offset int64) error {
	return w.do(Write, func() error {
		if offset < 0 || offset%vfs.BlockSize != 0 {
			return fs.ErrInvalid
		}
		length := vfs.SizeOf(parts)
		padding := make([]byte, vfs.Padded(length)-length)
		data := w.disk.fit(w.file, bytes.Join(append(slices.Clip(parts), padding), nil), offset)
		if end := offset + int64(len(data)); len(data) > 0 && end > w.file.visible.size {
			w.file.change(change{size: end})
		}
		index := int(offset / sectorSize)
		for sector := range slices.Chunk(data, sectorSize) {
			w.file.change(change{index: index, data: sector})
			index++
		}
		w.file.modified = time.Now()
		if int64(len(data)) < length {
			return syscall.ENOSPC
		}
		return nil
	})
}

func (w writer) Truncate(size int64) error {
	return w.do(Truncate, func() error {
		if size < 0 {
			return fs.ErrInvalid
		}
		w.file.change(change{size: size})
		w.file.modified = time.Now()
		return nil
	})
}
