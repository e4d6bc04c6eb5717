//go:build linux

package benchmark

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"net"
	"net/http"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

// A caller makes requests of HTTP/1.1 on one connection, with little work of its own.
type caller struct {
	net.Conn
	in *bufio.Reader
}

func dial(t testing.TB, address string) caller {
	conn, err := net.Dial("tcp", address)
	checktest.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	return caller{conn, bufio.NewReader(conn)}
}

func (c caller) call(request, body string) (string, error) {
	fmt.Fprintf(c, "%s HTTP/1.1\r\nHost: pico\r\nContent-Length: %d\r\n\r\n%s", request, len(body), body)
	response, err := http.ReadResponse(c.in, nil)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if response.StatusCode >= http.StatusMultipleChoices {
		err = fmt.Errorf("%s: %s", request, answer)
	}
	return string(answer), err
}

func streamName(number int64) string { return fmt.Sprintf("/users/%07d", number) }

func (c *comparison) million(b *testing.B) {
	c.once(b, []side{thousand, pico}, func(t turn) {
		count, folder := int64(1000), t.TempDir()
		if t.side == pico {
			count = int64(scaled(1_000_000 * recordBytes))
		}
		node := harness.StartNode(t.B, harness.Directory(folder))
		t.report(creationRate, float64(count)/seconds(func() { createStreams(t.B, node, count) }))
		t.report(creationMemory, float64(node.Usage().PeakResidentBytes)/mebibyte)
		finishUpkeep(node)
		for range 15 {
			t.visitCold(node, count)
		}
		if t.side == pico {
			t.idle(node, folder)
		}
	})
}

func createStreams(t testing.TB, node *harness.Node, count int64) {
	var next atomic.Int64
	var workers errgroup.Group
	for range 512 {
		c := dial(t, node.HTTP)
		workers.Go(func() (err error) {
			for number := next.Add(1) - 1; number < count && err == nil; number = next.Add(1) - 1 {
				if _, err = c.call("PUT "+streamName(number), ""); err == nil {
					_, err = c.call("POST "+streamName(number), fmt.Sprintf("%100d", number))
				}
			}
			return err
		})
	}
	checktest.NoError(t, workers.Wait())
}

// finishUpkeep hurries a node's upkeep until it has nothing left to do.
func finishUpkeep(node *harness.Node) {
	usual := node.Flags
	node.Flags = append(node.Flags, "--upkeep-interval=200ms", "--delete-grace=100ms")
	node.Restart()
	awaitRest(node)
	node.Flags = usual
	node.Restart()
}

// awaitRest returns once a node has used almost no CPU for longer than its upkeep waits.
func awaitRest(node *harness.Node) {
	for before := -time.Hour; node.Usage().CPU-before > 100*time.Millisecond; time.Sleep(time.Duration(max(*scale, 0.1) * float64(5*time.Second))) {
		before = node.Usage().CPU
	}
}

// visitCold restarts the node, and times its first read and its first listing.
func (t turn) visitCold(node *harness.Node, count int64) {
	node.Stop()
	t.report(restartTime, 1000*seconds(node.Start))
	t.report(restartMemory, float64(node.Usage().ResidentBytes)/mebibyte)
	c, number := dial(t.B, node.HTTP), rand.Int64N(max(count-100, 1))
	var body string
	var err error
	t.report(firstRead, 1000*seconds(func() { body, err = c.call("GET "+streamName(number)+"?format=raw", "") }))
	if checktest.NoError(t.B, err); body != fmt.Sprintf("%100d", number) {
		t.Fatalf("stream %d holds %q", number, body)
	}
	t.report(firstListing, 1000*seconds(func() { _, err = c.call("GET /?limit=100&start_after="+streamName(number), "") }))
	checktest.NoError(t.B, err)
}

// idle watches a whole interval of upkeep, once the last start's log has been collected, and the journal has that.
func (t turn) idle(node *harness.Node, folder string) {
	time.Sleep(time.Duration(*scale * float64(80*time.Second)))
	watcher, err := unix.InotifyInit1(unix.IN_NONBLOCK)
	checktest.NoError(t.B, err)
	defer unix.Close(watcher)
	checktest.NoError(t.B, filepath.WalkDir(folder, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			_, err = unix.InotifyAddWatch(watcher, path, unix.IN_ALL_EVENTS)
		}
		return err
	}))
	events := make([]byte, mebibyte)
	_, _ = unix.Read(watcher, events) // those of the walk itself
	before, length := node.Usage().CPU, time.Duration(*scale*float64(65*time.Second))
	time.Sleep(length)
	t.report(idleCPU, 100*(node.Usage().CPU-before).Seconds()/length.Seconds())
	size, _ := unix.Read(watcher, events)
	t.report(idleEvents, float64(max(size, 0)/unix.SizeofInotifyEvent))
}

// kafkaMost adds partitions, with a record each, until Kafka dies or takes a minute over a thousand.
func (c *comparison) kafkaMost(b *testing.B) {
	c.once(b, []side{defaultKafka}, func(t turn) {
		kafka := harness.NewTimedKafka(t.B)
		kafka.Start()
		client := target{TB: t.B, address: kafka.Address}.client(kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.MetadataMinAge(100*time.Millisecond))
		defer client.Close()
		held, began, last := 0, time.Now(), harness.Usage{}
		var took time.Duration
		for held < scaled(100_000*recordBytes) && kafka.Running() {
			if err := addPartitions(client, fmt.Sprint("topic", held), 1000); err != nil {
				t.Logf("after %d partitions: %.200v", held, err)
				break
			}
			held, took, last = held+1000, time.Since(began), kafka.Usage()
		}
		t.Logf("Kafka held %d partitions, made at %.0f a second, in %d MiB", held, float64(held)/took.Seconds(), last.ResidentBytes/mebibyte)
		t.report(creationRate, float64(held)/took.Seconds())
	})
}

func addPartitions(client *kgo.Client, topic string, count int32) error {
	ctx, cancel := context.WithTimeout(context.Background(), harness.Timeout)
	defer cancel()
	if _, err := kadm.NewClient(client).CreateTopic(ctx, count, 1, nil, topic); err != nil {
		return err
	}
	records := make([]*kgo.Record, count)
	for i := range records {
		records[i] = &kgo.Record{Topic: topic, Partition: int32(i), Value: noise().value(i)[:100]}
	}
	done := make(chan error, 1)
	go func() { done <- client.ProduceSync(ctx, records...).FirstErr() }()
	select {
	case err := <-done:
		client.PurgeTopicsFromClient(topic)
		return err
	case <-ctx.Done(): // an idempotent producer does not give up a batch that it has sent
		return errors.New("no acknowledgement")
	}
}
