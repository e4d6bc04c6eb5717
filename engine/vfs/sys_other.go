//go:build !linux

package vfs

import "os"

func bypassCache(*os.File) {}

func syncData(f *os.File) error { return f.Sync() }

func preferHugePages([]byte) {}

// WillNeed leaves it to the system to read ahead.
func WillNeed(Reader, int64, int64) {}
