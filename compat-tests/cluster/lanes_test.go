package cluster

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

func metricsOf(t *testing.T, node *harness.Node) logMetrics {
	t.Helper()
	m, err := scrapeLog(node, harness.Timeout)
	checktest.NoError(t, err)
	return m
}

func TestSmallWritesRideOutAnAbsenceOfTheBucket(t *testing.T) {
	t.Parallel()
	c := harness.StartCluster(t, 2)
	owner, other := c.Nodes[0], c.Nodes[1]
	pair{T: t, Cluster: c}.createOn("small", 1)
	client := newFranz(t, c.Seeds(), kgo.DefaultProduceTopic("small"))

	c.MinIO.Kill()
	var want strings.Builder
	const overdue = 8 * time.Second // the copy has failed for long enough to make the node doubt the bucket
	for number, ctx := 0, harness.Context(t); metricsOf(t, owner).bucketLag < overdue; number++ {
		call(t, http.StatusOK, other.HTTP, "POST /small", fmt.Sprint("HTTP ", number))
		checktest.NoError(t, client.ProduceSync(ctx, kgo.StringRecord(fmt.Sprint("Kafka ", number))).FirstErr())
		fmt.Fprintf(&want, "HTTP %d\nKafka %d\n", number, number)
		time.Sleep(100 * time.Millisecond)
	}
	c.MinIO.Start()
	until(t, "the bucket has caught up", func() bool { return metricsOf(t, owner).bucketLag == 0 })

	// The nodes die first, so the bucket gets nothing more.
	owner.Crash()
	other.Crash()
	c.Postgres.Destroy()
	restoreInto(t, c)
	checktest.Equal(t, "the records", call(t, http.StatusOK, owner.HTTP, "GET /small?format=lines", "").body, want.String())
}

func TestTrafficShiftsToTheBucketWhilePostgresIsSlow(t *testing.T) {
	t.Parallel()
	const budget, near, far = 1 << 20, time.Millisecond, 400 * time.Millisecond
	c := harness.NewCluster(t)
	link := harness.StartDistantLink(t, c.Postgres.Address, near)
	node := c.NewNode(1, fmt.Sprint("--wal-budget=", budget), "--node-timeout-sec=60")
	node.MetaURL = strings.Replace(node.MetaURL, c.Postgres.Address, link.Address, 1)
	node.Start()
	call(t, http.StatusCreated, node.HTTP, "PUT /steady", "")
	stop := produceSteadily(t, node, "steady", budget/4)

	awaitTraffic := func(what string, holds func(used laneBytes, allowed int64) bool) {
		t.Helper()
		until(t, what, func() bool {
			before := metricsOf(t, node)
			time.Sleep(2 * time.Second)
			after := metricsOf(t, node)
			t.Logf("%v, and a budget of %d", after.minus(before.laneBytes), after.budget)
			return holds(after.minus(before.laneBytes), after.budget)
		})
	}
	allInline := func(used laneBytes, allowed int64) bool {
		return used.inline > 0 && used.staged == 0 && allowed > budget/2
	}
	awaitTraffic("all goes inline", allInline)
	link.SetRoundTrip(far)
	awaitTraffic("most is staged", func(used laneBytes, allowed int64) bool { return used.staged > used.inline && allowed < budget/4 })
	link.SetRoundTrip(near)
	awaitTraffic("all goes inline again", allInline)

	sent := stop()
	node.Crash()
	node.Start()
	stored := strings.Fields(call(t, http.StatusOK, node.HTTP, "GET /steady?format=lines", "").body)
	checktest.Equal(t, "the records", stored, sent)
}

// produceSteadily sends without waiting for answers. The function that it returns stops it, and returns what was sent.
func produceSteadily(t *testing.T, node *harness.Node, topic string, bytesPerSecond int) (stop func() []string) {
	const recordsPerSecond = 50
	client := newFranz(t, []string{node.Kafka}, kgo.DefaultProduceTopic(topic), kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.ProduceRequestTimeout(harness.Timeout))
	running, cancel := context.WithCancel(t.Context())
	var sent []string
	var producer sync.WaitGroup
	producer.Go(func() {
		for ticks := time.Tick(time.Second / recordsPerSecond); running.Err() == nil; <-ticks {
			value := fmt.Sprint(len(sent))
			sent = append(sent, value)
			client.Produce(t.Context(), kgo.StringRecord(padded(value, bytesPerSecond/recordsPerSecond)), nil)
		}
	})
	return func() []string {
		cancel()
		producer.Wait()
		checktest.NoError(t, client.Flush(harness.Context(t)))
		return sent
	}
}
