package vfs

import "golang.org/x/sys/unix"

// blockBytes is the unit of a file system's counts.
func blockBytes(s *unix.Statfs_t) int64 { return int64(s.Bsize) }
