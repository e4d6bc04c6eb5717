package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/pico/pico/cmd/pico/internal/bench"
)

const (
	maxBenchBytes   = 4 << 30
	maxBenchWorkers = 100_000
)

type benchCommand struct {
	RecordBytes size    `short:"b" default:"1024" help:"The size of a record."`
	InFlight    int     `short:"w" default:"64" help:"The total number of appends in flight."`
	Records     int     `short:"n" default:"1" help:"Records in an append."`
	Target      float64 `short:"t" placeholder:"MIB/S" help:"Write at this rate. Default: as fast as possible."`
	Duration    float64 `short:"d" default:"10" help:"Seconds of writing."`
	Connections int     `default:"1" help:"How many HTTP/2 or Kafka connections to use. Over HTTP/1.1 each append in flight has its own."`
	Streams     int     `default:"1" help:"How many topics to write to."`
	NoRead      bool    `help:"Do not read the records as they are written."`
	Kafka       address `placeholder:"HOST:PORT" help:"Benchmark this Kafka address instead of the HTTP API. It works with any Kafka broker."`
	Output      string  `default:"text" placeholder:"text|json" help:"The format of the report."`
	jsonFlag
}

func (*benchCommand) Help() string {
	return `It creates its own topics and deletes them afterwards. A write's latency ends at the acknowledgement, and a read's
when the record has been read back. With -t, latency starts when the record was due to be sent, so a stall counts in full.

  pico --http2 bench -b 1024 -w 512 --connections 4 --streams 4 -d 60
  pico bench --kafka localhost:9092 -n 100 -t 20`
}

func (c *benchCommand) Validate() error {
	const year = 365 * 24 * 60 * 60
	c.Output = strings.ToLower(c.Output)
	switch counts := []int{c.InFlight, c.Records, c.Connections, c.Streams}; {
	case slices.Min(counts) < 1 || slices.Max(counts) > maxBenchWorkers:
		return usage("-w, -n, --connections and --streams must be from 1 to %d", maxBenchWorkers)
	case c.RecordBytes < bench.StampBytes || float64(c.RecordBytes)*float64(c.Records)*float64(c.InFlight) > maxBenchBytes:
		return usage("-b must be at least %d, and -b times -n times -w at most %d GiB", bench.StampBytes, maxBenchBytes>>30)
	case !(c.Duration > 0 && c.Duration <= year && c.Target >= 0):
		return usage("-d must be a positive number of seconds, and -t cannot be negative")
	case c.Output != "text" && c.Output != "json":
		return usage("--output must be text or json")
	}
	return nil
}

func (c *benchCommand) Run(ctx context.Context, process Process, g *globals) error {
	driver, err := c.driver(g)
	if err != nil {
		return err
	}
	defer driver.Disconnect()
	load := bench.Load{
		RecordBytes: int(c.RecordBytes), RecordsPerAppend: c.Records, InFlight: c.InFlight, Topics: c.Streams,
		MiBPerSecond: c.Target, Duration: time.Duration(c.Duration * float64(time.Second)), Read: !c.NoRead,
	}
	stop := showClock(process, load.Duration)
	report, err := bench.Run(ctx, driver, load)
	stop()
	switch {
	case err != nil:
		return err
	case c.JSON || c.Output == "json":
		return printJSON(process, report)
	}
	rows := [][]string{{"", "records", "records/s", "MiB/s", "p50 ms", "p90 ms", "p99 ms", "p99.9 ms", "max ms"}, figuresRow("write", report.Write)}
	if report.Read != nil {
		rows = append(rows, figuresRow("read", *report.Read))
	}
	return printTable(process, rows)
}

func (c *benchCommand) driver(g *globals) (bench.Driver, error) {
	if c.Kafka != "" {
		return bench.Kafka(string(c.Kafka), c.Connections)
	}
	config, err := g.clientConfig()
	return bench.HTTP(config, c.Connections), err
}

func figuresRow(name string, f bench.Figures) []string {
	return strings.Fields(fmt.Sprintf("%s %d %.0f %.1f %.2f %.2f %.2f %.2f %.2f",
		name, f.Records, f.RecordsPerSecond, f.MiBPerSecond, f.P50Ms, f.P90Ms, f.P99Ms, f.P999Ms, f.MaxMs))
}

// showClock shows a progress bar for work that takes a known time.
func showClock(process Process, length time.Duration) (stop func()) {
	began := time.Now()
	return startProgress(process, int64(length), func() int64 { return int64(time.Since(began)) }, func(done int64) string {
		return fmt.Sprintf("%v of %v", time.Duration(done).Truncate(time.Second), length)
	})
}
