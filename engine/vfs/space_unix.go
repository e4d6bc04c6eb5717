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
	return spaceOf(&s), nil
}

func spaceOf(s *unix.Statfs_t) Space {
	return Space{Free: int64(s.Bavail) * blockBytes(s), Total: int64(s.Blocks) * blockBytes(s)}
}
