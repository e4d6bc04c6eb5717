package frameworks

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

// cluster is all that a test knows of its brokers.
type cluster struct {
	bootstrap string // host:port, or several with commas between
	crash     func() // kills a broker, and returns once it serves again
}

// oneNode starts a node that compacts within a second of being allowed to.
func oneNode(t testing.TB) cluster {
	t.Helper()
	node := harness.StartNode(t, harness.Directory(t.TempDir()), "--upkeep-interval=250ms")
	return cluster{bootstrap: node.Kafka, crash: func() {
		t.Helper()
		node.Crash()
		node.Start()
	}}
}

// threeNodes kills each in turn, and starts it again once the others have taken over.
func threeNodes(t testing.TB) cluster {
	t.Helper()
	c, crashes := harness.NewCluster(t), 0
	c.Start(3, "--upkeep-interval=250ms", "--node-timeout-sec=3")
	return cluster{bootstrap: strings.Join(c.Seeds(), ","), crash: func() {
		t.Helper()
		node := c.Nodes[crashes%len(c.Nodes)]
		crashes++
		node.Crash()
		c.AwaitBalanced()
		node.Start()
	}}
}

const franzBackoff = 100 * time.Millisecond

// newFranz returns a client that is quick to find a broker that is back, and
// writes each record to the partition that it names.
func newFranz(bootstrap string, options ...kgo.Opt) (*kgo.Client, error) {
	return kgo.NewClient(append([]kgo.Opt{
		kgo.SeedBrokers(strings.Split(bootstrap, ",")...),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.MetadataMinAge(franzBackoff),
		kgo.RetryBackoffFn(func(int) time.Duration { return franzBackoff }),
		kgo.RequestRetries(int(harness.Timeout / franzBackoff)),
	}, options...)...)
}

func (c cluster) client(t testing.TB, options ...kgo.Opt) *kgo.Client {
	t.Helper()
	client, err := newFranz(c.bootstrap, options...)
	checktest.NoError(t, err)
	t.Cleanup(client.Close)
	return client
}

func (c cluster) admin(t testing.TB) *kadm.Client {
	t.Helper()
	return kadm.NewClient(c.client(t))
}

func (c cluster) createTopics(t testing.TB, partitions int32, topics ...string) {
	t.Helper()
	created, err := c.admin(t).CreateTopics(harness.Context(t), partitions, -1, nil, topics...)
	checktest.NoError(t, err)
	checktest.NoError(t, created.Error())
}

// reader follows one topic from its start, through crashes.
type reader struct {
	t      testing.TB
	topic  string
	client *kgo.Client

	mu      sync.Mutex
	records []*kgo.Record
	next    map[int32]int64 // by partition, markers included
	err     error
}

func (c cluster) follow(t testing.TB, topic string, isolation kgo.IsolationLevel) *reader {
	t.Helper()
	r := &reader{t: t, topic: topic, next: map[int32]int64{}}
	r.client = c.client(t, kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(isolation), kgo.KeepControlRecords())
	go func() {
		for {
			fetches := r.client.PollFetches(context.Background())
			if fetches.IsClientClosed() {
				return
			}
			r.add(fetches)
		}
	}()
	return r
}

// total adds up the listed offsets. Those that cannot be listed count as 0.
func total(t testing.TB, list func(context.Context, ...string) (kadm.ListedOffsets, error), topics ...string) (sum int64) {
	offsets, _ := list(t.Context(), topics...)
	offsets.Each(func(o kadm.ListedOffset) { sum += max(o.Offset, 0) })
	return sum
}

// readAll returns a topic's records, once it has no open transaction.
func (c cluster) readAll(t testing.TB, topic string, isolation kgo.IsolationLevel) []*kgo.Record {
	t.Helper()
	r := c.follow(t, topic, isolation)
	defer r.client.Close()
	return r.toEnd()
}

func (r *reader) add(fetches kgo.Fetches) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.err = errors.Join(r.err, fetches.Err())
	for record := range fetches.RecordsAll() {
		r.next[record.Partition] = record.Offset + 1
		if !record.Attrs.IsControl() {
			r.records = append(r.records, record)
		}
	}
}

// soFar returns the records that have been read.
func (r *reader) soFar() []*kgo.Record {
	r.t.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	checktest.NoError(r.t, r.err)
	return slices.Clip(r.records)
}

func (r *reader) count() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.records)
}

// toEnd waits until the topic has no open transaction and all of it has been read.
func (r *reader) toEnd() []*kgo.Record {
	r.t.Helper()
	var ends kadm.ListedOffsets
	harness.Eventually(r.t, func() (err error) {
		ends, err = kadm.NewClient(r.client).ListEndOffsets(r.t.Context(), r.topic)
		return errors.Join(err, ends.Error())
	})
	harness.Eventually(r.t, func() error {
		r.mu.Lock()
		defer r.mu.Unlock()
		for partition, end := range ends[r.topic] {
			if r.next[partition] < end.Offset {
				return errors.Join(r.err, fmt.Errorf("%s/%d is read up to %d of %d", r.topic, partition, r.next[partition], end.Offset))
			}
		}
		return nil
	})
	return r.soFar()
}

// valuesByKey keeps the order of each key's values.
func valuesByKey(records []*kgo.Record) map[string][]string {
	values := map[string][]string{}
	for _, r := range records {
		values[string(r.Key)] = append(values[string(r.Key)], string(r.Value))
	}
	return values
}
