// Package backend is where an engine's durable state lives: a store for data objects, a store for the log, and a
// catalog. It locks them, names their keys, checks that they belong together ([Stamps]), and notices when a node
// cannot reach its stores ([Watch]). It never reads or writes records.
package backend

import (
	"context"
	"errors"
	"fmt"
	"regexp"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/internal/wal"
	"github.com/pico/pico/engine/storage"
	"github.com/pico/pico/engine/vfs"
)

// lockFile is in each directory that an engine uses.
const lockFile = "lock"

// DataKey matches the keys of data objects. Pico ignores any other key under [storage.DataPrefix].
var DataKey = regexp.MustCompile(`^` + storage.DataPrefix + `[A-Z2-7]{26}$`)

var logKey = regexp.MustCompile(`^` + storage.LogPrefix + `[0-9a-f]{32}/(head|elsewhere|\d{20}|\d{20}\.seg|\d{20}\.staged|` + wal.CopyName + `)$`)

// ErrNoLogStore means that the store in which an earlier log was kept cannot be opened.
var ErrNoLogStore = errors.New("cannot open the log's store")

// LostLogError means that a log which may hold acknowledged records cannot be read to
// its end. Put the log back, or give it up: with AbandonLog for an engine, and with AbandonLogs for a restore.
type LostLogError struct {
	Log int64
	Err error
}

func (e *LostLogError) Error() string { return e.Err.Error() }
func (e *LostLogError) Unwrap() error { return e.Err }

// Backend is an engine's stores and its catalog.
type Backend struct {
	// LogStore is the same as Store unless the log is kept apart from the data.
	Store, LogStore storage.Store
	Catalog         catalog.Catalog
	// OpenStore, which may be nil, opens another store in which an earlier log was kept.
	OpenStore func(ctx context.Context, url string) (storage.Store, error)
}

// Checked returns b with its LogStore filled in, or says what b lacks.
func (b Backend) Checked() (Backend, error) {
	switch {
	case b.Store == nil || b.Catalog == nil:
		return b, errors.New("an engine needs a Store and a Catalog")
	case b.Store.Info().URL == "" || b.LogStore != nil && b.LogStore.Info().URL == "":
		return b, errors.New("a Store's Info needs a URL, by which its logs are found again")
	case b.LogStore == nil || b.LogLocation() == "":
		b.LogStore = b.Store
	}
	return b, nil
}

// LogLocation is the [catalog.Log.Location] of new logs. It is empty for a log that is kept with
// the data, so that the two can be moved together.
func (b Backend) LogLocation() string {
	if url := b.LogStore.Info().URL; url != b.Store.Info().URL {
		return url
	}
	return ""
}

// Lock locks those of the stores that are directories.
func (b Backend) Lock() (unlock func(), _ error) {
	unlockData, err := LockDirectory(b.Store)
	if err != nil || b.LogLocation() == "" {
		return unlockData, err
	}
	unlockLog, err := LockDirectory(b.LogStore)
	if err != nil {
		unlockData()
		return nil, err
	}
	return func() {
		unlockData()
		unlockLog()
	}, nil
}

// LockDirectory keeps other processes out of a store that is a directory. It does nothing to any other store.
func LockDirectory(store storage.Store) (unlock func(), _ error) {
	info := store.Info()
	if info.Files == nil {
		return func() {}, nil
	}
	lock, err := info.Files.Lock(lockFile)
	switch {
	case errors.Is(err, vfs.ErrLocked):
		return nil, fmt.Errorf("%s is %w: stop that one, or use another directory", info.URL, err)
	case err != nil:
		return nil, fmt.Errorf("lock %s: %w", info.URL, err)
	}
	return func() { _ = lock.Close() }, nil // the file is empty, so closing it can lose nothing
}

// StoreAt finds the store at a log's location. locked is true for b's own stores, which [Backend.Lock] covers.
func (b Backend) StoreAt(ctx context.Context, location string) (store storage.Store, locked bool, err error) {
	switch {
	case location == "" || location == b.Store.Info().URL:
		return b.Store, true, nil
	case location == b.LogLocation():
		return b.LogStore, true, nil
	case b.OpenStore == nil:
		return nil, false, fmt.Errorf("%w: it is in %s, and there is no OpenStore to reach it", ErrNoLogStore, location)
	}
	if store, err = b.OpenStore(ctx, location); err != nil {
		return nil, false, fmt.Errorf("%w, %s: %w", ErrNoLogStore, location, err)
	}
	return store, false, nil
}

// TrailStore returns the store of a log's trailing copy, which is the data store. It returns nil if the log has no
// copy: if the log is in the data store anyway, or if that is a directory, where a copy would not outlast the machine.
func (b Backend) TrailStore(l catalog.Log) storage.Store {
	switch {
	case b.Store.Info().Files != nil || l.Location == "" && l.Form != catalog.LogRows:
		return nil
	case b.LogLocation() == "":
		return b.LogStore // the same store, as a [Watch] sees the keys of logs
	}
	return b.Store
}

// Copies lists the objects of a log's trailing copy.
func (b Backend) Copies(ctx context.Context, l catalog.Log) ([]wal.Copy, error) {
	store := b.TrailStore(l)
	if store == nil {
		return nil, nil
	}
	keys, err := ListLogKeys(ctx, store, storage.LogPrefix+l.ID+"/")
	return wal.CopiesAmong(keys), err
}

// ListLogKeys lists the keys of logs under a prefix. It leaves out keys that Pico did not write.
func ListLogKeys(ctx context.Context, store storage.Store, prefix string) ([]string, error) {
	return listKeys(ctx, store, prefix, logKey)
}

func listKeys(ctx context.Context, store storage.Store, prefix string, wanted *regexp.Regexp) (keys []string, _ error) {
	for found, err := range store.List(ctx, prefix) {
		if err != nil {
			return nil, err
		}
		if wanted.MatchString(found.Key) {
			keys = append(keys, found.Key)
		}
	}
	return keys, nil
}

// DeleteKeys sends the store no request if there are no keys.
func DeleteKeys(ctx context.Context, store storage.Store, keys []string) error {
	if len(keys) == 0 {
		return nil
	}
	return store.Delete(ctx, keys)
}
