package vfstest_test

import (
	"errors"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/pico/pico/engine/vfs"
	"github.com/pico/pico/engine/vfstest"
	"github.com/pico/pico/internal/bubbletest"
	"github.com/pico/pico/internal/checktest"
)

const absent = "absent"

var errInjected = errors.New("injected")

func write(file vfs.Writer, text string, offset int64) error {
	return file.WriteBlocks([][]byte{[]byte(text)}, offset)
}

// create makes a durable file in the root.
func create(t *testing.T, files vfs.FS, name, text string) vfs.Writer {
	t.Helper()
	file, err := files.Create(name)
	checktest.NoError(t, err)
	t.Cleanup(func() { _ = file.Close() })
	checktest.NoError(t, write(file, text, 0), file.Truncate(int64(len(text))), file.Sync(), files.SyncDir("."))
	return file
}

func read(t *testing.T, files vfs.FS, name string) string {
	t.Helper()
	file, err := files.Open(name)
	if errors.Is(err, fs.ErrNotExist) {
		return absent
	}
	checktest.NoError(t, err)
	defer file.Close()
	data, err := io.ReadAll(io.NewSectionReader(file, 0, 1<<20))
	checktest.NoError(t, err)
	return string(data)
}

func wantText(t *testing.T, files vfs.FS, name, want string) {
	t.Helper()
	if got := read(t, files, name); got != want {
		t.Errorf("%s holds %d bytes %.20q, want %d bytes %.20q", name, len(got), got, len(want), want)
	}
}

// wantOutcomes checks the set of all that power cuts can leave.
func wantOutcomes(t *testing.T, disk *vfstest.Disk, describe func(*vfstest.Disk) string, want ...string) {
	t.Helper()
	seen := map[string]bool{}
	for seed := range uint64(300) {
		outcome := describe(disk.PowerCut(rand.New(rand.NewPCG(seed, 0))))
		if again := describe(disk.PowerCut(rand.New(rand.NewPCG(seed, 0)))); again != outcome {
			t.Fatalf("seed %d gave %q, and then %q", seed, outcome, again)
		}
		seen[outcome] = true
	}
	slices.Sort(want)
	if got := slices.Sorted(maps.Keys(seen)); !slices.Equal(got, want) {
		t.Errorf("outcomes %q, want %q", got, want)
	}
}

func TestAgreesWithTheRealFileSystem(t *testing.T) {
	for name, files := range map[string]vfs.FS{"real": vfs.Dir(t.TempDir()), "memory": vfstest.NewDisk()} {
		t.Run(name, func(t *testing.T) {
			file := create(t, files, "a", "hello")
			checktest.NoError(t, file.Truncate(2), write(file, "x", vfs.BlockSize))
			wantText(t, files, "a", "he"+strings.Repeat("\x00", vfs.BlockSize-2)+"x"+strings.Repeat("\x00", vfs.BlockSize-1))
			checktest.NoError(t, files.MkdirAll("d/e"), files.MkdirAll("d"), files.Link("a", "d/link"), write(file, "new", 0), file.Truncate(3), file.Close())
			wantText(t, files, "d/link", "new")

			checktest.ErrorIs(t, checktest.ErrorOf(files.Create("a")), fs.ErrExist)
			checktest.ErrorIs(t, checktest.ErrorOf(files.Create("x/a")), fs.ErrNotExist)
			checktest.ErrorIs(t, checktest.ErrorOf(files.ReadDir("x")), fs.ErrNotExist)
			checktest.ErrorIs(t, files.Link("a", "d/link"), fs.ErrExist)
			checktest.ErrorIs(t, files.Rename("a", "x/a"), fs.ErrNotExist)
			checktest.ErrorIs(t, files.Remove("d"), fs.ErrExist)
			checktest.ErrorIs(t, files.Remove("x"), fs.ErrNotExist)
			checktest.ErrorIs(t, file.Truncate(0), fs.ErrClosed)

			checktest.NoError(t, create(t, files, "b", "other").Close(), files.Rename("b", "d/link"))
			wantText(t, files, "a", "new")
			wantText(t, files, "b", absent)
			entries, err := files.ReadDir("d")
			checktest.NoError(t, err)
			info, err := entries[1].Info()
			if err != nil || len(entries) != 2 || !entries[0].IsDir() || info.Name() != "link" || info.Size() != 5 {
				t.Errorf("ReadDir = %v, %v", entries, err)
			}

			lock, err := files.Lock("lock")
			checktest.NoError(t, err)
			checktest.ErrorIs(t, checktest.ErrorOf(files.Lock("lock")), vfs.ErrLocked)
			checktest.NoError(t, lock.Close())
			lock, err = files.Lock("lock")
			checktest.NoError(t, err)
			checktest.NoError(t, lock.Close())
		})
	}
}

