//go:build linux

package benchmark

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
)

// A side is who or what is measured.
type side string

const (
	pico         side = "Pico"
	defaultKafka side = "Kafka"
	syncingKafka side = "syncing"
	// bare is the disk or the store with no broker, and tenth is Pico with a tenth of the work.
	bare  side = "bare"
	tenth side = "tenth"
	// discarding is a Go server that drops each body, and overKafka is Pico by its other protocol.
	discarding side = "discard"
	overKafka  side = "Pico-by-Kafka"
	// These are Pico too: among 1,000 streams, with no upkeep, and in the middle third of a run.
	thousand side = "thousand"
	noUpkeep side = "no-upkeep"
	earlier  side = "earlier"
	// slower is the lesser of two rates that bound a third.
	slower side = "slower"
	// bucketLog is Pico with its log in the bucket alone.
	bucketLog side = "bucket-log"
	// oneTripMore is the latency with Postgres on loopback, plus a link's measured round trip.
	oneTripMore side = "direct-plus-trip"
	// offered is the rate at which producers are given records, and firstQuarter is the start of a run.
	offered      side = "offered"
	firstQuarter side = "first-quarter"
	noJournal    side = "no-journal"
	// unloaded is Pico without the load that might slow its other work.
	unloaded side = "unloaded"
)

type measure struct{ name, unit string }

var (
	produceRate         = measure{"produce", "MiB/s"}
	partitionsRate      = measure{"partitions", "MiB/s"}
	producersRate       = measure{"producers", "MiB/s"}
	warmRate            = measure{"warm", "MiB/s"}
	mergingMemory       = measure{"merging", "MiB"}
	mergedAmplification = measure{"merged", "x"}
	untunedRate         = measure{"untuned", "MiB/s"}
	toolProduce         = measure{"tool-produce", "MiB/s"}
	toolConsume         = measure{"tool-consume", "MiB/s"}
	tailRate            = measure{"tail", "MiB/s"}
	coldRate            = measure{"cold", "MiB/s"}
	produceCPU          = measure{"cpu", "s/GiB"}
	latencyMedian       = measure{"p50", "ms"}
	latencyTail         = measure{"p99", "ms"}
	loadedMemory        = measure{"loaded", "MiB"}
	idleMemory          = measure{"idle", "MiB"}
	startTime           = measure{"start", "ms"}
	amplification       = measure{"written", "x"}
	httpAppendRate      = measure{"http-appends", "appends/s"}
	httpBatchRate       = measure{"http-batches", "MiB/s"}
	readerMemory        = measure{"reader", "KiB"}
	minioProduce        = measure{"minio-produce", "MiB/s"}
	minioCold           = measure{"minio-cold", "MiB/s"}
	quietMedian         = measure{"quiet-p50", "ms"}
	pacedTail           = measure{"paced-p99", "ms"}
	pacedPuts           = measure{"paced", "PUT/s"}
	s3ColdRate          = measure{"s3-cold", "MiB/s"}
	moreData            = measure{"data", "s"}
	classicRebalance    = measure{"classic", "s"}
	consumerRebalance   = measure{"consumer", "s"}
	morePartitions      = measure{"partitions", "s"}
	sourceRate          = measure{"source", "MiB/s"}
	targetRate          = measure{"target", "MiB/s"}
	copyRate            = measure{"copy", "MiB/s"}
	copyMemory          = measure{"copy", "MiB"}

	creationRate   = measure{"creation", "streams/s"}
	creationMemory = measure{"creation", "MiB"}
	restartTime    = measure{"restart", "ms"}
	restartMemory  = measure{"restart", "MiB"}
	firstRead      = measure{"first-read", "ms"}
	firstListing   = measure{"first-listing", "ms"}
	idleCPU        = measure{"idle", "%"}
	idleEvents     = measure{"idle", "events"}
	commitTail     = measure{"commit-p99", "ms"}
	slowTail       = measure{"slow-p99", "ms"}
	slowMemory     = measure{"slow", "MiB"}
	slowGets       = measure{"slow", "GETs"}
	soakStore      = measure{"store", "MiB"}
	soakDatabase   = measure{"database", "MiB"}
	soakMemory     = measure{"memory", "MiB"}
	soakFiles      = measure{"open", "files"}
	soakTail       = measure{"soak-p99", "ms"}

	confirmationShare = measure{"confirmations", "per-write"}
	idleStatements    = measure{"idle", "statements/s"}

	trickleLatency = newLatency("trickle")
	distantLatency = newLatency("distant")
	linkRoundTrip  = measure{"round-trip", "ms"}
	besideLatency  = newLatency("beside")
	besideRate     = measure{"beside", "MiB/s"}
	idleBilled     = measure{"idle", "requests"}
	neverIdleCost  = measure{"never-idle", monthlyCost(0).unit}
	creationTime   = measure{"creation", "s"}
	firehoseRate   = measure{"firehose", "MiB/s"}
	firehosePuts   = measure{"firehose", "PUT/s"}
	firehoseCost   = measure{"firehose", "PUT/GiB"}
	firehoseInline = measure{"through-postgres", "%"}
	benchmarkCPU   = measure{"client-and-model", "cores"}
	crowdRate      = measure{"taken", "MiB/s"}
	crowdInline    = measure{"to-postgres", "MiB/s"}
	crowdLatency   = newLatency("crowd")
	afterKill      = measure{"killed", "s"}
	afterPause     = measure{"paused", "s"}
	budgetRate     = measure{"full-budget", "MiB/s"}
	budgetInline   = measure{"full-budget-to-postgres", "MiB/s"}
	logTables      = measure{"log-tables", "MiB"}
)

