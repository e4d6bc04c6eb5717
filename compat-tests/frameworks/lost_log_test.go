package frameworks

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

func TestATransactionThatLostRecordsWithALogCannotCommit(t *testing.T) {
	t.Parallel()
	logs := filepath.Join(t.TempDir(), "wal")
	node := harness.StartNode(t, harness.Directory(t.TempDir()), "--wal", logs)
	c := cluster{bootstrap: node.Kafka}
	c.createTopics(t, 1, "orders")

	producer := transactor(t, c, "app")
	begin(t, producer, &kgo.Record{Topic: "orders", Value: []byte("checkpointed")})
	node.Restart()
	checktest.NoError(t, producer.ProduceSync(harness.Context(t), &kgo.Record{Topic: "orders", Value: []byte("lost")}).FirstErr())
	node.Crash()
	checktest.NoError(t, os.RemoveAll(logs))
	node.Flags = append(node.Flags, "--abandon-log", "2")
	node.Start()

	admin := kadm.NewClient(c.client(t))
	node.Await(func() error {
		described, err := admin.DescribeTransactions(harness.Context(t), "app")
		if state := described["app"].State; err != nil || state != "CompleteAbort" {
			return fmt.Errorf("the transaction is %q: %w", state, err)
		}
		return nil
	})
	if producer.EndTransaction(harness.Context(t), kgo.TryCommit) == nil {
		t.Error("the rest of the transaction was committed")
	}
	checktest.NoError(t, c.client(t).ProduceSync(harness.Context(t), &kgo.Record{Topic: "orders", Value: []byte("later")}).FirstErr())
	checktest.Equal(t, "committed records", valuesByKey(c.readAll(t, "orders", kgo.ReadCommitted())), map[string][]string{"": {"later"}})
}

func TestAGroupThatHadReadLostRecordsHasItsTrueLag(t *testing.T) {
	t.Parallel()
	logs := filepath.Join(t.TempDir(), "wal")
	node := harness.StartNode(t, harness.Directory(t.TempDir()), "--wal", logs)
	c := cluster{bootstrap: node.Kafka}
	c.createTopics(t, 1, "orders")
	write := func(count int) {
		client := c.client(t)
		for range count {
			checktest.NoError(t, client.ProduceSync(harness.Context(t), &kgo.Record{Topic: "orders"}).FirstErr())
		}
	}
	write(5)
	node.Restart()
	write(25)
	for group, at := range map[string]int64{"behind": 2, "caught-up": 30} {
		checktest.NoError(t, kadm.NewClient(c.client(t)).CommitAllOffsets(harness.Context(t), group, kadm.OffsetsList{{Topic: "orders", At: at, LeaderEpoch: -1}}.Offsets()))
	}
	node.Crash()
	checktest.NoError(t, os.RemoveAll(logs))
	node.Flags = append(node.Flags, "--abandon-log", "2")
	node.Start()
	write(10)

	for group, want := range map[string]int64{"behind": 13, "caught-up": 10} {
		var shown struct{ Lag int64 }
		output := harness.Run(t, harness.Pico(t, "admin", "group", group, "--json", "--admin-endpoint", "http://"+node.Admin))
		checktest.NoError(t, json.Unmarshal([]byte(output), &shown))
		checktest.Equal(t, "the lag of "+group, shown.Lag, want)
	}
}
