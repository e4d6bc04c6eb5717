package vfs

import (
	"io/fs"
	"os"
)

// KeepPrivate takes away what a file or a folder allows to anyone but its owner. It leaves alone
// one that is missing, that belongs to another user, or whose file system has no modes.
func KeepPrivate(path string) {
	const groupAndOthers fs.FileMode = 0o077
	if info, err := os.Stat(path); err == nil && info.Mode()&groupAndOthers != 0 && (info.Mode().IsRegular() || info.IsDir()) {
		_ = os.Chmod(path, info.Mode()&^groupAndOthers)
	}
}