// A latency is the two percentiles that a workload reports.
type latency struct{ median, tail measure }

func newLatency(name string) latency {
	return latency{measure{name + "-p50", "ms"}, measure{name + "-p99", "ms"}}
}

func clientRate(name string) measure { return measure{name, "MiB/s"} }

func monthlyCost(kibPerSecond int) measure {
	return measure{fmt.Sprint(kibPerSecond, "KiB/s"), "$/month"}
}

func rebuildTime(database string) measure   { return measure{database, "s"} }
func rebuildMemory(database string) measure { return measure{database, "MiB"} }

func laneCommits(nodes int) measure { return measure{fmt.Sprint(nodes, "-node"), "commits/s"} }

func afterCrash(streams int) measure { return measure{fmt.Sprint("crash-", streams), "s"} }
func afterStop(streams int) measure  { return measure{fmt.Sprint("stop-", streams), "s"} }

func clusterRate(partitions int) measure { return measure{fmt.Sprint("cluster-", partitions), "MiB/s"} }
func otherStatements(partitions int) measure {
	return measure{strconv.Itoa(partitions), "statements/GiB"}
}

func metadataRows(partitions int) measure { return measure{strconv.Itoa(partitions), "rows/GiB"} }
func metadataSize(partitions int) measure { return measure{strconv.Itoa(partitions), "KiB/GiB"} }

func commitRate(producers int) measure { return measure{strconv.Itoa(producers), "commits/s"} }

func codecRate(codec string) measure { return measure{codec, "MiB/s"} }

// A row compares Pico's median with a side's, or if it names none with the goal itself.
type row struct {
	title   string
	measure measure
	against side
	goal    goal
}

type goal struct {
	sign  string
	limit float64
}

func atLeast(limit float64) goal { return goal{"≥", limit} }
func atMost(limit float64) goal  { return goal{"≤", limit} }

// judge gives two cells of the table, which are empty for a row with no goal.
func (g goal) judge(value float64) string {
	switch {
	case g.sign == "":
		return "|"
	case g.sign == "≥" && value >= g.limit, g.sign == "≤" && value <= g.limit:
		return fmt.Sprintf("%s %.4g | met", g.sign, g.limit)
	}
	return fmt.Sprintf("%s %.4g | **missed**", g.sign, g.limit)
}

