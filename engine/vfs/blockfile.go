package vfs

import "os"

type blockFile struct{ *os.File }

func (f blockFile) WriteBlocks(parts [][]byte, offset int64) error {
	staging := stagingFor(parts)
	buffer := staging.take()
	defer staging.give(buffer)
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
	padded := used + -used&(BlockSize-1)
	clear(buffer[used:padded])
	_, err := f.WriteAt(buffer[:padded], offset)
	return err
}

func (f blockFile) Sync() error { return syncData(f.File) }
