package vfs

import (
	"os"
	"sync"
	"unsafe"
)

// stagingBytes is the most that one system call writes.
const stagingBytes = 2 << 20

// staging holds buffers that start on a block boundary, as direct I/O requires.
var staging = sync.Pool{New: func() any {
	raw := make([]byte, stagingBytes+BlockSize)
	skip := -int(uintptr(unsafe.Pointer(&raw[0]))) & (BlockSize - 1) //nolint:gosec // the address is only read
	return (*[stagingBytes]byte)(raw[skip:])
}}

type blockFile struct{ *os.File }

func (f blockFile) WriteBlocks(parts [][]byte, offset int64) error {
	buffer := staging.Get().(*[stagingBytes]byte)
	defer staging.Put(buffer)
	used := 0
	for _, part := range parts {
		for len(part) > 0 {
			if used == stagingBytes {
				if _, err := f.WriteAt(buffer[:], offset); err != nil {
					return err
				}
				offset, used = offset+stagingBytes, 0
			}
			n := copy(buffer[used:], part)
			part, used = part[n:], used+n
		}
	}
	padded := used + -used&(BlockSize-1)
	clear(buffer[used:padded])
	_, err := f.WriteAt(buffer[:padded], offset)
	return err
}

func (f blockFile) Sync() error { return syncData(f.File) }
