package compat

import (
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

const refusalTopic = "precious"

func TestRefusesASecondProcess(t *testing.T) {
	t.Parallel()
	harness.OnEachStore(t, func(t *testing.T, store harness.Store) {
		first := startWithRecords(t, store)
		second := harness.NewNode(t, store)
		second.Database = first.Database
		expectRefusal(t, second, "another", first.Database)
		expectUnharmed(t, first)
	})
}

func TestRefusesASecondProcessWithItsOwnDatabase(t *testing.T) {
	t.Parallel()
	harness.OnEachStore(t, func(t *testing.T, store harness.Store) {
		first := startWithRecords(t, store)
		expectRefusal(t, harness.NewNode(t, store), "--storage")
		expectUnharmed(t, first)
	})
}

func TestRefusesAForeignDatabase(t *testing.T) {
	t.Parallel()
	harness.OnEachStore(t, func(t *testing.T, store harness.Store) {
		owner := startWithRecords(t, store)
		owner.Stop()
		backup := t.TempDir()
		checktest.NoError(t, os.CopyFS(backup, os.DirFS(filepath.Dir(owner.Database))))
		owner.Start()
		owner.Stop()
		stranger := startWithRecords(t, harness.Directory(t.TempDir()))
		stranger.Stop()

		for name, database := range map[string]string{
			"new":               filepath.Join(t.TempDir(), "meta.db"),
			"another cluster's": stranger.Database,
			"an old backup":     filepath.Join(backup, filepath.Base(owner.Database)),
		} {
			t.Run(name, func(t *testing.T) {
				node := harness.NewNode(t, store)
				node.Database = database
				expectRefusal(t, node, "--meta-url", "does not match")
			})
		}
		owner.Start()
		expectUnharmed(t, owner)
	})
}

func TestRefusesAnUnusableBucket(t *testing.T) {
	t.Parallel()
	minio := harness.StartMinIO(t)
	expectRefusal(t, harness.NewNode(t, minio.Bucket("absent")), "--storage", "absent", "does not exist", "create")

	const secret = "not-the-password"
	for _, wrong := range []string{"AWS_SECRET_ACCESS_KEY=" + secret, "AWS_ACCESS_KEY_ID=nobody"} {
		variable, _, _ := strings.Cut(wrong, "=")
		store := minio.CreateBucket(strings.ToLower(strings.ReplaceAll(variable, "_", "-")))
		store.Env = append(store.Env, wrong)
		if line := expectRefusal(t, harness.NewNode(t, store), "--storage", variable); strings.Contains(line, secret) {
			t.Errorf("the refusal shows the secret: %s", line)
		}
	}
}

func TestRefusesATakenPort(t *testing.T) {
	t.Parallel()
	for _, flag := range []string{"--kafka-listen", "--listen", "--admin-listen"} {
		t.Run(flag, func(t *testing.T) {
			node := newNodeThatLeavesNothing(t)
			address := map[string]string{"--kafka-listen": node.Kafka, "--listen": node.HTTP, "--admin-listen": node.Admin}[flag]
			listener, err := net.Listen("tcp", address)
			checktest.NoError(t, err)
			defer listener.Close()
			expectRefusal(t, node, flag, address, "in use")
		})
	}
}

func TestRefusesAMalformedURL(t *testing.T) {
	t.Parallel()
	for _, flag := range []string{"--meta-url", "--storage", "--wal"} {
		t.Run(flag, func(t *testing.T) {
			node := newNodeThatLeavesNothing(t)
			node.Flags = []string{flag, "tape://drive"}
			expectExit(t, node, 2, flag, "use ")
		})
	}
}

// newNodeThatLeavesNothing fails the test if the node has made any file by its end.
func newNodeThatLeavesNothing(t *testing.T) *harness.Node {
	folder := t.TempDir()
	t.Cleanup(func() {
		if entries, err := os.ReadDir(folder); err != nil || len(entries) > 0 {
			t.Errorf("the node has left %v (%v), want nothing", entries, err)
		}
	})
	node := harness.NewNode(t, harness.Directory(filepath.Join(folder, "objects")))
	node.Database = filepath.Join(folder, "data", "meta.db")
	return node
}

func expectRefusal(t *testing.T, node *harness.Node, words ...string) string {
	t.Helper()
	return expectExit(t, node, 1, words...)
}

// expectExit launches a node that must stop with one line, which has the given words.
func expectExit(t *testing.T, node *harness.Node, code int, words ...string) string {
	t.Helper()
	node.Launch()
	checktest.Equal(t, "exit code", node.Wait(), code)
	line := node.Stdout() + node.Stderr()
	t.Log(strings.TrimSpace(line))
	checktest.Equal(t, "number of lines", strings.Count(line, "\n"), 1)
	for _, word := range words {
		if !strings.Contains(line, word) {
			t.Errorf("the refusal does not say %q", word)
		}
	}
	return line
}

func startWithRecords(t *testing.T, store harness.Store) *harness.Node {
	t.Helper()
	node := harness.StartNode(t, store)
	createTopic(t, node, refusalTopic, 1)
	franzProduce(t, node, refusalTopic, "none", awkwardRecords(0))
	return node
}

// expectUnharmed checks that a node from startWithRecords takes more, and loses none.
func expectUnharmed(t *testing.T, node *harness.Node) {
	t.Helper()
	want := awkwardRecords(0)
	want = append(want, franzProduce(t, node, refusalTopic, "none", want)...)
	node.Restart()
	checktest.Equal(t, "records", franzConsume(t, node, refusalTopic), want)
}
