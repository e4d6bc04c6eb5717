package vfs

import (
	"errors"
	"io"
	"os"
	"sync"
)

type readFile struct {
	*os.File

	mu sync.Mutex
	// direct is the same file without the page cache, once a read has wanted that.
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
		return f.File.ReadAt(buffer, offset) // it may have lost its name
	}
	n, err := direct.ReadAt(buffer, offset)
	if n%BlockSize != 0 {
		err = io.EOF // only the end cuts a block, whatever reading on from there gave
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
