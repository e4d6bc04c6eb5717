// Package objstore implements the stores in which an engine keeps its objects: a directory, an S3 bucket, and memory.
// It is the only part of the engine that uses the network, and it knows nothing about what the objects contain.
//
// In every store a key is a name that [fs.ValidPath] accepts. The top-level
// names "tmp" and "lock" are reserved: they are not keys, and are never listed.
package objstore

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"syscall"

	"github.com/pico/pico/engine/storage"
	"github.com/pico/pico/engine/vfs"
)

// Open opens the store at a URL, and proves that it can be used by writing and
// removing a small object under "tmp/". An error is one line for the operator,
// with the cause and the fix. It never contains a secret.
//
//	file://./objects, file:///var/lib/pico, or a plain path: a directory, made if need be
//	s3://bucket/prefix?region=REGION&endpoint=URL&pathStyle=BOOL
//	mem://
//
// Every form takes batchInterval, in milliseconds: by default 100 on S3 and 0
// elsewhere. A leading number and "@" is ignored. Schemes and parameter names
// may be in any letter case.
//
// S3 credentials, and a region or endpoint that the URL omits, come from the AWS
// SDK's usual chain. The region falls back to us-east-1, and pathStyle defaults
// to true if there is an endpoint.
func Open(ctx context.Context, url string) (storage.Store, error) { return openURL(ctx, url, true) }

// OpenReadOnly is like [Open], but writes nothing. Use it for a store that will only be read.
func OpenReadOnly(ctx context.Context, url string) (storage.Store, error) {
	return openURL(ctx, url, false)
}

func openURL(ctx context.Context, url string, writes bool) (storage.Store, error) {
	place, err := parseURL(url)
	if err != nil {
		return nil, err
	}
	switch place.scheme {
	case schemeS3:
		return openS3(ctx, place, writes)
	case schemeFile:
		return openDir(place, writes)
	default:
		return newMemory(place.batchInterval), nil
	}
}

// CheckURL returns the error that [Open] would for a malformed URL, and touches nothing.
func CheckURL(url string) error { _, err := parseURL(url); return err }

func openDir(place location, writes bool) (storage.Store, error) {
	root, err := filepath.Abs(place.path)
	if err != nil {
		return nil, fmt.Errorf("cannot resolve directory %q (%w): give an absolute path", place.path, err)
	}
	store := newDir(vfs.Dir(root), fileURL(root))
	store.info.BatchInterval = place.batchInterval
	if !writes {
		return store, store.checkRoot()
	}
	if err := store.probe(); err != nil {
		return nil, explainDir(root, err)
	}
	// Private folders protect every file in them. The root may hold other programs' files, so its mode is left alone.
	for _, folder := range []string{
		storage.DataPrefix, storage.LogPrefix, storage.StampPrefix, storage.JournalPrefix, storage.AsidePrefix, temporaryFolder,
	} {
		vfs.KeepPrivate(filepath.Join(root, folder))
	}
	store.sweep()
	return store, nil
}

// probe writes no data, so that a node whose disk is full can still start.
func (s *dirStore) probe() error {
	if err := s.files.MkdirAll("."); err != nil {
		return err
	}
	file, name, err := s.createTemporary()
	if err != nil {
		return err
	}
	if err := file.Close(); err != nil {
		return err
	}
	return s.files.Remove(name)
}

func explainDir(root string, err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	fix := "choose a directory that this user can write to"
	switch {
	case errors.Is(err, syscall.ENOTDIR):
		fix = "move the file that is in the way, or choose another path"
	case errors.Is(err, syscall.ENOSPC):
		fix = "free some space, or choose another disk"
	}
	return fmt.Errorf("cannot write to directory %q (%w): %s", root, err, fix)
}
