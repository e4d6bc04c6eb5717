package harness

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// Python returns a command that runs a script, with the packages that a
// requirements file names. The first call fetches them, with pip.
func Python(t testing.TB, requirements []byte, script string, args ...string) *exec.Cmd {
	t.Helper()
	interpreter := Program(t, "python3")
	// A wheel suits one version of Python, so each gets a folder of its own.
	manifest := fmt.Appendf(nil, "%s# %s", requirements, Run(t, exec.Command(interpreter, "--version")))
	folder := Fetch(t, "requirements.txt", manifest,
		"python3", "-m", "pip", "install", "--disable-pip-version-check", "--target=packages", "--requirement=requirements.txt")
	cmd := exec.Command(interpreter, append([]string{"-B", "-u", script}, args...)...)
	cmd.Env = append(os.Environ(), "PYTHONPATH="+filepath.Join(folder, "packages"))
	return cmd
}
