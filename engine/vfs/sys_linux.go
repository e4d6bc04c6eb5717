package vfs

import (
	"os"

	"golang.org/x/sys/unix"
)

// bypassCache asks for direct I/O, which takes a quarter of the CPU of writing
// through the page cache. A file system without it takes the same writes.
func bypassCache(f *os.File) {
	_, _ = unix.FcntlInt(f.Fd(), unix.F_SETFL, unix.O_DIRECT)
}

// preferHugePages is for a buffer of zeros. A disk takes memory that is all in one
// piece in fewer requests. The small pages that it has must go first.
func preferHugePages(buffer []byte) {
	_ = unix.Madvise(buffer, unix.MADV_HUGEPAGE)
	_ = unix.Madvise(buffer, unix.MADV_DONTNEED)
}

func syncData(f *os.File) error {
	raw, err := f.SyscallConn()
	if err != nil {
		return err
	}
	var syncErr error
	if err := raw.Control(func(fd uintptr) { syncErr = unix.Fdatasync(int(fd)) }); err != nil {
		return err
	}
	return os.NewSyscallError("sync "+f.Name(), syncErr)
}
