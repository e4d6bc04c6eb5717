package compat

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

// TestFranzRoundTrip needs no other program, so it is never skipped on a directory.
func TestFranzRoundTrip(t *testing.T) {
	t.Parallel()
	harness.OnEachStore(t, func(t *testing.T, store harness.Store) {
		node := harness.StartNode(t, store)
		want := awkwardRecords(0)
		for _, codec := range codecs {
			createTopic(t, node, codec, 1)
			checktest.Equal(t, "acknowledged in "+codec, franzProduce(t, node, codec, codec, want), want)
			checktest.Equal(t, "read in "+codec, franzConsume(t, node, codec), want)
		}
		node.Crash()
		node.Start()
		for _, codec := range codecs {
			checktest.Equal(t, "read after a crash in "+codec, franzConsume(t, node, codec), want)
			checktest.Equal(t, "stored codecs", storedCodecs(t, node, codec), slices.Repeat([]string{codec}, len(want)))
		}
	})
}

func TestFranzCreatesAndDeletesTopics(t *testing.T) {
	t.Parallel()
	harness.OnEachStore(t, func(t *testing.T, store harness.Store) {
		const topic = "orders"
		node := harness.StartNode(t, store)
		describe := func() kadm.TopicDetail {
			topics, err := newAdmin(t, node).ListTopics(harness.Context(t), topic)
			checktest.NoError(t, err)
			return topics[topic]
		}
		refused := func(what string, got, want error) {
			t.Helper()
			if !errors.Is(got, want) {
				t.Fatalf("%s: %v, want %v", what, got, want)
			}
		}

		createTopic(t, node, topic, 1)
		first := describe()
		franzProduce(t, node, topic, "none", awkwardRecords(0))
		_, err := newAdmin(t, node).CreateTopic(harness.Context(t), 1, 1, nil, topic)
		refused("create again", err, kerr.TopicAlreadyExists)
		node.Restart()
		checktest.Equal(t, "id after a restart", describe().ID, first.ID)

		_, err = newAdmin(t, node).DeleteTopic(harness.Context(t), topic)
		checktest.NoError(t, err)
		_, err = newAdmin(t, node).DeleteTopic(harness.Context(t), topic)
		refused("delete again", err, kerr.UnknownTopicOrPartition)
		node.Restart()
		refused("describe after deletion", describe().Err, kerr.UnknownTopicOrPartition)

		createTopic(t, node, topic, 3)
		if second := describe(); second.ID == first.ID {
			t.Errorf("the new topic has the old one's id, %v", first.ID)
		}
		checktest.Equal(t, "the new topic's ends", endOffsets(t, node, topic), []int64{0, 0, 0})
	})
}

func newFranz(t testing.TB, node *harness.Node, options ...kgo.Opt) *kgo.Client {
	t.Helper()
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(node.Kafka))...)
	checktest.NoError(t, err)
	t.Cleanup(client.Close)
	return client
}

func newAdmin(t testing.TB, node *harness.Node) *kadm.Client {
	t.Helper()
	return kadm.NewClient(newFranz(t, node))
}

func createTopic(t testing.TB, node *harness.Node, topic string, partitions int32) {
	t.Helper()
	_, err := newAdmin(t, node).CreateTopic(harness.Context(t), partitions, 1, nil, topic)
	checktest.NoError(t, err)
}

// endOffsets returns each partition's next offset.
func endOffsets(t testing.TB, node *harness.Node, topic string) []int64 {
	t.Helper()
	listed, err := newAdmin(t, node).ListEndOffsets(harness.Context(t), topic)
	checktest.NoError(t, err)
	checktest.NoError(t, listed.Error())
	ends := make([]int64, len(listed[topic]))
	for partition, end := range listed[topic] {
		ends[partition] = end.Offset
	}
	return ends
}

// franzProduce writes records as one batch, and returns them at their acknowledged offsets.
func franzProduce(t testing.TB, node *harness.Node, topic, codec string, records []record) []record {
	t.Helper()
	compression := map[string]kgo.CompressionCodec{
		"none": kgo.NoCompression(), "gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(),
		"lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
	}
	var batched batchedRecords
	client := newFranz(t, node, kgo.ProducerBatchCompression(compression[codec]), kgo.ManualFlushing(), kgo.WithHooks(&batched))
	defer client.Close()
	ctx := harness.Context(t)
	acknowledged := make([]record, len(records))
	failures := make([]error, len(records))
	for i, r := range records {
		sent := &kgo.Record{Topic: topic, Timestamp: time.UnixMilli(r.Timestamp), Key: r.Key, Value: r.Value}
		for _, h := range r.Headers {
			sent.Headers = append(sent.Headers, kgo.RecordHeader(h))
		}
		client.Produce(ctx, sent, func(sent *kgo.Record, err error) { acknowledged[i], failures[i] = fromFranz(sent), err })
	}
	// A flush that began before the topic's metadata came could send a small record
	// alone, and uncompressed since it would not shrink.
	harness.Eventually(t, func() error {
		if count := int(batched.Load()); count < len(records) {
			return fmt.Errorf("only %d of %d records have found their partition", count, len(records))
		}
		return nil
	})
	checktest.NoError(t, client.Flush(ctx))
	checktest.NoError(t, errors.Join(failures...))
	return acknowledged
}

// batchedRecords is a client's hook that counts the records that have joined a batch.
type batchedRecords struct{ atomic.Int32 }

func (b *batchedRecords) OnProduceRecordPartitioned(*kgo.Record, int32) { b.Add(1) }

// franzConsume returns the whole of a topic of one partition.
func franzConsume(t testing.TB, node *harness.Node, topic string) []record {
	t.Helper()
	var records []record
	franzScan(t, node, topic, func(r *kgo.Record) { records = append(records, fromFranz(r)) })
	return records
}

// franzScan visits every record that a topic has now.
func franzScan(t testing.TB, node *harness.Node, topic string, visit func(*kgo.Record)) {
	t.Helper()
	ends := endOffsets(t, node, topic)
	client := newFranz(t, node, kgo.ConsumeTopics(topic))
	defer client.Close()
	ctx := harness.Context(t)
	for next := make([]int64, len(ends)); !slices.Equal(next, ends); {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			t.Fatalf("read %s to %v of %v: %v", topic, next, ends, err)
		}
		for r := range fetches.RecordsAll() {
			if r.Offset < ends[r.Partition] {
				next[r.Partition] = r.Offset + 1
				visit(r)
			}
		}
	}
}

func fromFranz(r *kgo.Record) record {
	converted := record{Offset: r.Offset, Timestamp: r.Timestamp.UnixMilli(), Key: r.Key, Value: r.Value}
	for _, h := range r.Headers {
		converted.Headers = append(converted.Headers, header(h))
	}
	return converted
}
