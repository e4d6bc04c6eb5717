package vfs

import (
	"testing"

	"golang.org/x/sys/unix"
)

func TestSpaceIsNotCountedInTheSizeOfATransfer(t *testing.T) {
	virtiofs := unix.Statfs_t{Bsize: 1 << 20, Frsize: 4 << 10, Blocks: 1000, Bavail: 10}
	if got, want := spaceOf(&virtiofs), (Space{Free: 40 << 10, Total: 4000 << 10}); got != want {
		t.Fatalf("got %+v, want %+v", got, want)
	}
}
