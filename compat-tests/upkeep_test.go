package compat

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

func TestEachClientReadsACompactedTopicToItsEnd(t *testing.T) {
	t.Parallel()
	harness.OnEachStore(t, func(t *testing.T, store harness.Store) {
		const topic = "compacted"
		node := harness.StartNode(t, store, "--upkeep-interval=20ms", "--delete-grace=10ms")
		_, err := newAdmin(t, node).CreateTopic(harness.Context(t), 1, 1, map[string]*string{
			"cleanup.policy": new("compact"), "delete.retention.ms": new("100"), "max.compaction.lag.ms": new("1"),
		}, topic)
		checktest.NoError(t, err)
		keyless := newFranz(t, node).ProduceSync(harness.Context(t), &kgo.Record{Topic: topic}).FirstErr()
		checktest.Equal(t, "a record with no key is refused", errors.Is(keyless, kerr.InvalidRecord), true)

		// Each batch keeps its middle record, and the last is left empty.
		var want []record
		for i, codec := range codecs {
			one := func(n int, key string) record {
				return record{Offset: int64(3*i + n), Timestamp: int64(1000 * (3*i + n + 1)), Key: []byte(key), Value: []byte(compressible(n))}
			}
			want = append(want, franzProduce(t, node, topic, codec, []record{one(0, "gone"), one(1, codec), one(2, "gone")})[1])
		}
		checktest.NoError(t, newFranz(t, node).ProduceSync(harness.Context(t), &kgo.Record{Topic: topic, Key: []byte("gone")}).FirstErr())
		harness.Eventually(t, func() error {
			if held := kcat(t, node, "", "-C", "-t", topic, "-e", "-f", "%k "); held != strings.Join(codecs, " ")+" " {
				return fmt.Errorf("it holds %s", held)
			}
			return nil
		})
		checktest.Equal(t, "Java", javaConsume(t, node, topic), want)
		harness.Run(t, fsck(t, node))
	})
}

func fsck(t *testing.T, node *harness.Node) *exec.Cmd {
	cmd := harness.Pico(t, "fsck", "--meta-url", "sqlite:"+node.Database, "--storage", node.Store.URL)
	cmd.Env = append(cmd.Env, node.Store.Env...)
	return cmd
}

func TestALostLogIsGivenUpOnlyByName(t *testing.T) {
	t.Parallel()
	logs := filepath.Join(t.TempDir(), "wal")
	node := harness.StartNode(t, harness.Directory(t.TempDir()), "--wal", logs)
	curl(t, node, "/t", "-X", "PUT")
	curl(t, node, "/t", "-d", "checkpointed")
	node.Restart()
	curl(t, node, "/t", "-d", "lost")
	node.Crash()
	checktest.NoError(t, os.RemoveAll(logs))
	node.Launch()
	checktest.Equal(t, "exit code", node.Wait(), 6)
	checktest.Equal(t, "the refusal names the flag", strings.Contains(node.Stderr(), "--abandon-log 2 "), true)
	node.Flags = append(node.Flags, "--abandon-log", "2")
	node.Start()
	curl(t, node, "/t", "-d", "new")
	checktest.Equal(t, "records", curl(t, node, "/t?format=lines"), "checkpointed\nnew\n")

	// A consumer that had read the lost record misses none of the new ones.
	checktest.Equal(t, "kcat from offset 2", kcat(t, node, "", "-C", "-t", "t", "-o", "2", "-e", "-f", "%o %s"), "1000000000001 new")
	checktest.Equal(t, "curl from offset 2", curl(t, node, "/t?format=lines&seq=2"), "new\n")
	read := javaConsume(t, node, "t")
	checktest.Equal(t, "Java's offsets", []int64{read[0].Offset, read[len(read)-1].Offset}, []int64{0, 1_000_000_000_001})
	harness.Run(t, fsck(t, node))
}
