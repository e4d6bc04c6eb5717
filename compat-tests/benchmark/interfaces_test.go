//go:build linux

package benchmark

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

var readFormats = []string{"json", "lines", "raw", "binary"}

// httpReads has four readers, each of its own partition of JSON records. The rates are of the records' bytes.
func (c *comparison) httpReads(b *testing.B) {
	c.interleave(b, []side{pico}, func(t turn) {
		on := t.target(4)
		each := on.fill(events(), scaled(gibibyte), javaBatchRecords)
		for _, format := range readFormats {
			t.meter(httpReadPath(format), on, func() int {
				return inParallel(on, on.partitions, func(partition int) (int, error) {
					return each * recordBytes, readPages(fmt.Sprintf("http://%s/%s?partition=%d&format=%s", on.node.HTTP, on.topic, partition, format), each)
				})
			})
		}
	})
}

// readPages discards a partition page by page, and fails unless it has had at least the records' bytes.
func readPages(url string, records int) error {
	buffer := make([]byte, 256<<10)
	var total int64
	for next := 0; next < records; {
		response, err := http.Get(fmt.Sprintf("%s&bytes=4194304&seq=%d", url, next))
		if err != nil {
			return err
		}
		size, err := io.CopyBuffer(struct{ io.Writer }{io.Discard}, response.Body, buffer)
		if response.Body.Close(); err != nil {
			return err
		}
		if next, err = strconv.Atoi(response.Header.Get("Pico-Next-Seq")); err != nil {
			return fmt.Errorf("a read got %s: %w", response.Status, err)
		}
		total += size
	}
	if total < int64(records)*recordBytes {
		return fmt.Errorf("%d bytes are too few for %d records", total, records)
	}
	return nil
}

// eventFanOut sends each of 200 records to 1,000 readers of server-sent events, one record at a time.
func (c *comparison) eventFanOut(b *testing.B) {
	const records = 200
	readers := scaled(1000 * recordBytes)
	c.interleave(b, []side{pico}, func(t turn) {
		on := t.target(1, "--sse-max-duration-sec=600")
		var delivered sync.WaitGroup
		all := on.follow(readers, records, delivered.Done)
		writer, frame := on.replayer(), encode(on.produceRequest(plainBatch(events(), 1), 0))
		t.meter(fanOutPath, on, func() int {
			for range records {
				delivered.Add(readers)
				_, err := writer.repeat(frame, 1, times(1), checkProduced)
				checktest.NoError(on, err)
				delivered.Wait()
			}
			checktest.NoError(on, all.Wait())
			return readers * records
		})
	})
}

// commands times pico append and pico read, on lines of JSON.
func (c *comparison) commands(b *testing.B) {
	lines := bytes.Repeat(events().lines(), max(scaled(500*mebibyte)/1000, 1))
	input := filepath.Join(b.TempDir(), "lines")
	checktest.NoError(b, os.WriteFile(input, lines, 0o644))
	c.interleave(b, []side{pico}, func(t turn) {
		on := t.target(1)
		t.meter(appendCommandPath, on, func() int {
			harness.Run(on, harness.Pico(on, "append", "--endpoint", on.node.HTTP, on.topic, input))
			return len(lines)
		})
		t.meter(readCommandPath, on, func() int {
			read, rest := harness.Pico(on, "read", "--endpoint", on.node.HTTP, on.topic, "--bodies"), remainder(lines)
			read.Stdout = &rest
			if checktest.NoError(on, read.Run()); len(rest) > 0 {
				on.Fatalf("%d bytes were not read back", len(rest))
			}
			return len(lines)
		})
	})
}

// A remainder is a writer that takes only its own bytes, in order.
type remainder []byte

func (r *remainder) Write(data []byte) (int, error) {
	rest, found := bytes.CutPrefix(*r, data)
	if !found {
		return 0, fmt.Errorf("the output differs from the input, %d bytes before its end", len(*r))
	}
	*r = rest
	return len(data), nil
}

// clusterReads has four readers of what three nodes have just stored in MinIO. Each reader has a connection to each node.
func (c *comparison) clusterReads(b *testing.B) {
	c.interleave(b, []side{pico}, func(t turn) {
		cluster := startCluster(t.B, false)
		on, records := clusterTarget(t.B, cluster, 12), scaled(gibibyte)
		on.produce(noise(), records, kgo.RecordPartitioner(kgo.RoundRobinPartitioner()))
		led := map[int32][]int32{}
		for _, p := range describe(on).Partitions {
			led[p.Leader] = append(led[p.Leader], p.Partition)
		}
		var readers []func() int
		for leader, partitions := range led {
			at := on
			at.address = cluster.Nodes[leader-1].Kafka
			readers = append(readers, at.eachReplayer(4, func(_ int, r *replayer) (int, error) {
				return r.drain(at.fetchRequest(partitions...), func(int32) int64 { return int64(records / on.partitions) })
			}))
		}
		var read int
		taken := seconds(func() { read = inParallel(on, len(readers), func(i int) (int, error) { return readers[i](), nil }) })
		t.report(clusterReadRate, float64(read)/mebibyte/taken)
	})
}

// follow connects readers of server-sent events, each of which calls delivered for each record.
func (on target) follow(readers, records int, delivered func()) *errgroup.Group {
	var all errgroup.Group
	for range readers {
		var connected sync.WaitGroup
		connected.Add(1)
		all.Go(func() error { return followEvents(on, records, sync.OnceFunc(connected.Done), delivered) })
		connected.Wait()
	}
	return &all
}
