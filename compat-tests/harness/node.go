package harness

import (
	"cmp"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// Pico returns a command that runs the binary, without the user's own Pico, Postgres or AWS settings.
func Pico(t testing.TB, args ...string) *exec.Cmd {
	t.Helper()
	return picoCommand(Binary(t), args)
}

func picoCommand(binary string, args []string) *exec.Cmd {
	cmd := exec.Command(binary, args...)
	cmd.Env = append(environmentWithout("PICO_", "AWS_", "PG"),
		"AWS_EC2_METADATA_DISABLED=true", "AWS_CONFIG_FILE="+os.DevNull, "AWS_SHARED_CREDENTIALS_FILE="+os.DevNull)
	return cmd
}

// Node is one `pico serve`, which keeps its addresses and its data over restarts.
// Its fields may be changed between them.
type Node struct {
	*Process // the latest

	Store              Store
	Database           string // the SQLite file
	MetaURL            string // if set, used instead of Database
	Kafka, HTTP, Admin string // host:port
	Flags              []string
	Binary             string // if set, run instead of the binary under test

	t testing.TB
}

// NewNode describes a node with a new database and free ports.
func NewNode(t testing.TB, store Store, flags ...string) *Node {
	t.Helper()
	n := newNode(t, store, flags)
	if os.Getenv("PICO_TEST_POSTGRES") == "1" {
		n.MetaURL = StartPostgres(t).URL("pico")
	}
	return n
}

func newNode(t testing.TB, store Store, flags []string) *Node {
	t.Helper()
	return &Node{
		Store:    store,
		Database: filepath.Join(t.TempDir(), "meta.db"),
		Kafka:    FreeAddress(t),
		HTTP:     FreeAddress(t),
		Admin:    FreeAddress(t),
		Flags:    flags,
		t:        t,
	}
}

// StartNode starts a new node, and waits until it serves.
func StartNode(t testing.TB, store Store, flags ...string) *Node {
	t.Helper()
	n := NewNode(t, store, flags...)
	n.Start()
	return n
}

// Command returns a pico command that uses the node's database and store.
func (n *Node) Command(name string, args ...string) *exec.Cmd {
	n.t.Helper()
	args = append([]string{name, "--meta-url", cmp.Or(n.MetaURL, "sqlite:"+n.Database), "--storage", n.Store.URL}, args...)
	cmd := picoCommand(cmp.Or(n.Binary, Binary(n.t)), args)
	cmd.Env = append(cmd.Env, n.Store.Env...)
	return cmd
}

// Launch starts the node's process, and does not wait for it to serve.
func (n *Node) Launch() {
	n.t.Helper()
	cmd := n.Command("serve", append([]string{"--kafka-listen", n.Kafka, "--listen", n.HTTP, "--admin-listen", n.Admin}, n.Flags...)...)
	if n.Process == nil {
		n.t.Cleanup(func() { n.finish() })
	} else if n.Running() {
		n.t.Fatal("the node is running already")
	}
	n.Process = launch(n.t, cmd)
}

// Start starts the node, and waits until it serves.
func (n *Node) Start() {
	n.t.Helper()
	n.Launch()
	n.AwaitReady()
}

// AwaitReady waits until the latest process serves.
func (n *Node) AwaitReady() {
	n.t.Helper()
	n.Await(func() error {
		if !n.Ready() {
			return errors.New("the node is not ready")
		}
		return nil
	})
}

// Ready reports whether the latest process has said that it serves.
func (n *Node) Ready() bool { return strings.Contains(n.Stderr(), "Pico is ready.\n") }

// Stop sends SIGTERM. The node must exit with code 0.
func (n *Node) Stop() {
	n.t.Helper()
	if code := n.Terminate(); code != 0 {
		n.t.Fatalf("after SIGTERM the node's exit code is %d", code)
	}
}

// Crash sends SIGKILL. The node must not have exited by itself.
func (n *Node) Crash() {
	n.t.Helper()
	n.Kill()
	if state := n.cmd.ProcessState; state.Exited() {
		n.t.Fatalf("the node ended before it was killed: %v", state)
	}
}

// Restart stops the node cleanly, and starts it again.
func (n *Node) Restart() {
	n.t.Helper()
	n.Stop()
	n.Start()
}

func environmentWithout(prefixes ...string) []string {
	return slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(variable, prefix) })
	})
}
