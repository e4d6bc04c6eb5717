// Package harness runs Pico's binary, and the real services and clients that
// it is tested with, on loopback and in temporary folders. Whatever it starts
// for a test ends with that test.
//
// A package that uses it calls [Main] from its TestMain. Three variables change
// what it does:
//
//	PICO_REQUIRE_PROGRAMS=1  a missing program fails the test instead of skipping it
//	PICO_TEST_POSTGRES=1     give each node a Postgres, in place of SQLite
//	PICO_BINARY=PATH         run that binary instead of building one
package harness

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pico/pico/internal/checktest"
)

// Timeout is how long anything may take before a test fails. It is far more than a busy machine needs, because it only
// detects hangs.
const Timeout = time.Minute

// What the tests of one process share.
var (
	scratch     string // holds what is built once
	buildBinary = sync.OnceValues(build)
	firstPort   = rand.Uint32N(portCount)
	portsTried  atomic.Uint32
)

// Main runs the tests, and then removes what was built for them.
func Main(m *testing.M) {
	var err error
	if scratch, err = os.MkdirTemp("", "pico-compat-"); err != nil {
		panic(err)
	}
	defer os.RemoveAll(scratch)
	m.Run()
}

// Binary returns the path of the pico binary, built once from this source tree.
func Binary(t testing.TB) string {
	t.Helper()
	path, err := buildBinary()
	checktest.NoError(t, err)
	return path
}

func build() (string, error) {
	if path := os.Getenv("PICO_BINARY"); path != "" {
		return filepath.Abs(path)
	}
	if scratch == "" {
		return "", errors.New("TestMain must call harness.Main")
	}
	moduleFile, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return "", fmt.Errorf("find the source tree: %w", err)
	}
	cmd := exec.Command("go", "build", "-o", scratch, "./cmd/pico")
	cmd.Dir = filepath.Dir(filepath.Dir(string(moduleFile)))
	if output, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build pico: %w\n%s", err, output)
	}
	return exec.LookPath(filepath.Join(scratch, "pico"))
}

// Program returns the path of a program, or skips the test if there is none.
func Program(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err == nil {
		return path
	}
	if os.Getenv("PICO_REQUIRE_PROGRAMS") == "1" {
		t.Fatalf("needs %s: %v", name, err)
	}
	t.Skipf("needs %s, which is not on the PATH", name)
	return ""
}

// The system picks the ports of outgoing connections from above this range, so no
// connection can take a server's port while the server is down for a restart.
const (
	lowestPort = 12000
	portCount  = 20000
)

// FreeAddress returns a loopback host:port on which nothing listens.
func FreeAddress(t testing.TB) string {
	t.Helper()
	var err error
	for range 100 {
		address := fmt.Sprintf("127.0.0.1:%d", lowestPort+(firstPort+portsTried.Add(1))%portCount)
		var listener net.Listener
		if listener, err = net.Listen("tcp", address); err == nil {
			_ = listener.Close()
			return address
		}
	}
	t.Fatalf("no free port: %v", err)
	return ""
}

// Context returns a context that ends with the test, or after [Timeout].
func Context(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), Timeout)
	t.Cleanup(cancel)
	return ctx
}

// Eventually calls check until it returns nil. After [Timeout] it fails the
// test with the last error.
func Eventually(t testing.TB, check func() error) {
	t.Helper()
	for began := time.Now(); ; {
		err := check()
		if err == nil {
			return
		}
		waited := time.Since(began)
		if waited > Timeout {
			t.Fatalf("after %v: %v", Timeout, err)
		}
		time.Sleep(min(time.Millisecond+waited/50, 100*time.Millisecond))
	}
}
