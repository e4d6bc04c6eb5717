package harness

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/pico/pico/internal/checktest"
)

// fetching stops parallel tests from downloading the same thing twice.
var fetching sync.Mutex

// Fetch runs a package manager on a manifest, and returns the folder with the result. The folder is in the user's
// cache, so each manifest is fetched only once.
func Fetch(t testing.TB, manifestName string, manifest []byte, program string, args ...string) string {
	t.Helper()
	fetching.Lock()
	defer fetching.Unlock()
	cache, err := os.UserCacheDir()
	checktest.NoError(t, err)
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

// NodeModules installs the packages in a package.json, and returns their node_modules folder.
func NodeModules(t testing.TB, packageJSON []byte) string {
	t.Helper()
	project := Fetch(t, "package.json", packageJSON, "npm", "install", "--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier")
	return filepath.Join(project, "node_modules")
}

// Python returns a command that runs a script, with the packages that a
// requirements file names. The first call fetches them, with pip.
func Python(t testing.TB, requirements []byte, script string, args ...string) *exec.Cmd {
	t.Helper()
	interpreter := Program(t, "python3")
	// A wheel is built for one version of Python, so each version gets its own folder.
	manifest := fmt.Appendf(nil, "%s# %s", requirements, Run(t, exec.Command(interpreter, "--version")))
	folder := Fetch(t, "requirements.txt", manifest,
		"python3", "-m", "pip", "install", "--disable-pip-version-check", "--target=packages", "--requirement=requirements.txt")
	cmd := exec.Command(interpreter, append([]string{"-B", "-u", script}, args...)...)
	cmd.Env = append(os.Environ(), "PYTHONPATH="+filepath.Join(folder, "packages"))
	return cmd
}
