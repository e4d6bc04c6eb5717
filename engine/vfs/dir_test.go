package vfs

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/pico/pico/internal/checktest"
)

func TestWriteBlocksJoinsThePartsAndPadsWithZeros(t *testing.T) {
	for _, size := range []int{0, 1, BlockSize - 3, smallStagingBytes - 3, smallStagingBytes - 2, stagingBytes - 3, 2*stagingBytes + 5} {
		root := t.TempDir()
		file, err := Dir(root).Create("f")
		checktest.NoError(t, err)
		parts := [][]byte{[]byte("ab"), nil, bytes.Repeat([]byte{7}, size), []byte("c")}
		checktest.NoError(t, errors.Join(file.WriteBlocks(parts, BlockSize), file.Sync(), file.Close()))
		got, err := os.ReadFile(filepath.Join(root, "f"))
		checktest.NoError(t, err)
		want := slices.Concat(make([]byte, BlockSize), slices.Concat(parts...), make([]byte, -(size+3)&(BlockSize-1)))
		if !bytes.Equal(got, want) {
			t.Fatalf("a part of %d bytes gave a file of %d, want %d", size, len(got), len(want))
		}
	}
}

func TestOnlyAskingForTheRootMakesIt(t *testing.T) {
	files := Dir(filepath.Join(t.TempDir(), "a", "b"))
	if err := files.MkdirAll("c/d"); !errors.Is(err, fs.ErrNotExist) {
		t.Fatalf("got %v", err)
	}
	checktest.NoError(t, errors.Join(files.MkdirAll("."), files.MkdirAll("c/d"), files.MkdirAll("c/d"), files.SyncDir("c/d")))
}

func TestALockHasOneHolder(t *testing.T) {
	files := Dir(t.TempDir())
	lock, err := files.Lock("lock")
	checktest.NoError(t, err)
	if _, err := files.Lock("lock"); !errors.Is(err, ErrLocked) {
		t.Fatalf("got %v", err)
	}
	checktest.NoError(t, lock.Close())
	lock, err = files.Lock("lock")
	checktest.NoError(t, err)
	checktest.NoError(t, lock.Close())
}
