package frameworks

import (
	"database/sql"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	_ "modernc.org/sqlite" // the driver

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

const (
	listColumns      = "TransactionalId Coordinator ProducerId TransactionState"
	describeColumns  = "CoordinatorId TransactionalId ProducerId ProducerEpoch TransactionState TransactionTimeoutMs CurrentTransactionStartTimeMs TransactionDurationMs TopicPartitions"
	producersColumns = "ProducerId ProducerEpoch LatestCoordinatorEpoch LastSequence LastTimestamp CurrentTransactionStartOffset"
	hangingColumns   = "Topic Partition ProducerId ProducerEpoch CoordinatorEpoch StartOffset LastTimestamp Duration.min."

	// With no minutes of leeway, the tool asks the coordinator about every open transaction.
	findHanging = "find-hanging --broker-id 1 --max-transaction-timeout 0"
)

func TestTheToolShowsAndAbortsAnOpenTransaction(t *testing.T) {
	t.Parallel()
	c := oneNode(t)
	c.createTopics(t, 2, "orders")
	done, open := transactor(t, c, "done"), transactor(t, c, "open")
	first := begin(t, done, &kgo.Record{Topic: "orders", Value: []byte("committed")})
	checktest.NoError(t, done.EndTransaction(harness.Context(t), kgo.TryCommit))
	committed := c.follow(t, "orders", kgo.ReadCommitted())
	committed.toEnd()
	held := begin(t, open, &kgo.Record{Topic: "orders"}, &kgo.Record{Topic: "orders", Partition: 1})
	c.crash()

	toolPrints(t, c, "list", listColumns,
		fmt.Sprintf("done 1 %d CompleteCommit", first.ProducerID), fmt.Sprintf("open 1 %d Ongoing", held.ProducerID))
	toolPrints(t, c, "describe --transactional-id open", describeColumns,
		fmt.Sprintf(`1 open %d 0 Ongoing 600000 \d{13} \d+ (orders-0,orders-1|orders-1,orders-0)`, held.ProducerID))
	toolPrints(t, c, "describe-producers --topic orders --partition 0", producersColumns,
		fmt.Sprintf(`%d 1 \d+ -1 \d{13} None`, first.ProducerID), fmt.Sprintf(`%d 0 -1 0 \d{13} %d`, held.ProducerID, held.Offset))
	toolPrints(t, c, findHanging, hangingColumns)

	toolPrints(t, c, fmt.Sprint("abort --topic orders --partition 0 --start-offset ", held.Offset))
	checktest.Equal(t, "committed records", valuesByKey(committed.toEnd()), map[string][]string{"": {"committed"}})
	if err := open.EndTransaction(harness.Context(t), kgo.TryCommit); !errors.Is(err, kerr.InvalidTxnState) {
		t.Errorf("a commit after the abort: %v", err)
	}
}

func TestTheToolFindsAndAbortsAHangingTransaction(t *testing.T) {
	t.Parallel()
	node := harness.StartNode(t, harness.Directory(t.TempDir()))
	c := cluster{bootstrap: node.Kafka}
	c.createTopics(t, 1, "orders")

	// The partition has the transaction, and the coordinator forgets it.
	hanging := begin(t, transactor(t, c, "app"), &kgo.Record{Topic: "orders", Value: []byte("hanging")})
	node.Stop()
	database, err := sql.Open("sqlite", node.Database)
	checktest.NoError(t, err)
	_, err = database.ExecContext(t.Context(), `DELETE FROM transaction_streams; DELETE FROM transactions`)
	checktest.NoError(t, errors.Join(err, database.Close()))
	node.Start()
	checktest.NoError(t, c.client(t).ProduceSync(harness.Context(t), &kgo.Record{Topic: "orders", Value: []byte("held up")}).FirstErr())

	toolPrints(t, c, findHanging, hangingColumns, fmt.Sprintf(`orders 0 %d 0 -1 0 \d{13} \d+`, hanging.ProducerID))
	toolPrints(t, c, "abort --topic orders --partition 0 --start-offset 0")
	checktest.Equal(t, "committed records", valuesByKey(c.readAll(t, "orders", kgo.ReadCommitted())), map[string][]string{"": {"held up"}})
}

// transactor returns a producer whose transactions outlast the test.
func transactor(t testing.TB, c cluster, id string) *kgo.Client {
	t.Helper()
	return c.client(t, kgo.TransactionalID(id), kgo.TransactionTimeout(10*harness.Timeout))
}

// begin writes records in a new transaction, and returns the first as it was stored.
func begin(t testing.TB, producer *kgo.Client, records ...*kgo.Record) *kgo.Record {
	t.Helper()
	checktest.NoError(t, producer.BeginTransaction())
	checktest.NoError(t, producer.ProduceSync(harness.Context(t), records...).FirstErr())
	return records[0]
}

// toolPrints runs kafka-transactions.sh, which must print a line for each pattern, in any order.
func toolPrints(t testing.TB, c cluster, args string, patterns ...string) {
	t.Helper()
	output := harness.Run(t, harness.JavaClass(t, harness.KafkaClassPath(t), "org.apache.kafka.tools.TransactionsCommand",
		append([]string{"--bootstrap-server", c.bootstrap}, strings.Fields(args)...)...))
	lines := wholeLines(output)
	for i, line := range lines {
		lines[i] = strings.Join(strings.Fields(line), " ")
	}
	missing := func(pattern string) bool {
		return !slices.ContainsFunc(lines, regexp.MustCompile("^"+pattern+"$").MatchString)
	}
	if len(lines) != len(patterns) || slices.ContainsFunc(patterns, missing) {
		t.Errorf("%s printed:\n%s\nwant:\n%s", args, strings.Join(lines, "\n"), strings.Join(patterns, "\n"))
	}
}
