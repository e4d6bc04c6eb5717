//go:build linux

package benchmark

import (
	"flag"
	"fmt"
	"os"
	"runtime"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

var (
	rounds = flag.Int("rounds", 3, "how many times each broker runs each workload")
	scale  = flag.Float64("scale", 1, "multiplies the size and the length of every workload")
	memory = flag.Int("memory", 0, "if not 0, the MiB of --memory for a single node, whose peak must stay within it")
)

const (
	mebibyte    = 1 << 20
	gibibyte    = 1 << 30
	recordBytes = 1 << 10
)

func TestMain(m *testing.M) {
	if address := os.Getenv(discardVariable); address != "" {
		panic(serveDiscarding(address))
	}
	if order := os.Getenv(trickleVariable); order != "" {
		os.Exit(runTrickle(order))
	}
	_ = flag.Set("test.benchtime", "1x") // a run has a size of its own
	// The clients share the cores with the broker, so they should take few. With a
	// ballast their heap is collected rarely, and is not given back between turns.
	ballast := make([]byte, 256*mebibyte)
	harness.Main(m)
	runtime.KeepAlive(ballast)
}

// BenchmarkCompare measures speed, mostly beside Kafka.
func BenchmarkCompare(b *testing.B) {
	c := &comparison{top: b, results: results{}}
	c.run([]workload{
		{"start", c.start},
		{"produce", c.produce},
		{"producers", c.manyProducers},
		{"partitions", c.manyPartitions},
		{"codecs", c.codecs},
		{"tail", c.tail},
		{"latency", c.latency},
		{"java-untuned", c.javaUntuned},
		{"java-tools", c.javaTools},
		{"growth", c.growth},
		{"groups", c.groups},
		{"transactions", c.transactions},
		{"migration", c.migration},
		{"http-appends", c.httpAppends},
		{"http-batches", c.httpBatches},
		{"http-readers", c.httpReaders},
		{"minio", c.minio},
		{"s3-quiet", c.s3Quiet},
		{"s3-paced", c.s3Paced},
		{"s3-cold", c.s3Cold},
	})
}

// BenchmarkReplay measures each path of the broker beside Kafka's, with a client that costs almost nothing.
func BenchmarkReplay(b *testing.B) {
	c := &comparison{top: b, results: results{}}
	c.run([]workload{
		{"lone", c.smallProduces(lonePath, 1, 1)},
		{"small", c.smallProduces(smallPath, 64, 1)},
		{"pipelined", c.smallProduces(pipelinedPath, 64, javaInFlight)},
		{"batches", c.bulkProduce(batchesPath, javaBatchRecords, false)},
		{"bulk", c.bulkProduce(bulkPath, 960, false)},
		{"tls-produce", c.bulkProduce(tlsProducePath, 960, true)},
		{"commits", c.offsetCommits(commitPath, 64, 1)},
		{"wide-commits", c.offsetCommits(wideCommitPath, 4, 100)},
		{"warm", c.wholeReads(warmPath, reading{readers: 4, partitions: 12, bytes: 500 * mebibyte, batchRecords: javaBatchRecords})},
		{"large", c.wholeReads(largePath, reading{readers: 4, partitions: 12, bytes: 5000 * mebibyte, batchRecords: 960})},
		{"tiny", c.wholeReads(tinyPath, reading{readers: 4, partitions: 12, bytes: 500 * mebibyte, batchRecords: 1})},
		{"wide", c.wholeReads(widePath, reading{readers: 4, partitions: 1000, bytes: 500 * mebibyte, batchRecords: javaBatchRecords})},
		{"cold", c.wholeReads(coldPath, reading{readers: 1, partitions: 12, bytes: 2 * gibibyte, batchRecords: javaBatchRecords, cold: true})},
		{"tls-read", c.wholeReads(tlsReadPath, reading{readers: 4, partitions: 12, bytes: 500 * mebibyte, batchRecords: javaBatchRecords, encrypted: true})},
		{"committed", c.committedReads},
		{"random", c.randomReads(randomPath, 500*mebibyte)},
		{"tail", c.tailReads(tailPath, 100)},
		{"crowded", c.tailReads(crowdedTailPath, 1000)},
		{"lookups", c.lookups},
	})
}

// BenchmarkInterfaces measures the paths that Kafka has no match for.
func BenchmarkInterfaces(b *testing.B) {
	c := &comparison{top: b, results: results{}}
	c.run([]workload{
		{"http-reads", c.httpReads},
		{"fan-out", c.eventFanOut},
		{"commands", c.commands},
		{"cluster-reads", c.clusterReads},
	})
}

// BenchmarkCliffs checks that costs grow no faster than the work.
func BenchmarkCliffs(b *testing.B) {
	c := &comparison{top: b, results: results{}}
	c.run([]workload{
		{"idle-readers", c.idleReaders},
		{"idle-connections", c.idleConnections},
		{"brief-producers", c.briefProducers},
		{"scattered", c.scatteredReads},
		{"keys", c.manyKeys},
		{"slow", c.slowCost},
	})
}

// BenchmarkEndure measures very many streams, and long runs.
func BenchmarkEndure(b *testing.B) {
	c := &comparison{top: b, results: results{}}
	c.run([]workload{
		{"million", c.million},
		{"kafka-most", c.kafkaMost},
		{"slow-streams", c.slowStreams},
		{"metadata", c.metadata},
		{"soak", c.soak},
		{"full-budget", c.fullBudget},
	})
}

// BenchmarkCluster measures three nodes on Postgres and MinIO.
func BenchmarkCluster(b *testing.B) {
	c := &comparison{top: b, results: results{}}
	c.run([]workload{
		{"failover", c.failover},
		{"statements", c.statements},
		{"idle", c.idleCluster},
	})
}

// BenchmarkLanes measures the log's two lanes, on Postgres and the modelled S3.
func BenchmarkLanes(b *testing.B) {
	c := &comparison{top: b, results: results{}}
	c.run([]workload{
		{"trickle", c.trickle},
		{"distant", c.distantPostgres},
		{"beside", c.besideFirehose},
		{"untuned", c.untuned},
		{"cost", c.cost},
		{"idle", c.idleRequests},
		{"firehose", c.firehose},
		{"crowd", c.crowd},
		{"transactions", c.laneTransactions},
		{"killed", c.killedNode},
		{"paused", c.pausedNode},
	})
}

// BenchmarkJournal measures what the journal costs, and the rebuilding of a database from it.
func BenchmarkJournal(b *testing.B) {
	c := &comparison{top: b, results: results{}}
	c.run([]workload{
		{"never-idle", c.neverIdle},
		{"creation", c.journaledCreation},
		{"rebuild", c.rebuild},
	})
}

type workload struct {
	name string
	run  func(*testing.B)
}

// run ends by printing the table, unless a workload has failed its checks.
func (c *comparison) run(workloads []workload) {
	var disk unix.Statfs_t
	if checktest.NoError(c.top, unix.Statfs(os.TempDir(), &disk)); disk.Type == unix.TMPFS_MAGIC && *scale >= 0.1 {
		c.top.Fatal("the temporary folder is in memory, where a sync costs nothing; set TMPDIR to one on a disk")
	}
	noise()
	for _, w := range workloads {
		c.top.Run(w.name, w.run)
	}
	if !c.top.Failed() {
		c.results.print(os.Stdout)
	}
}

// A comparison is one whole run.
type comparison struct {
	top     *testing.B
	kafka   *harness.Kafka // once a workload has needed it
	topics  int
	results results
}

// A turn is one side's part in one round.
type turn struct {
	*testing.B
	*comparison
	side side
	// results is where the turn reports. A warm-up has its own.
	results results
}

// interleave gives each side a turn in every round, and lets another go first
// each time. Before a turn the disk is brought to rest.
func (c *comparison) interleave(b *testing.B, sides []side, run func(turn)) {
	c.takeTurns(b, *rounds, sides, run)
}

// once is for a workload that is too long to repeat.
func (c *comparison) once(b *testing.B, sides []side, run func(turn)) { c.takeTurns(b, 1, sides, run) }

func (c *comparison) takeTurns(b *testing.B, rounds int, sides []side, run func(turn)) {
	for round := range rounds {
		for i := range sides {
			side := sides[(round+i)%len(sides)]
			b.Run(fmt.Sprintf("%s-%d", side, round+1), func(b *testing.B) {
				flushDisk()
				run(turn{b, c, side, c.results})
			})
		}
	}
}

func (t turn) report(m measure, value float64) {
	t.results.add(m, t.side, value)
	t.ReportMetric(0, "ns/op")
	t.ReportMetric(value, m.name+"-"+m.unit)
}

func scaledTime(d time.Duration) time.Duration { return time.Duration(*scale * float64(d)) }

// scaled is a number of records, in all of so many bytes.
func scaled(bytes int) int { return max(1, int(*scale*float64(bytes)/recordBytes)) }
