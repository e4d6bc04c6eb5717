package objstore

import (
	"errors"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pico/pico/engine/storage"
	"github.com/pico/pico/engine/storetest"
	"github.com/pico/pico/engine/vfs"
	"github.com/pico/pico/engine/vfstest"
	"github.com/pico/pico/internal/bubbletest"
	"github.com/pico/pico/internal/checktest"
)

func onDisk(disk *vfstest.Disk) storage.Store { return NewDir(disk, "file:///disk") }

func wantFolder(t *testing.T, store storage.Store, folder string, want ...string) {
	t.Helper()
	entries, err := store.Info().Files.ReadDir(folder)
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	if (err != nil && !errors.Is(err, fs.ErrNotExist)) || !slices.Equal(names, want) {
		t.Errorf("%s holds %q, %v; want %q", folder, names, err, want)
	}
}

func TestDirectoryContract(t *testing.T) {
	t.Run("real", func(t *testing.T) {
		storetest.Contract(t, func(t *testing.T) storage.Store { return open(t, filepath.Join(t.TempDir(), "new", "objects")) })
	})
	t.Run("simulated", func(t *testing.T) {
		storetest.Contract(t, func(*testing.T) storage.Store { return onDisk(vfstest.NewDisk()) })
	})
}

// failAt gives the outcome of one operation, counted from zero, to fail.
func failAt(disk *vfstest.Disk, step int, fail func() error) {
	disk.SetHook(func(vfstest.Op, string) error {
		if step--; step == -1 {
			return fail()
		}
		return nil
	})
}

func TestPowerCutAtEachStepOfPut(t *testing.T) {
	const key = "logs/1/a"
	text := strings.Repeat("record", 1000)
	for step, returned := 0, false; !returned; step++ {
		disk := vfstest.NewDisk()
		failAt(disk, step, func() error { disk.Kill(); return nil })
		returned = put(t, onDisk(disk), key, text) == nil
		for seed := range uint64(50) {
			store := onDisk(disk.PowerCut(rand.New(rand.NewPCG(seed, 0))))
			data, err := store.Get(t.Context(), key, 0, -1)
			keys, listErr := listKeys(t, store)
			whole := string(data) == text && slices.Equal(keys, []string{key})
			absent := errors.Is(err, fs.ErrNotExist) && len(keys) == 0
			if listErr != nil || (!whole && (returned || !absent)) {
				t.Fatalf("step %d, seed %d, returned %t: %d bytes, %v; keys %q, %v", step, seed, returned, len(data), err, keys, listErr)
			}
		}
	}
}

func TestFailedPutLeavesNoTemporary(t *testing.T) {
	full := errors.New("disk full")
	for step := 0; ; step++ {
		disk, failed := vfstest.NewDisk(), false
		failAt(disk, step, func() error { failed = true; return full })
		store := onDisk(disk)
		err := put(t, store, "data/a", "text")
		disk.SetHook(nil)
		wantFolder(t, store, temporaryFolder)
		if !failed {
			return
		}
		if !errors.Is(err, full) {
			t.Errorf("step %d: Put = %v", step, err)
		}
		checktest.NoError(t, put(t, store, "data/a", "text"))
	}
}

func TestGetIsOneOpenAndOneRead(t *testing.T) {
	disk := vfstest.NewDisk()
	store := onDisk(disk)
	checktest.NoError(t, put(t, store, "data/a", "text"))
	var ops []vfstest.Op
	disk.SetHook(func(op vfstest.Op, _ string) error { ops = append(ops, op); return nil })
	if data, err := store.Get(t.Context(), "data/a", 1, 2); string(data) != "ex" || !slices.Equal(ops, []vfstest.Op{vfstest.Open, vfstest.Read}) {
		t.Errorf("Get = %q, %v, by %v", data, err, ops)
	}
}

func TestDeleteIsDurableAndRemovesEmptiedFolders(t *testing.T) {
	disk := vfstest.NewDisk()
	store := onDisk(disk)
	deleted := []string{"data/a", "logs/1/deep/a", "logs/2/a"}
	for _, key := range append(deleted, "logs/2/kept") {
		checktest.NoError(t, put(t, store, key, "text"))
	}
	_, err := disk.Lock(lockFile)
	checktest.NoError(t, err, store.Delete(t.Context(), deleted), disk.SyncDir("."))
	wantFolder(t, store, ".", "data", "lock", "logs", "tmp")
	wantFolder(t, store, "logs", "2")
	if keys, err := listKeys(t, onDisk(disk.PowerCut(nil))); err != nil || !slices.Equal(keys, []string{"logs/2/kept"}) {
		t.Errorf("after a power cut: %q, %v", keys, err)
	}
}

func TestDeleteDoesNotTakeAFolderFromAPut(t *testing.T) {
	bubbletest.Run(t, func(t *testing.T) {
		disk := vfstest.NewDisk()
		store := onDisk(disk)
		checktest.NoError(t, put(t, store, "logs/1/old", "text"))
		release, results := make(chan struct{}), make(chan error)
		disk.SetHook(func(op vfstest.Op, _ string) error {
			if op == vfstest.Rename {
				<-release
			}
			return nil
		})
		go func() { results <- put(t, store, "logs/1/new", "text") }()
		synctest.Wait()
		go func() { results <- store.Delete(t.Context(), []string{"logs/1/old"}) }()
		synctest.Wait()
		close(release)
		checktest.NoError(t, <-results, <-results)
		wantFolder(t, onDisk(disk.PowerCut(nil)), "logs/1", "new")
	})
}

func TestOpenSweepsOnlyItsOwnStaleTemporaries(t *testing.T) {
	root := t.TempDir()
	open(t, root)
	for name, age := range map[string]time.Duration{"pico-live": time.Minute, "pico-stale": 2 * staleAge, "notes": 2 * staleAge} {
		path := filepath.Join(root, temporaryFolder, name)
		checktest.NoError(t, os.WriteFile(path, nil, 0o600), os.Chtimes(path, time.Time{}, time.Now().Add(-age)))
	}
	wantFolder(t, open(t, root), temporaryFolder, "notes", "pico-live")
}

func TestRunningStoreSweepsWhatACrashLeft(t *testing.T) {
	bubbletest.Run(t, func(t *testing.T) {
		disk := vfstest.NewDisk()
		checktest.NoError(t, disk.MkdirAll(temporaryFolder))
		_, err := disk.Create(vfs.TemporaryPrefix + "left")
		store := onDisk(disk)
		checktest.NoError(t, err, store.Delete(t.Context(), []string{"a"}))
		wantFolder(t, store, temporaryFolder, "pico-left")
		time.Sleep(staleAge)
		checktest.NoError(t, store.Delete(t.Context(), []string{"a"}))
		wantFolder(t, store, temporaryFolder)
	})
}

func TestVanishedDirectoryIsNotAnEmptyStore(t *testing.T) {
	root := filepath.Join(t.TempDir(), "objects")
	store := open(t, root)
	checktest.NoError(t, os.RemoveAll(root))
	_, getErr := store.Get(t.Context(), "a", 0, 1)
	_, listErr := listKeys(t, store)
	if getErr == nil || errors.Is(getErr, fs.ErrNotExist) || listErr == nil {
		t.Errorf("Get: %v; List: %v", getErr, listErr)
	}
}