var rows = []row{
	{"Produce 1 KiB records, 12 partitions", produceRate, defaultKafka, atLeast(1)},
	{"The same", produceRate, syncingKafka, atLeast(1.5)},
	{"The same, beside the disk's synced writes", produceRate, bare, atLeast(0.5)},
	{"The same from 4 producers", producersRate, defaultKafka, atLeast(1)},
	{"The same", producersRate, syncingKafka, atLeast(1.5)},
	{"One producer, 1,000 partitions, merging meanwhile", partitionsRate, defaultKafka, atLeast(1.5)},
	{"JSON, gzip", codecRate("gzip"), defaultKafka, atLeast(1)},
	{"JSON, snappy", codecRate("snappy"), defaultKafka, atLeast(1)},
	{"JSON, lz4", codecRate("lz4"), defaultKafka, atLeast(1)},
	{"JSON, zstd", codecRate("zstd"), defaultKafka, atLeast(1)},
	{"Java producer, nothing tuned", untunedRate, syncingKafka, atLeast(1)},
	{"Kafka's producer tool, large batches", toolProduce, defaultKafka, atLeast(1)},
	{"The same", toolProduce, syncingKafka, atLeast(1.5)},
	{"Kafka's consumer tool, cold", toolConsume, defaultKafka, atLeast(1)},
	{"Consume at the tail, 3 groups", tailRate, defaultKafka, atLeast(1)},
	{"Consume cold from the start", coldRate, defaultKafka, atLeast(1)},
	{"Migration: a consumer reads Kafka", sourceRate, "", goal{}},
	{"The same, a producer writes to Pico", targetRate, "", goal{}},
	{"The same, `pico migrate copy`", copyRate, slower, atLeast(0.7)},
	{"The same, its peak memory", copyMemory, "", atMost(256)},
	{"Consume 2 GiB just written", warmRate, defaultKafka, goal{}},
	{"Broker CPU per GiB produced", produceCPU, defaultKafka, atMost(0.8)},
	{"Latency at 1,000 records a second, p50", latencyMedian, syncingKafka, atMost(1)},
	{"The same, p99", latencyTail, syncingKafka, atMost(1)},
	{"Peak resident memory under load", loadedMemory, defaultKafka, atMost(0.333)},
	{"The same", loadedMemory, "", atMost(512)},
	{"The same, 1,000 partitions", mergingMemory, "", atMost(512)},
	{"Resident memory, idle", idleMemory, "", atMost(40)},
	{"Start to first acknowledgement", startTime, defaultKafka, atMost(0.05)},
	{"Bytes written to disk per byte produced", amplification, "", atMost(1.2)},
	{"The same, 1,000 partitions, once merged", mergedAmplification, "", goal{}},
	{"200 members settle over 1,000 partitions, classic protocol", classicRebalance, defaultKafka, atMost(1)},
	{"The same, consumer protocol", consumerRebalance, defaultKafka, atMost(1)},
	{"Transactions of three records, one producer", commitRate(1), syncingKafka, atLeast(1)},
	{"The same, 16 producers", commitRate(16), syncingKafka, atLeast(1)},
	{"HTTP/2: single appends of 1 KiB", httpAppendRate, discarding, atLeast(0.8)},
	{"HTTP: binary batches", httpBatchRate, overKafka, atLeast(0.7)},
	{"HTTP: memory for each of 10,000 SSE readers", readerMemory, "", atMost(64)},
	{"MinIO: produce, beside its PUTs", minioProduce, bare, atLeast(0.4)},
	{"MinIO: cold read, beside its GETs", minioCold, bare, atLeast(0.7)},
	{"Modelled S3: quiet append, p50, beside its PUT", quietMedian, bare, atMost(1.15)},
	{"Modelled S3: 20 MiB/s, 100 partitions, p99", pacedTail, "", atMost(300)},
	{"The same, requests", pacedPuts, "", atMost(13)},
	{"Modelled S3: one partition read cold", s3ColdRate, "", atLeast(100)},
	{"Ten times the data", moreData, tenth, atMost(12)},
	{"Ten times the partitions", morePartitions, tenth, atMost(12)},

	{"Create 1,000,000 topics, with a record each", creationRate, "", atLeast(5000)},
	{"The same, beside Kafka's partitions", creationRate, defaultKafka, goal{}},
	{"The same, peak memory", creationMemory, "", goal{}},
	{"Among them: start to ready", restartTime, "", atMost(1000)},
	{"Among them: memory when ready", restartMemory, "", atMost(64)},
	{"Among them: the first read", firstRead, thousand, atMost(2)},
	{"Among them: the first page of a listing", firstListing, thousand, atMost(2)},
	{"Among them: idle CPU, of one core", idleCPU, "", atMost(0.1)},
	{"Among them: idle use of the store", idleEvents, "", atMost(0)},
	{"100,000 slow streams: peak memory", slowMemory, "", atMost(512)},
	{"The same, offset commit p99", commitTail, "", atMost(250)},
	{"The same, produce p99", slowTail, "", goal{}},
	{"The same, one stream read cold after merging", slowGets, "", atMost(8)},
	{"Metadata, 12 partitions", metadataRows(12), "", goal{}},
	{"The same", metadataSize(12), "", goal{}},
	{"Metadata, 1,000 partitions", metadataRows(1000), "", goal{}},
	{"The same", metadataSize(1000), "", goal{}},
	{"30 minutes with retention: the store", soakStore, earlier, atMost(1.1)},
	{"The same, the database", soakDatabase, earlier, atMost(1.1)},
	{"The same, resident memory", soakMemory, earlier, atMost(1.1)},
	{"The same, open files", soakFiles, earlier, atMost(1.1)},
	{"The same, produce p99", soakTail, noUpkeep, atMost(1.5)},
	{"An hour at the full budget: the log's tables in the last quarter", logTables, firstQuarter, atMost(1.1)},
	{"The same, taken", budgetRate, offered, atLeast(allTaken)},
	{"The same, sent to Postgres", budgetInline, "", goal{}},

	{"Writes resume after a crash, 100 streams", afterCrash(100), "", atMost(1.5)},
	{"The same, 100,000 streams", afterCrash(100_000), "", goal{}},
	{"Writes resume after a clean stop, 100 streams", afterStop(100), "", atMost(1)},
	{"The same, 100,000 streams", afterStop(100_000), "", atMost(1)},
	{"Three nodes: produce, 12 partitions", clusterRate(12), "", goal{}},
	{"The same, 1,000 partitions", clusterRate(1000), "", goal{}},
	{"Confirmations in Postgres", confirmationShare, "", atMost(1)},
	{"All other statements, 12 partitions", otherStatements(12), "", atMost(500)},
	{"The same, 1,000 partitions", otherStatements(1000), "", atMost(500)},
	{"The same, idle, with 100,000 streams", idleStatements, thousand, atMost(1.1)},

	{"Two lanes: latency at 1,000 records a second, p50", trickleLatency.median, "", atMost(2)},
	{"The same, p99", trickleLatency.tail, "", atMost(15)},
	{"With 2 ms of round trip to Postgres, p50", distantLatency.median, "", atMost(2 + 2)},
	{"The same", distantLatency.median, oneTripMore, atMost(1.1)},
	{"The same, p99", distantLatency.tail, "", atMost(15 + 2)},
	{"The same, the link's measured round trip", linkRoundTrip, "", goal{}},
	{"Beside a firehose, p50", besideLatency.median, "", goal{}},
	{"The same, p99", besideLatency.tail, "", atMost(40)},
	{"The same, the firehose", besideRate, "", goal{}},
	{"Java's producer, nothing tuned, one partition", clientRate("java-1"), "", atLeast(15)},
	{"Java's producer, one partition, with the budget raised", clientRate("java-raised"), "", atLeast(35)},
	{"Java's producer, 4 partitions", clientRate("java-4"), "", goal{}},
	{"Java's producer, 12 partitions", clientRate("java-12"), "", goal{}},
	{"Java's producer, 32 partitions", clientRate("java-32"), "", goal{}},
	{"librdkafka's producer, nothing tuned, one partition", clientRate("kcat-1"), "", atLeast(15)},
	{"librdkafka's producer, one partition, with the budget raised", clientRate("kcat-raised"), "", atLeast(35)},
	{"A node's PUTs and LISTs at 10 KiB/s", monthlyCost(10), "", atMost(5)},
	{"The same at 1 MiB/s", monthlyCost(1024), "", atMost(5)},
	{"An idle node's PUTs and LISTs", idleBilled, "", atMost(0)},
	{"A tuned firehose", firehoseRate, bucketLog, atLeast(1)},
	{"The same, its PUTs", firehosePuts, bucketLog, goal{}},
	{"The same", firehoseCost, bucketLog, atMost(1)},
	{"The same, its bytes that pass through Postgres", firehoseInline, "", atMost(5)},
	{"500 untuned producers offer four times the budget: taken", crowdRate, offered, atLeast(allTaken)},
	{"The same, sent to Postgres", crowdInline, "", atMost(defaultBudget / mebibyte)},
	{"The same, p50", crowdLatency.median, "", goal{}},
	{"The same, p99", crowdLatency.tail, "", goal{}},
	{"Transactions of one producer, one node", laneCommits(1), "", atLeast(200)},
	{"Transactions of one producer, three nodes", laneCommits(clusterNodes), "", atLeast(200)},
	{"Writes resume after a node is killed", afterKill, "", atMost(1.5)},
	// The timeout runs from the node's last heartbeat, which may be a second before the pause.
	{"Writes resume after a node is paused", afterPause, "", atLeast(nodeTimeoutSec - 1)},
	{"The same", afterPause, "", atMost(nodeTimeoutSec + 2)},

	{"PUTs and LISTs of a node whose metadata changes every second", neverIdleCost, "", atMost(5)},
	{"Create 1,000,000 topics, with a record each", creationTime, noJournal, atMost(1.15)},
	{"Rebuild them into SQLite, after a crash", rebuildTime("sqlite"), "", atMost(120)},
	{"Its peak memory", rebuildMemory("sqlite"), "", goal{}},
	{"Rebuild them into Postgres, after a clean stop", rebuildTime("postgres"), "", atMost(120)},
	{"Its peak memory", rebuildMemory("postgres"), "", goal{}},
}

