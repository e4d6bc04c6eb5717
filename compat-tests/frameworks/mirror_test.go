package frameworks

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

const (
	mirroredPartitions = 3
	mirroredRetention  = "123456789"
)

func TestMirrorMakerCopiesFromKafkaAndBack(t *testing.T) {
	t.Parallel()
	broker := harness.NewKafka(t, "offsets.topic.num.partitions=1", "transaction.state.log.num.partitions=1")
	broker.Start()
	kafka, pico := cluster{bootstrap: broker.Address}, oneNode(t)
	flows := []*flow{newFlow(t, "kafka", kafka, pico), newFlow(t, "pico", pico, kafka)}

	mirror := harness.Start(t, harness.JavaClass(t, classPath(t, connectPom), "org.apache.kafka.connect.mirror.MirrorMaker", propertiesFile(t,
		"clusters=kafka,pico",
		"kafka.bootstrap.servers="+kafka.bootstrap,
		"pico.bootstrap.servers="+pico.bootstrap,
		"kafka->pico.enabled=true",
		"pico->kafka.enabled=true",
		"topics=orders",
		"kafka.consumer.isolation.level=read_committed",
		"pico.consumer.isolation.level=read_committed",
		"sync.group.offsets.enabled=true",
		"offset.lag.max=0",

		// Kafka has one broker.
		"replication.factor=1",
		"checkpoints.topic.replication.factor=1",
		"heartbeats.topic.replication.factor=1",
		"offset-syncs.topic.replication.factor=1",
		"kafka.config.storage.replication.factor=1",
		"kafka.offset.storage.replication.factor=1",
		"kafka.status.storage.replication.factor=1",

		// These only save time.
		"kafka.plugin.discovery=service_load",
		"pico.plugin.discovery=service_load",
		"kafka.offset.flush.interval.ms=500",
		"pico.offset.flush.interval.ms=500",
		"emit.checkpoints.interval.seconds=1",
		"sync.group.offsets.interval.seconds=1",
	)))
	for _, f := range flows {
		f.awaitCopy(mirror)
		f.checkConfig()
		f.awaitGroup(mirror)
	}

	pico.crash()
	for _, f := range flows {
		f.write(kgo.TryCommit)
	}
	for _, f := range flows {
		f.awaitCopy(mirror)
	}
}

// flow is the topic orders of one cluster, and its copy in the other.
type flow struct {
	t            testing.TB
	from, to     cluster
	group, copy  string
	producer     *kgo.Client
	written      int
	committed    []*kgo.Record
	groupOffsets map[int32]int64 // in the copy
}

// newFlow writes the topic, with an aborted transaction in it so that the copy's offsets differ.
func newFlow(t testing.TB, alias string, from, to cluster) *flow {
	t.Helper()
	f := &flow{t: t, from: from, to: to, group: "readers-of-" + alias, copy: alias + ".orders", producer: transactor(t, from, "writer")}
	admin := from.admin(t)
	_, err := admin.CreateTopic(harness.Context(t), mirroredPartitions, -1, map[string]*string{"retention.ms": new(mirroredRetention)}, "orders")
	checktest.NoError(t, err)
	f.write(kgo.TryCommit)
	f.write(kgo.TryAbort)
	f.write(kgo.TryCommit)

	// The group has read all there is so far.
	var read kadm.Offsets
	f.groupOffsets = map[int32]int64{}
	for _, r := range f.committed {
		read.AddOffset("orders", r.Partition, r.Offset+1, -1)
		f.groupOffsets[r.Partition]++
	}
	checktest.NoError(t, admin.CommitAllOffsets(harness.Context(t), f.group, read))
	return f
}

func (f *flow) write(end kgo.TransactionEndTry) {
	f.t.Helper()
	records := make([]*kgo.Record, 30)
	for i := range records {
		f.written++
		records[i] = &kgo.Record{
			Topic: "orders", Partition: int32(i % mirroredPartitions), Timestamp: time.Now().Add(-time.Duration(f.written) * time.Second),
			Key: fmt.Append(nil, "key ", f.written), Value: fmt.Append(nil, "value ", f.written),
			Headers: []kgo.RecordHeader{{Key: "for", Value: []byte(f.copy)}},
		}
	}
	begin(f.t, f.producer, records...)
	checktest.NoError(f.t, f.producer.EndTransaction(harness.Context(f.t), end))
	if end == kgo.TryCommit {
		f.committed = append(f.committed, records...)
	}
}

func (f *flow) awaitCopy(mirror *harness.Process) {
	f.t.Helper()
	admin := f.to.admin(f.t)
	mirror.Await(func() error {
		ends, err := admin.ListEndOffsets(f.t.Context(), f.copy)
		return errors.Join(err, ends.Error())
	})
	copied := f.to.follow(f.t, f.copy, kgo.ReadUncommitted())
	defer copied.client.Close()
	mirror.Await(func() error { return differs(f.copy, contents(copied.soFar()), contents(f.committed)) })
}

func (f *flow) checkConfig() {
	f.t.Helper()
	described, err := f.to.admin(f.t).DescribeTopicConfigs(harness.Context(f.t), f.copy)
	checktest.NoError(f.t, err)
	configs := map[string]string{}
	for _, config := range described[0].Configs {
		configs[config.Key] = config.MaybeValue()
	}
	checktest.Equal(f.t, "retention.ms of "+f.copy, configs["retention.ms"], mirroredRetention)
}

// awaitGroup waits until the group could go on in the copy from where it was.
func (f *flow) awaitGroup(mirror *harness.Process) {
	f.t.Helper()
	admin := f.to.admin(f.t)
	mirror.Await(func() error {
		offsets, err := admin.FetchOffsets(f.t.Context(), f.group)
		got := map[int32]int64{}
		for partition, offset := range offsets[f.copy] {
			got[partition] = offset.At
		}
		return errors.Join(err, differs("the offsets of "+f.group, got, f.groupOffsets))
	})
}

// contents is all of each partition's records that a copy keeps.
func contents(records []*kgo.Record) map[int32][]string {
	partitions := map[int32][]string{}
	for _, r := range records {
		partitions[r.Partition] = append(partitions[r.Partition], fmt.Sprintf("%d %q %q %q", r.Timestamp.UnixMilli(), r.Key, r.Value, r.Headers))
	}
	return partitions
}
