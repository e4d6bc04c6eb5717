//go:build linux

package benchmark

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

const (
	clusterNodes   = 3
	probedStreams  = 100
	probeStep      = 50 * time.Millisecond
	nodeTimeoutSec = 5
)

// logStatements has Postgres log each statement, which is the one count that misses none.
var logStatements = []string{"log_statement=all", "log_parameter_max_length=0"}

func startCluster(t testing.TB, counted bool, flags ...string) *harness.Cluster {
	var settings []string
	if counted {
		settings = logStatements
	}
	c := harness.NewCluster(t, settings...)
	c.Start(clusterNodes, flags...)
	return c
}

func clusterTarget(t testing.TB, c *harness.Cluster, partitions int) target {
	on := target{TB: t, address: c.Nodes[0].Kafka, topic: "benchmark", partitions: partitions, node: c.Nodes[0]}
	on.create(nil)
	return on
}

// fillStreams makes that many, and returns the function that gives each its next record.
func fillStreams(on target, streams int) (write func()) {
	client := on.client()
	defer client.Close()
	for number := range streams / slowPartitions {
		createSlow(on, client, number)
	}
	sequence := -1
	return func() {
		client := on.client()
		defer client.Close()
		sequence++
		var writers errgroup.Group
		for number := range streams / slowPartitions {
			topic, byLeader := describeSlow(on, client, number), map[int32][]int32{}
			for _, p := range topic.Partitions.Sorted() {
				byLeader[p.Leader] = append(byLeader[p.Leader], p.Partition)
			}
			for leader, partitions := range byLeader {
				writers.Go(func() error { return produceToEach(client.Broker(int(leader)), topic, partitions, sequence) })
			}
		}
		checktest.NoError(on, writers.Wait())
	}
}

// failover loses a node just after every stream has had a record, so that all those are only in the logs.
func (c *comparison) failover(b *testing.B) {
	for _, streams := range []int{probedStreams, 100_000} {
		b.Run(strconv.Itoa(streams), func(b *testing.B) {
			c.interleave(b, []side{pico}, func(t turn) {
				cluster := startCluster(t.B, false)
				on := clusterTarget(t.B, cluster, probedStreams)
				write := fillStreams(on, int(*scale*float64(streams)))
				lost := cluster.Nodes[1]

				write()
				t.report(afterStop(streams), on.longestSilence(lost.Stop))
				lost.Start()
				cluster.AwaitBalanced()

				write()
				t.report(afterCrash(streams), on.longestSilence(lost.Crash, promptRetries()...))
			})
		})
	}
}

// promptRetries keeps the client's own waits from hiding how soon the cluster has recovered.
func promptRetries() []kgo.Opt {
	const wait = 100 * time.Millisecond
	return []kgo.Opt{kgo.MetadataMinAge(wait), kgo.RetryBackoffFn(func(int) time.Duration { return wait })}
}

// longestSilence writes to every partition throughout a fault, and returns the most seconds that
// any went without an acknowledgement. It fails if the acknowledged offsets show a lost or repeated record.
func (on target) longestSilence(fault func(), options ...kgo.Opt) float64 {
	client := on.client(append(options, kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.MaxBufferedRecords(1<<20))...)
	defer client.Close()
	var mutex sync.Mutex
	var longest time.Duration
	var failure error
	last, offsets := make([]time.Time, on.partitions), make([]int64, on.partitions)
	awaitAllSince := func(since time.Time) {
		harness.Eventually(on, func() error {
			mutex.Lock()
			defer mutex.Unlock()
			if checktest.NoError(on, failure); slices.ContainsFunc(last, since.After) {
				return errors.New("a partition has not been written")
			}
			return nil
		})
	}
	ctx, stop := context.WithCancel(on.Context())
	defer stop()
	go func() {
		for ; ctx.Err() == nil; time.Sleep(probeStep) {
			for partition := range int32(on.partitions) {
				client.Produce(ctx, &kgo.Record{Partition: partition, Value: noise().value(0)[:slowBytes]}, func(r *kgo.Record, err error) {
					mutex.Lock()
					defer mutex.Unlock()
					if !last[partition].IsZero() {
						longest = max(longest, time.Since(last[partition]))
						if err == nil && r.Offset != offsets[partition]+1 {
							err = fmt.Errorf("partition %d acknowledged offset %d after %d", partition, r.Offset, offsets[partition])
						}
					}
					offsets[partition] = r.Offset
					last[partition], failure = time.Now(), errors.Join(failure, err)
				})
			}
		}
	}()
	awaitAllSince(time.Now())
	time.Sleep(rand.N(time.Second)) // anywhere between two heartbeats
	fault()
	awaitAllSince(time.Now().Add(time.Second))
	mutex.Lock()
	defer mutex.Unlock()
	return longest.Seconds()
}

// statementsDuring counts all that the nodes send, BEGIN and COMMIT too.
func statementsDuring(c *harness.Cluster, work func()) (confirmations, others float64) {
	before := len(c.Postgres.Stderr())
	work()
	log := c.Postgres.Stderr()[before:]
	confirmed := strings.Count(log, "SET confirmed =")
	return float64(confirmed), float64(strings.Count(log, "LOG:  execute ") + strings.Count(log, "LOG:  statement: ") - confirmed)
}

// statements runs for long enough to take in a round of upkeep. It keeps the log in the bucket alone, where
// a confirmation is a statement of its own.
func (c *comparison) statements(b *testing.B) {
	records := scaled(4 * gibibyte)
	for _, partitions := range []int{12, 1000} {
		b.Run(strconv.Itoa(partitions), func(b *testing.B) {
			c.once(b, []side{pico}, func(t turn) {
				cluster := harness.NewCluster(t.B, logStatements...)
				cluster.Start(clusterNodes, "--wal", cluster.Store.URL)
				on, writes := clusterTarget(t.B, cluster, partitions), 0.0
				var written tally
				confirmations, others := statementsDuring(cluster, func() {
					t.report(clusterRate(partitions), rate(records, func() { written = on.produce(noise(), records) }))
				})
				checktest.NoError(t.B, cluster.Postgres.Connect("pico").QueryRow(t.Context(), `SELECT sum(confirmed) FROM log_confirmations`).Scan(&writes))
				t.report(confirmationShare, confirmations/writes)
				t.report(otherStatements(partitions), others*gibibyte/float64(records*recordBytes))
				on.readBack(written)
			})
		})
	}
}

// idleCluster counts once upkeep is at rest, and lets that run often.
func (c *comparison) idleCluster(b *testing.B) {
	c.once(b, []side{pico, thousand}, func(t turn) {
		cluster := startCluster(t.B, true, "--upkeep-interval=2s", "--delete-grace=1s")
		fillStreams(clusterTarget(t.B, cluster, 1), map[side]int{pico: scaled(100_000 * recordBytes), thousand: 1000}[t.side])()
		length := time.Duration(max(*scale, 0.1) * float64(20*time.Second))
		time.Sleep(length)
		for _, n := range cluster.Nodes {
			awaitRest(n)
		}
		_, others := statementsDuring(cluster, func() { time.Sleep(length) })
		t.report(idleStatements, others/length.Seconds())
	})
}
