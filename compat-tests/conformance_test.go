package compat

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

const (
	conformancePackage = `{"private": true, "dependencies": {"@durable-streams/server-conformance-tests": "0.3.6"}}`
	// The suite's own command line finds no tests.
	conformanceFile = `import { runConformanceTests } from "@durable-streams/server-conformance-tests"
runConformanceTests({ baseUrl: %q })
`
)

func TestDurableStreamsConformance(t *testing.T) {
	javaScript := harness.Program(t, "node")
	modules := harness.NodeModules(t, []byte(conformancePackage))
	node := harness.StartNode(t, harness.Directory(t.TempDir()), "--protocol=ds", "--cors-origin=*", "--long-poll-timeout-sec=1")
	folder := t.TempDir()
	checktest.NoError(t, os.Symlink(modules, filepath.Join(folder, "node_modules")))
	checktest.NoError(t, os.WriteFile(filepath.Join(folder, "suite.test.mjs"), fmt.Appendf(nil, conformanceFile, "http://"+node.HTTP), 0o644))

	vitest := exec.Command(javaScript, filepath.Join(modules, "vitest", "vitest.mjs"), "run", "--no-cache",
		fmt.Sprint("--testTimeout=", harness.Timeout.Milliseconds()), // its own 5 s would measure the machine
		"--testNamePattern", "^(?!Fork)", "--reporter=dot", "--reporter=json", "--outputFile=report.json")
	vitest.Dir = folder
	harness.RunWithin(t, 5*harness.Timeout, vitest)
	text, err := os.ReadFile(filepath.Join(folder, "report.json"))
	checktest.NoError(t, err)
	var report struct{ NumPassedTests int }
	checktest.NoError(t, json.Unmarshal(text, &report))
	checktest.Equal(t, "tests passed", report.NumPassedTests, 250)
}

func TestOpenAPIAgreesWithTheServer(t *testing.T) {
	t.Parallel()
	schemathesis := harness.Program(t, "schemathesis")
	node := harness.StartNode(t, harness.Directory(t.TempDir()), "--long-poll-timeout-sec=1", "--sse-max-duration-sec=1")
	for _, name := range []string{"/written", "/read"} {
		checktest.Equal(t, "status of a create", request(t, http.MethodPut, node.HTTP+name, "").status, http.StatusCreated)
	}
	checktest.Equal(t, "status of an append", request(t, http.MethodPost, node.HTTP+"/read?lines", "text\n\xff").status, http.StatusOK)
	settings, err := filepath.Abs("testdata/schemathesis.toml")
	checktest.NoError(t, err)
	cmd := exec.Command(schemathesis, "--config-file", settings, "run", "http://"+node.Admin+"/openapi.yaml", "--url", "http://"+node.HTTP)
	cmd.Dir, cmd.Env = t.TempDir(), append(os.Environ(), "NO_PROXY=127.0.0.1", "PYTHONHASHSEED=0") // or the seed would not fix the requests
	t.Log(harness.RunWithin(t, 5*harness.Timeout, cmd))
}
