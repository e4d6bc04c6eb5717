//go:build !linux

package vfs

import "os"

func bypassCache(*os.File) {}

func syncData(f *os.File) error { return f.Sync() }

func preferHugePages([]byte) {}
