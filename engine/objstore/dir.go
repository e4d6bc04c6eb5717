package objstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"math"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/pico/pico/engine/internal/pace"
	"github.com/pico/pico/engine/storage"
	"github.com/pico/pico/engine/vfs"
)

const (
	// staleAge is how long a temporary file must be unmodified before it counts as left by a crash. A younger file may
	// belong to another process, which opens the store before it finds the engine's lock taken.
	staleAge = time.Hour
	// trustedLengthBytes is the most that Get allocates without first checking the file's size.
	trustedLengthBytes = 16 << 20
	// A read of at least wholeBlocksBytes is widened to whole blocks, so that it can bypass the page cache. That also
	// needs an aligned buffer, and Go aligns allocations of this size to a page.
	wholeBlocksBytes = 48 << 10
	// allFolders is the weight of dirStore.folders that excludes every Put.
	allFolders = math.MaxInt64
)

type dirStore struct {
	info  storage.StoreInfo
	files vfs.FS
	// folders is a read-write lock that a context can interrupt. A Put holds it shared from creating its folder until
	// its file is in place. Removing an empty folder holds it exclusively.
	folders   *semaphore.Weighted
	lastSweep atomic.Int64 // Unix nanoseconds
}

// NewDir returns a store in which each key is the file of that name, so a key cannot also be a folder of other keys.
// The root of files must exist. The store reports url as its URL.
func NewDir(files vfs.FS, url string) storage.Store { return newDir(files, url) }

func newDir(files vfs.FS, url string) *dirStore {
	s := &dirStore{
		info:    storage.StoreInfo{URL: url, Files: files},
		files:   files,
		folders: semaphore.NewWeighted(allFolders),
	}
	s.lastSweep.Store(time.Now().UnixNano())
	return s
}

func (s *dirStore) Info() storage.StoreInfo { return s.info }

func (s *dirStore) Put(ctx context.Context, key string, parts [][]byte) error {
	if err := checkKeys(ctx, key); err != nil {
		return err
	}
	file, temporary, err := s.createTemporary()
	if err != nil {
		return fmt.Errorf("put %s: %w", key, err)
	}
	if err = fill(pacedWriter(ctx, file), parts); err == nil {
		err = s.publish(ctx, temporary, key)
	}
	if err != nil {
		_ = s.files.Remove(temporary) // if this fails, a sweep removes the file
		return fmt.Errorf("put %s: %w", key, err)
	}
	return nil
}

func (s *dirStore) createTemporary() (vfs.Writer, string, error) {
	name := temporaryName()
	file, err := s.files.Create(name)
	if errors.Is(err, fs.ErrNotExist) {
		if err = s.files.MkdirAll(temporaryFolder); err == nil {
			file, err = s.files.Create(name)
		}
	}
	return file, name, err
}

// fill writes the parts to the file, syncs it and closes it.
func fill(file vfs.Writer, parts [][]byte) (err error) {
	defer func() { err = cmp.Or(err, file.Close()) }()
	if err := file.WriteBlocks(parts, 0); err != nil {
		return err
	}
	if err := file.Truncate(vfs.SizeOf(parts)); err != nil {
		return err
	}
	return file.Sync()
}

func (s *dirStore) publish(ctx context.Context, temporary, key string) error {
	if err := s.folders.Acquire(ctx, 1); err != nil {
		return err
	}
	defer s.folders.Release(1)
	// Call MkdirAll even if the folder exists. It may not be durable yet: its creator may be syncing it, or was killed.
	if err := s.files.MkdirAll(path.Dir(key)); err != nil {
		return err
	}
	if err := s.files.Rename(temporary, key); err != nil {
		return err
	}
	return s.files.SyncDir(path.Dir(key))
}

func (s *dirStore) Get(ctx context.Context, key string, offset, length int64) ([]byte, error) {
	if err := checkGet(ctx, key, offset, length); err != nil {
		return nil, err
	}
	file, err := s.files.Open(key)
	if errors.Is(err, fs.ErrNotExist) {
		if rootErr := s.checkRoot(); rootErr != nil {
			err = rootErr
		}
	}
	if err != nil {
		return nil, fmt.Errorf("get %s: %w", key, err)
	}
	defer file.Close()
	data, err := readRange(pacedReader(ctx, file), offset, length)
	if err != nil {
		return nil, fmt.Errorf("get %s: %w", key, err)
	}
	return data, nil
}

