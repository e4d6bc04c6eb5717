package vfs

import (
	"errors"
	"io"
	"os"
	"sync"
	"unsafe"
)

const (
	// stagingBytes is the most that one system call writes.
	stagingBytes = 4 << 20
	// smallStagingBytes lets a quiet node avoid huge pages, which become resident in full when first touched.
	smallStagingBytes = 64 << 10
	hugePageBytes     = 2 << 20
)

// blockFile copies each write into an aligned staging buffer, as direct I/O requires.
type blockFile struct{ *os.File }

func (f blockFile) WriteBlocks(parts [][]byte, offset int64) error {
	staging := &largeStaging
	if SizeOf(parts) <= smallStagingBytes {
		staging = &smallStaging
	}
	buffer := staging.acquire()
	defer staging.release(buffer)
	used := 0
	for _, part := range parts {
		for len(part) > 0 {
			if used == len(buffer) {
				if _, err := f.WriteAt(buffer, offset); err != nil {
					return err
				}
				offset, used = offset+int64(used), 0
			}
			n := copy(buffer[used:], part)
			part, used = part[n:], used+n
		}
	}
	padded := Padded(int64(used))
	clear(buffer[used:padded])
	_, err := f.WriteAt(buffer[:padded], offset)
	return err
}

func (f blockFile) Sync() error { return syncData(f.File) }

// stagingPool holds block-aligned buffers. It never frees one, so it grows to the peak number of concurrent writes.
type stagingPool struct {
	bytes, alignment int

	mu   sync.Mutex
	free [][]byte
}

var (
	smallStaging = stagingPool{bytes: smallStagingBytes, alignment: BlockSize}
	largeStaging = stagingPool{bytes: stagingBytes, alignment: hugePageBytes}
)

func (p *stagingPool) acquire() []byte {
	p.mu.Lock()
	defer p.mu.Unlock()
	if last := len(p.free) - 1; last >= 0 {
		buffer := p.free[last]
		p.free = p.free[:last]
		return buffer
	}
	raw := make([]byte, p.bytes+p.alignment)
	skip := -address(raw) & (p.alignment - 1)
	buffer := raw[skip:][:p.bytes]
	if p.alignment == hugePageBytes {
		preferHugePages(buffer)
	}
	return buffer
}

func (p *stagingPool) release(buffer []byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.free = append(p.free, buffer)
}

func address(buffer []byte) int { return int(uintptr(unsafe.Pointer(&buffer[0]))) } //nolint:gosec // it is only read

type readFile struct {
	*os.File

	mu sync.Mutex
	// direct is the same file opened to bypass the page cache. The first aligned read opens it.
	direct *os.File
}

func (f *readFile) Size() (int64, error) {
	info, err := f.Stat()
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}

func (f *readFile) ReadAt(buffer []byte, offset int64) (int, error) {
	if len(buffer) == 0 || (int64(address(buffer))|int64(len(buffer))|offset)%BlockSize != 0 {
		return f.File.ReadAt(buffer, offset)
	}
	direct, err := f.openDirect()
	if err != nil {
		return f.File.ReadAt(buffer, offset) // the file may have been removed since it was opened
	}
	n, err := direct.ReadAt(buffer, offset)
	if n%BlockSize != 0 {
		err = io.EOF // only the end of the file gives a partial block; ignore the error from reading past it
	}
	return n, err
}

func (f *readFile) openDirect() (_ *os.File, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.direct == nil {
		if f.direct, err = os.Open(f.Name()); err == nil {
			bypassCache(f.direct)
		}
	}
	return f.direct, err
}

func (f *readFile) Close() (err error) {
	if f.direct != nil {
		err = f.direct.Close()
	}
	return errors.Join(err, f.File.Close())
}
