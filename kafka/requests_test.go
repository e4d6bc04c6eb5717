package kafka

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/engine/storetest"
	"github.com/pico/pico/internal/batch"
	"github.com/pico/pico/internal/bubbletest"
)

// inBubble runs a test on a fake clock, with a server and a client of it.
func inBubble(t *testing.T, o setup, test func(t *testing.T, s *testServer, c *client)) {
	t.Helper()
	o.pipes = true
	bubbletest.Run(t, func(t *testing.T) {
		s := startServer(t, o)
		test(t, s, s.dial())
	})
}

func wantEqual[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.IgnoreTypes(kmsg.Tags{})); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

// testTopic has both of the ways in which a request can name a topic.
type testTopic struct {
	name string
	id   [16]byte
}

// newTopic takes configs as names and values in turn.
func newTopic(name string, partitions int32, configs ...string) kmsg.CreateTopicsRequestTopic {
	asked := kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: partitions, ReplicationFactor: -1}
	for pair := range slices.Chunk(configs, 2) {
		asked.Configs = append(asked.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: pair[0], Value: &pair[1]})
	}
	return asked
}

func createRequest(topics ...kmsg.CreateTopicsRequestTopic) *kmsg.CreateTopicsRequest {
	return &kmsg.CreateTopicsRequest{Version: 7, TimeoutMillis: 30_000, Topics: topics}
}

func (c *client) createTopic(name string, partitions int32, configs ...string) testTopic {
	c.t.Helper()
	result := ask[*kmsg.CreateTopicsResponse](c, createRequest(newTopic(name, partitions, configs...))).Topics[0]
	wantCode(c.t, result.ErrorCode, nil)
	return testTopic{name, result.TopicID}
}

// createOldTopic waits, in a bubble, until the store's journal has the topic. A first append would otherwise wait for that.
func (c *client) createOldTopic(name string, partitions int32) testTopic {
	c.t.Helper()
	created := c.createTopic(name, partitions)
	time.Sleep(time.Minute)
	return created
}

func (t testTopic) deleteRequest() *kmsg.DeleteTopicsRequest {
	return &kmsg.DeleteTopicsRequest{Version: 5, TimeoutMillis: 30_000, TopicNames: []string{t.name}}
}

func metadataRequest(version int16, names ...string) *kmsg.MetadataRequest {
	req := &kmsg.MetadataRequest{Version: version}
	for _, name := range names {
		req.Topics = append(req.Topics, kmsg.MetadataRequestTopic{Topic: &name})
	}
	return req
}

func recordsOf(values ...string) (records []batch.Record) {
	for _, value := range values {
		records = append(records, batch.Record{Timestamp: 1000, Value: []byte(value)})
	}
	return records
}

func batchOf(values ...string) batch.Batch { return batch.Build(recordsOf(values...), batch.Options{}) }

// batchOfSize is a batch of one record, of about that size.
func batchOfSize(size int) batch.Batch { return batchOf(string(bytes.Repeat([]byte{'x'}, size))) }

func sequenced(epoch int16, sequence int32, values ...string) batch.Batch {
	return batch.Build(recordsOf(values...), batch.Options{Producer: &batch.Producer{ID: 77, Epoch: epoch, Sequence: sequence}})
}

// produceRequest has a batch for each of the first partitions.
func (t testTopic) produceRequest(batches ...[]byte) *kmsg.ProduceRequest {
	asked := kmsg.ProduceRequestTopic{Topic: t.name, TopicID: t.id}
	for i, b := range batches {
		asked.Partitions = append(asked.Partitions, kmsg.ProduceRequestTopicPartition{Partition: int32(i), Records: b})
	}
	return &kmsg.ProduceRequest{Version: 12, Acks: -1, TimeoutMillis: 30_000, Topics: []kmsg.ProduceRequestTopic{asked}}
}

// produced reads the results for a Produce of one topic.
func (c *client) produced(req *kmsg.ProduceRequest) []kmsg.ProduceResponseTopicPartition {
	c.t.Helper()
	results := receive[*kmsg.ProduceResponse](c, req).Topics[0].Partitions
	for _, result := range results {
		if result.ErrorCode != 0 && result.BaseOffset != -1 {
			c.t.Fatalf("error %d came with base offset %d", result.ErrorCode, result.BaseOffset)
		}
	}
	return results
}

