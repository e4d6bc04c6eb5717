package clients

import (
	"os"
	"os/exec"
	"testing"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

// The files that pin versions.
const (
	java2Pom     = "testdata/java/pom.xml"
	requirements = "testdata/python/requirements.txt"
	nodePackage  = "testdata/node/package.json"
)

const javaDriver = "testdata/java/Driver.java"

func java(t testing.TB, args ...string) *exec.Cmd {
	t.Helper()
	return harness.Java(t, javaDriver, args...)
}

func java2(t testing.TB, args ...string) *exec.Cmd {
	t.Helper()
	return harness.JavaWith(t, harness.ClassPath(t, readFile(t, java2Pom)), javaDriver, args...)
}

func python(client string) program {
	return func(t testing.TB, args ...string) *exec.Cmd {
		t.Helper()
		return harness.Python(t, readFile(t, requirements), "testdata/python/drive_"+client+".py", args...)
	}
}

func kafkaJS(t testing.TB, args ...string) *exec.Cmd {
	t.Helper()
	cmd := exec.Command(harness.Program(t, "node"), append([]string{"testdata/node/driver.js"}, args...)...)
	cmd.Env = append(os.Environ(), "NODE_PATH="+harness.NodeModules(t, readFile(t, nodePackage)))
	return cmd
}

func readFile(t testing.TB, path string) []byte {
	t.Helper()
	content, err := os.ReadFile(path)
	checktest.NoError(t, err)
	return content
}