func readRange(file vfs.Reader, offset, length int64) ([]byte, error) {
	if length <= 0 || length > trustedLengthBytes {
		size, err := file.Size()
		if err != nil {
			return nil, err
		}
		if length, err = resultLength(offset, length, size); err != nil {
			return nil, err
		}
	}
	var before, after int64
	if length >= wholeBlocksBytes {
		before, after = offset%vfs.BlockSize, -(offset+length)&(vfs.BlockSize-1)
	}
	data := make([]byte, before+length+after)
	switch read, err := file.ReadAt(data, offset-before); {
	case int64(read) >= before+length:
		return data[before:][:length:length], nil
	case errors.Is(err, io.EOF):
		return nil, fmt.Errorf("the object has fewer than %d bytes: %w", offset+length, io.ErrUnexpectedEOF)
	default:
		return nil, err
	}
}

// checkRoot tells a missing object from a missing store. Its error never matches [fs.ErrNotExist].
func (s *dirStore) checkRoot() error {
	_, err := s.files.ReadDir(".")
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("the directory of %s does not exist", s.info.URL)
	}
	return err
}

func (s *dirStore) List(ctx context.Context, prefix string) iter.Seq2[storage.StoredObject, error] {
	return func(yield func(storage.StoredObject, error) bool) {
		if err := checkList(ctx, prefix); err != nil {
			yield(storage.StoredObject{}, err)
			return
		}
		for folders := []string{path.Clean(prefix)}; len(folders) > 0; {
			objects, below, err := s.readFolder(ctx, folders[0])
			if err != nil {
				yield(storage.StoredObject{}, fmt.Errorf("list %q: %w", prefix, err))
				return
			}
			for _, object := range objects {
				if !yield(object, nil) {
					return
				}
			}
			folders = append(folders[1:], below...)
		}
	}
}

func (s *dirStore) readFolder(ctx context.Context, folder string) (objects []storage.StoredObject, below []string, _ error) {
	if err := ctx.Err(); err != nil {
		return nil, nil, err
	}
	entries, err := s.files.ReadDir(folder)
	if errors.Is(err, fs.ErrNotExist) {
		err = s.checkRoot()
	}
	if err != nil {
		return nil, nil, err
	}
	for _, entry := range entries {
		name := path.Join(folder, entry.Name())
		if !isKey(name) || entry.IsDir() && isSystemFolder(entry.Name()) {
			continue
		}
		switch info, err := entry.Info(); {
		case errors.Is(err, fs.ErrNotExist): // deleted since ReadDir
		case err != nil:
			return nil, nil, err
		case info.IsDir():
			below = append(below, name)
		default:
			objects = append(objects, storage.StoredObject{Key: name, Size: info.Size()})
		}
	}
	return objects, below, nil
}

// isSystemFolder reports whether a folder is one that file systems and file servers add, such as
// lost+found, .snapshot, @eaDir or #recycle. Often only root may read it.
func isSystemFolder(name string) bool {
	return name == "lost+found" || name == "System Volume Information" || strings.ContainsAny(name[:1], ".@#$")
}

func (s *dirStore) Delete(ctx context.Context, keys []string) error {
	if err := checkKeys(ctx, keys...); err != nil {
		return err
	}
	if pacer := pace.Of(ctx); pacer != nil {
		return s.removePaced(ctx, pacer, keys)
	}
	return s.remove(ctx, keys)
}

func (s *dirStore) remove(ctx context.Context, keys []string) error {
	folders := make([]string, len(keys))
	for i, key := range keys {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := s.files.Remove(key); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("delete %s: %w", key, err)
		}
		folders[i] = path.Dir(key)
	}
	slices.Sort(folders)
	for _, folder := range slices.Compact(folders) {
		if err := s.files.SyncDir(folder); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("delete from %s: %w", folder, err)
		}
		s.removeIfEmpty(ctx, folder)
	}
	// Files that a crash left just before this process started were too young for Open's sweep.
	now, last := time.Now().UnixNano(), s.lastSweep.Load()
	if now-last < int64(staleAge) {
		return nil
	}
	if s.lastSweep.CompareAndSwap(last, now) {
		s.sweep()
	}
	return nil
}

// removeIfEmpty removes an empty folder and then its empty parents, but never a top-level folder.
// An empty folder that stays, or comes back after a power cut, does no harm.
func (s *dirStore) removeIfEmpty(ctx context.Context, folder string) {
	if !strings.Contains(folder, "/") || s.folders.Acquire(ctx, allFolders) != nil {
		return
	}
	defer s.folders.Release(allFolders)
	for strings.Contains(folder, "/") && s.files.Remove(folder) == nil {
		folder = path.Dir(folder)
	}
}

// sweep removes the temporary files that crashes have left.
func (s *dirStore) sweep() {
	vfs.RemoveTemporary(s.files, func(info fs.FileInfo) bool { return time.Since(info.ModTime()) >= staleAge })
}
