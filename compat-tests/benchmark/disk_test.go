//go:build linux

package benchmark

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/pico/pico/internal/checktest"
)

// pieceBytes is the size of the files and objects with which a bare store is measured.
const pieceBytes = 8 * mebibyte

// flushDisk writes back what earlier turns left dirty, at nobody's expense. Freed
// blocks are discarded only after that.
func flushDisk() {
	unix.Sync()
	time.Sleep(time.Duration(*scale * float64(time.Second)))
	unix.Sync()
}

// evictFiles drops a folder's files from the page cache.
func evictFiles(t testing.TB, folder string) {
	unix.Sync()
	checktest.NoError(t, filepath.WalkDir(folder, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			err = evictFile(path)
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil // its owner has just deleted it
		}
		return err
	}))
}

func evictFile(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED), file.Close())
}

// syncedWriteRate is the MiB/s at which four writers write and sync new files.
func syncedWriteRate(t testing.TB, records int) float64 {
	folder, data := t.TempDir(), noise().bytes[:pieceBytes]
	return pieceRate(t, records, 4, func(int) error {
		file, err := os.CreateTemp(folder, "")
		if err != nil {
			return err
		}
		_, err = file.Write(data)
		return errors.Join(err, file.Sync(), file.Close())
	})
}

// directWriteRate is the MiB/s at which two writers write and sync a file each, past the page cache.
func directWriteRate(t testing.TB, records int) float64 {
	const writers = 2
	data, err := unix.Mmap(-1, 0, pieceBytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE) // for its alignment
	checktest.NoError(t, errors.Join(err, unix.Madvise(data, unix.MADV_HUGEPAGE)))
	defer func() { checktest.NoError(t, unix.Munmap(data)) }()
	copy(data, noise().bytes)
	files := make(chan *os.File, writers)
	for range writers {
		file, err := os.OpenFile(filepath.Join(t.TempDir(), "file"), os.O_CREATE|os.O_WRONLY|unix.O_DIRECT, 0o600)
		checktest.NoError(t, err)
		defer file.Close()
		files <- file
	}
	return pieceRate(t, records, writers, func(int) error {
		file := <-files
		defer func() { files <- file }()
		_, err := file.Write(data)
		return errors.Join(err, file.Sync())
	})
}

// pieceRate is the MiB/s at which move, width at a time, gets through as many
// pieces as would hold the records.
func pieceRate(t testing.TB, records, width int, move func(piece int) error) float64 {
	pieces := max(1, records*recordBytes/pieceBytes)
	var group errgroup.Group
	group.SetLimit(width)
	began := time.Now()
	for piece := range pieces {
		group.Go(func() error { return move(piece) })
	}
	checktest.NoError(t, group.Wait())
	return float64(pieces*pieceBytes/mebibyte) / time.Since(began).Seconds()
}
