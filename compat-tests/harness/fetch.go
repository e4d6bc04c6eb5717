package harness

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
)

// fetching keeps tests from fetching the same thing side by side.
var fetching sync.Mutex

// Fetch returns a folder, in the user's cache, in which a package manager has been
// run on a manifest. That is done once for each manifest.
func Fetch(t testing.TB, manifestName string, manifest []byte, program string, args ...string) string {
	t.Helper()
	fetching.Lock()
	defer fetching.Unlock()
	cache, err := os.UserCacheDir()
	if err != nil {
		t.Fatal(err)
	}
	folder := filepath.Join(cache, "pico-compat-tests", fmt.Sprintf("%s-%.8x", program, sha256.Sum256(manifest)))
	if !exists(folder) {
		if err := fill(folder, manifestName, manifest, exec.Command(Program(t, program), args...)); err != nil {
			t.Fatalf("fetch what %s names: %v", manifestName, err)
		}
	}
	return folder
}

// fill makes the folder appear whole or not at all.
func fill(folder, manifestName string, manifest []byte, cmd *exec.Cmd) (err error) {
	if err := os.MkdirAll(filepath.Dir(folder), 0o755); err != nil {
		return err
	}
	if cmd.Dir, err = os.MkdirTemp(filepath.Dir(folder), "fetching-"); err != nil {
		return err
	}
	defer os.RemoveAll(cmd.Dir)
	if err := os.WriteFile(filepath.Join(cmd.Dir, manifestName), manifest, 0o644); err != nil {
		return err
	}
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%w\n%s", err, output)
	}
	// Another process may have fetched it meanwhile.
	if err := os.Rename(cmd.Dir, folder); err != nil && !exists(folder) {
		return err
	}
	return nil
}

// NodeModules returns the node_modules folder of what a package.json names.
func NodeModules(t testing.TB, packageJSON []byte) string {
	t.Helper()
	project := Fetch(t, "package.json", packageJSON, "npm", "install", "--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier")
	return filepath.Join(project, "node_modules")
}
