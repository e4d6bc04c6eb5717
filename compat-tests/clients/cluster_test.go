package clients

import (
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

func startNode(t testing.TB) *harness.Node {
	t.Helper()
	return harness.StartNode(t, harness.Directory(t.TempDir()))
}

// referenceClient returns franz-go, by which a test sets the scene and sees what another client has done.
func referenceClient(t testing.TB, node *harness.Node) connection {
	t.Helper()
	return connect(t, franzDriver{}, node.Kafka)
}

// newTopic asks for a production topic, so that every client meets more replicas than there are nodes.
func newTopic(t testing.TB, node *harness.Node, topic string, partitions int32) {
	t.Helper()
	_, err := kadm.NewClient(newFranz(t, node.Kafka)).CreateTopic(harness.Context(t), partitions, 3, map[string]*string{"min.insync.replicas": new("2")}, topic)
	checktest.NoError(t, err)
}

// fill adds records to every partition, uncompressed so that any client can read them.
func fill(t testing.TB, node *harness.Node, topic string, partitions, each int32) {
	t.Helper()
	var records []*kgo.Record
	for i := range partitions * each {
		records = append(records, &kgo.Record{Topic: topic, Partition: i % partitions, Value: fmt.Appendf(nil, "record %d", i)})
	}
	producer := newFranz(t, node.Kafka, kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(kgo.NoCompression()))
	defer producer.Close()
	checktest.NoError(t, producer.ProduceSync(harness.Context(t), records...).FirstErr())
}

// startOffset returns the first offset that partition 0 still has.
func startOffset(t testing.TB, node *harness.Node, topic string) int64 {
	t.Helper()
	listed, err := kadm.NewClient(newFranz(t, node.Kafka)).ListStartOffsets(harness.Context(t), topic)
	checktest.NoError(t, err)
	checktest.NoError(t, listed.Error())
	return listed[topic][0].Offset
}
