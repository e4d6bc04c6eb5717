//go:build linux || darwin

package vfs

import (
	"errors"

	"golang.org/x/sys/unix"
)

func (d dir) Space() (Space, error) {
	var s unix.Statfs_t
	if err := unix.Statfs(string(d), &s); err != nil {
		return Space{}, err
	}
	if s.Blocks == 0 { // some virtual file systems have no size
		return Space{}, errors.ErrUnsupported
	}
	return Space{Free: int64(s.Bavail * uint64(s.Bsize)), Total: int64(s.Blocks * uint64(s.Bsize))}, nil
}
