package vfs

import (
	"cmp"

	"golang.org/x/sys/unix"
)

// blockBytes is the unit of a file system's counts. On Linux Bsize is only the best size for a
// transfer, which on Docker Desktop's shared folders is 256 times as large.
func blockBytes(s *unix.Statfs_t) int64 { return int64(cmp.Or(s.Frsize, s.Bsize)) } //nolint:unconvert // they have 32 bits on some processors
