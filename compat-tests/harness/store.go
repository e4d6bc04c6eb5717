package harness

import (
	"net/url"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"
)

// Store is a place for a node's objects.
type Store struct {
	URL string   // for --storage
	Env []string // the credentials
}

// Directory returns the store in a directory.
func Directory(path string) Store {
	return Store{URL: (&url.URL{Scheme: "file", Path: filepath.ToSlash(path)}).String()}
}

// OnEachStore runs test twice in parallel, on an empty directory and on an
// empty bucket of MinIO.
func OnEachStore(t *testing.T, test func(*testing.T, Store)) {
	t.Run("directory", func(t *testing.T) {
		t.Parallel()
		test(t, Directory(t.TempDir()))
	})
	t.Run("minio", func(t *testing.T) {
		t.Parallel()
		test(t, StartMinIO(t).CreateBucket("pico"))
	})
}

// SmallDisk mounts a file system of the given size in memory, and returns its
// path. It skips the test where the user may not mount one.
func SmallDisk(t testing.TB, sizeBytes int) string {
	t.Helper()
	path := t.TempDir()
	output, err := exec.Command("mount", "-t", "tmpfs", "-o", "size="+strconv.Itoa(sizeBytes), "tmpfs", path).CombinedOutput()
	if err != nil {
		t.Skipf("needs to mount a tmpfs: %v: %s", err, output)
	}
	t.Cleanup(func() { Run(t, exec.Command("umount", path)) })
	return path
}

// SmallExt4 is [SmallDisk] with ext4 on a loop device, which accounts for space as a real disk does.
func SmallExt4(t testing.TB, sizeBytes int) string {
	t.Helper()
	image, path := filepath.Join(t.TempDir(), "image"), t.TempDir()
	// With no blocks kept for root, the test sees what any other user would.
	format := exec.Command("mkfs.ext4", "-q", "-m", "0", "-b", "4096", image, strconv.Itoa(sizeBytes>>10)+"k")
	for _, cmd := range []*exec.Cmd{format, exec.Command("mount", "-o", "loop", image, path)} {
		if output, err := cmd.CombinedOutput(); err != nil {
			t.Skipf("needs mkfs.ext4, and to mount a loop device: %v: %s", err, output)
		}
	}
	t.Cleanup(func() { Run(t, exec.Command("umount", path)) })
	return path
}