type results map[measure]map[side][]float64

func (r results) add(m measure, s side, value float64) {
	if r[m] == nil {
		r[m] = map[side][]float64{}
	}
	r[m][s] = append(r[m][s], value)
}

// print writes the rows that were measured, as Markdown.
func (r results) print(w io.Writer) {
	fmt.Fprint(w, "\n| Workload | Pico | Compared with | Ratio | Goal | |\n|---|---|---|---|---|---|\n")
	for _, row := range slices.Concat(rows, pathRows()) {
		ours, theirs := r[row.measure][pico], r[row.measure][row.against]
		if len(ours) == 0 || row.against != "" && len(theirs) == 0 {
			continue
		}
		value, other, ratio := percentile(ours, 0.5), "", ""
		if row.against != "" {
			value /= percentile(theirs, 0.5)
			other, ratio = fmt.Sprintf("%s: %s", row.against, spread(theirs, "")), number(value)
		}
		fmt.Fprintf(w, "| %s | %s | %s | %s | %s |\n", row.title, spread(ours, " "+row.measure.unit), other, ratio, row.goal.judge(value))
	}
	fmt.Fprintln(w)
}

// spread is the median, with the least and the most.
func spread(values []float64, unit string) string {
	if slices.Min(values) == slices.Max(values) {
		return number(values[0]) + unit
	}
	return fmt.Sprintf("%s%s (%s–%s)", number(percentile(values, 0.5)), unit, number(slices.Min(values)), number(slices.Max(values)))
}

func number(value float64) string {
	if value >= 100 {
		return strconv.FormatFloat(value, 'f', 0, 64)
	}
	return fmt.Sprintf("%#.3g", value)
}

func percentile(values []float64, share float64) float64 {
	sorted, place := slices.Sorted(slices.Values(values)), share*float64(len(values)-1)
	return (sorted[int(math.Floor(place))] + sorted[int(math.Ceil(place))]) / 2
}