func TestPowerCutTearsSectorsAndLengths(t *testing.T) {
	disk := vfstest.NewDisk()
	old := strings.Repeat("o", 1024)
	checktest.NoError(t, write(create(t, disk, "a", old), strings.Repeat("n", 1024), 0))
	wantText(t, disk.PowerCut(nil), "a", old)
	wantOutcomes(t, disk, func(found *vfstest.Disk) string {
		text := read(t, found, "a")
		return text[511:513] + map[int]string{1024: " short", vfs.BlockSize: " long"}[len(text)]
	}, "oo short", "on short", "no short", "nn short", "oo long", "on long", "no long", "nn long")
}

func TestPowerCutKeepsOrLosesEachEntry(t *testing.T) {
	disk := vfstest.NewDisk()
	create(t, disk, "a", "x")
	checktest.NoError(t, disk.Rename("a", "b"), disk.MkdirAll("d/e"))
	checktest.NoError(t, checktest.ErrorOf(disk.PowerCut(nil).ReadDir("d/e")))
	wantOutcomes(t, disk, func(found *vfstest.Disk) string { return read(t, found, "a") + " " + read(t, found, "b") },
		"x absent", "x x", "absent x", "absent absent")
}

func TestKillKeepsWritesUnsynced(t *testing.T) {
	disk := vfstest.NewDisk()
	file := create(t, disk, "a", "old")
	checktest.NoError(t, write(file, "new", 0), file.Truncate(3), disk.Link("a", "b"), checktest.ErrorOf(disk.Lock("lock")))
	next := disk.Kill()
	checktest.ErrorIs(t, file.Sync(), vfstest.ErrCrashed)
	checktest.ErrorIs(t, checktest.ErrorOf(disk.Open("a")), vfstest.ErrCrashed)
	wantText(t, next, "b", "new")
	checktest.NoError(t, checktest.ErrorOf(next.Lock("lock")))
	rebooted := next.PowerCut(nil)
	wantText(t, rebooted, "a", "old")
	wantText(t, rebooted, "b", absent)
	checktest.NoError(t, checktest.ErrorOf(rebooted.Lock("lock")))

	next = disk.Kill()
	link, err := next.Open("b")
	checktest.NoError(t, err)
	checktest.NoError(t, link.Sync())
	wantText(t, next.PowerCut(nil), "a", "new")
}

func TestFailedSyncIsNotMadeGoodByAnother(t *testing.T) {
	for _, rewritten := range []bool{false, true} {
		disk := vfstest.NewDisk()
		file := create(t, disk, "a", "old")
		checktest.NoError(t, write(file, "new", 0))
		disk.SetHook(func(vfstest.Op, string) error { return errInjected })
		checktest.ErrorIs(t, file.Sync(), errInjected)
		disk.SetHook(nil)
		if got := read(t, disk, "a")[:3]; got != "new" {
			t.Errorf("read %q after a failed sync", got)
		}
		want := []string{"old", "new"}
		if rewritten {
			checktest.NoError(t, write(file, "end", 0))
			want = []string{"end"}
		}
		checktest.NoError(t, file.Sync())
		wantOutcomes(t, disk, func(found *vfstest.Disk) string { return read(t, found, "a")[:3] }, want...)
	}
}

func TestHookMayBlockThroughACrash(t *testing.T) {
	bubbletest.Run(t, func(t *testing.T) {
		disk := vfstest.NewDisk()
		file := create(t, disk, "a", "old")
		release, result := make(chan struct{}), make(chan error)
		disk.SetHook(func(op vfstest.Op, name string) error {
			if op == vfstest.Write && name == "a" {
				<-release
			}
			return nil
		})
		go func() { result <- write(file, "new", 0) }()
		synctest.Wait()
		wantText(t, disk, "a", "old")
		next := disk.Kill()
		close(release)
		checktest.ErrorIs(t, <-result, vfstest.ErrCrashed)
		wantText(t, next, "a", "old")
	})
}

func TestCorruptReachesLinksAndSurvives(t *testing.T) {
	disk := vfstest.NewDisk()
	create(t, disk, "a", "000")
	checktest.NoError(t, disk.Link("a", "b"))
	disk.Corrupt("b", 1)
	wantText(t, disk, "a", "010")
	wantText(t, disk.PowerCut(nil), "a", "010")
}