// tryProduce returns the result for partition 0.
func (c *client) tryProduce(req *kmsg.ProduceRequest) kmsg.ProduceResponseTopicPartition {
	c.t.Helper()
	c.send(req)
	return c.produced(req)[0]
}

// produce stores a batch in each of the first partitions, and returns the first one's offset.
func (c *client) produce(t testTopic, batches ...[]byte) int64 {
	c.t.Helper()
	req := t.produceRequest(batches...)
	c.send(req)
	results := c.produced(req)
	for _, result := range results {
		wantCode(c.t, result.ErrorCode, nil)
	}
	return results[0].BaseOffset
}

// fetchRequest has an offset for each of the first partitions, and does not wait.
func (t testTopic) fetchRequest(offsets ...int64) *kmsg.FetchRequest {
	req := kmsg.NewPtrFetchRequest()
	req.Version, req.MinBytes = 12, 1
	req.Topics = []kmsg.FetchRequestTopic{{Topic: t.name, TopicID: t.id}}
	for i, offset := range offsets {
		p := kmsg.NewFetchRequestTopicPartition()
		p.Partition, p.FetchOffset, p.PartitionMaxBytes = int32(i), offset, 1<<20
		req.Topics[0].Partitions = append(req.Topics[0].Partitions, p)
	}
	return req
}

// fetched reads the results for a Fetch of one topic.
func (c *client) fetched(req *kmsg.FetchRequest) []kmsg.FetchResponseTopicPartition {
	c.t.Helper()
	response := receive[*kmsg.FetchResponse](c, req)
	wantCode(c.t, response.ErrorCode, nil)
	for _, result := range response.Topics[0].Partitions {
		if result.RecordBatches == nil {
			c.t.Fatalf("partition %d has null records", result.Partition)
		}
	}
	return response.Topics[0].Partitions
}

func (c *client) fetch(req *kmsg.FetchRequest) []kmsg.FetchResponseTopicPartition {
	c.t.Helper()
	c.send(req)
	return c.fetched(req)
}

func valuesOf(t testing.TB, result kmsg.FetchResponseTopicPartition) (values []string) {
	t.Helper()
	wantCode(t, result.ErrorCode, nil)
	for data := result.RecordBatches; len(data) > 0; {
		b, rest, err := batch.First(data)
		if err != nil {
			t.Fatal(err)
		}
		for record, err := range b.Records() {
			if err != nil {
				t.Fatal(err)
			}
			values = append(values, string(record.Value))
		}
		data = rest
	}
	return values
}

// wantStored checks all that partition 0 holds.
func (c *client) wantStored(t testTopic, values ...string) {
	c.t.Helper()
	wantEqual(c.t, "the stored values", valuesOf(c.t, c.fetch(t.fetchRequest(0))[0]), values)
}

// listRequest asks about partition 0.
func (t testTopic) listRequest(version int16, timestamp int64) *kmsg.ListOffsetsRequest {
	return &kmsg.ListOffsetsRequest{Version: version, ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{{
		Topic: t.name, Partitions: []kmsg.ListOffsetsRequestTopicPartition{{CurrentLeaderEpoch: -1, Timestamp: timestamp}},
	}}}
}

func (c *client) listOffset(req *kmsg.ListOffsetsRequest) kmsg.ListOffsetsResponseTopicPartition {
	c.t.Helper()
	return ask[*kmsg.ListOffsetsResponse](c, req).Topics[0].Partitions[0]
}

func (c *client) leaderEpoch(t testTopic) int32 {
	c.t.Helper()
	return ask[*kmsg.MetadataResponse](c, metadataRequest(12, t.name)).Topics[0].Partitions[0].LeaderEpoch
}

// failStore fails every call of one kind, until the hook is removed.
func (s *testServer) failStore(op storetest.Op) {
	s.store.SetHook(func(_ context.Context, call storetest.Call, run func() error) error {
		if call.Op == op {
			return errors.New("secret-bucket is down")
		}
		return run()
	})
}

// stallStore holds every call of one kind until resume is called.
func (s *testServer) stallStore(op storetest.Op) (resume func()) {
	stall, resume := context.WithCancel(context.Background())
	s.t.Cleanup(resume)
	s.store.SetHook(func(ctx context.Context, call storetest.Call, run func() error) error {
		if call.Op == op {
			select {
			case <-stall.Done():
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		return run()
	})
	return resume
}
