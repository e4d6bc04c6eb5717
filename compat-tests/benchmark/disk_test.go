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
