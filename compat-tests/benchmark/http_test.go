//go:build linux

package benchmark

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

// discardVariable makes the test binary a server, at that address, that only discards bodies.
const discardVariable = "PICO_BENCHMARK_DISCARD"

func serveDiscarding(address string) error {
	server := &http.Server{Addr: address, Protocols: new(http.Protocols), ReadHeaderTimeout: harness.Timeout}
	server.Protocols.SetUnencryptedHTTP2(true)
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, _ = io.Copy(io.Discard, r.Body); r.Method == http.MethodHead {
			w.Header().Set("Pico-Partitions", "1") // by which pico bench knows the protocol
		}
	})
	return server.ListenAndServe()
}

// picoBench is the MiB/s that pico bench writes.
func (t turn) picoBench(flags ...string) float64 {
	args := append([]string{"bench", "--no-read", "--json", "-d", fmt.Sprint(*scale * 8)}, flags...)
	var report struct {
		Write struct {
			Rate float64 `json:"mib_per_second"`
		}
	}
	checktest.NoError(t.B, json.Unmarshal([]byte(harness.Run(t.B, harness.Pico(t.B, args...))), &report))
	return report.Write.Rate
}

func (c *comparison) httpAppends(b *testing.B) {
	c.interleave(b, []side{pico, discarding}, func(t turn) {
		address := harness.FreeAddress(t.B)
		if t.side == pico {
			address = t.target(1).node.HTTP
		} else {
			cmd := exec.Command(os.Args[0])
			cmd.Env = []string{discardVariable + "=" + address}
			awaitListener(harness.Start(t.B, cmd), address)
		}
		t.report(httpAppendRate, t.picoBench("--endpoint", address, "--http2", "-w", "512", "--connections", "4", "--streams", "4")*mebibyte/recordBytes)
	})
}

// httpBatches has the load of the produce workload: batches of 1 MB for 12 streams.
func (c *comparison) httpBatches(b *testing.B) {
	c.interleave(b, []side{pico, overKafka}, func(t turn) {
		node := t.target(1).node
		load := []string{"--streams", "12", "-w", "24", "-n", "960", "--endpoint", node.HTTP}
		if t.side == overKafka {
			load = append(load, "--kafka", node.Kafka, "--connections", "4")
		}
		t.report(httpBatchRate, t.picoBench(load...))
	})
}

// httpReaders has each reader of one stream on a connection of its own.
func (c *comparison) httpReaders(b *testing.B) {
	const records = 50
	readers := scaled(10_000 * recordBytes)
	c.interleave(b, []side{pico}, func(t turn) {
		node := startNode(t.B, harness.Directory(t.TempDir()), "--sse-max-duration-sec=600")
		on := target{TB: t.B, address: node.Kafka, topic: "news", partitions: 1, node: node}
		on.create(nil)
		before := node.Usage()
		all := on.follow(readers, records, func() {})
		for range records {
			on.produce(events(), 1)
			time.Sleep(time.Duration(*scale * float64(100*time.Millisecond)))
		}
		checktest.NoError(t.B, all.Wait())
		t.report(readerMemory, float64(node.Usage().PeakResidentBytes-before.ResidentBytes)/1024/float64(readers))
	})
}

// followEvents fails unless it gets so many records, in order.
func followEvents(on target, records int, connected, delivered func()) error {
	next := 0
	defer func() {
		for connected(); next < records; next++ {
			delivered() // so that nobody waits for a reader that has failed
		}
	}()
	conn, err := net.Dial("tcp", on.node.HTTP)
	if err != nil {
		return err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(3 * harness.Timeout))
	fmt.Fprintf(conn, "GET /%s?live=sse HTTP/1.1\r\nHost: pico\r\n\r\n", on.topic)
	response, err := http.ReadResponse(bufio.NewReader(conn), nil) //nolint:bodyclose // that would read to the end
	if err != nil {
		return err
	}
	connected()
	lines := bufio.NewScanner(response.Body)
	for lines.Buffer(nil, mebibyte); next < records && lines.Scan(); {
		for _, record := range strings.Split(lines.Text(), `{"seq":`)[1:] {
			if !strings.HasPrefix(record, strconv.Itoa(next)+",") {
				return fmt.Errorf("%.20s came in place of record %d", record, next)
			}
			next++
			delivered()
		}
	}
	if next < records {
		return fmt.Errorf("a reader got %d of %d records: %w", next, records, lines.Err())
	}
	return nil
}
