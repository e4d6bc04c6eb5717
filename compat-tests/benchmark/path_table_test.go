//go:build linux

package benchmark

import "slices"

var (
	lonePath       = callPath("lone", "requests")
	smallPath      = callPath("small", "requests")
	pipelinedPath  = callPath("pipelined", "requests")
	batchesPath    = bytePath("batches")
	bulkPath       = bytePath("bulk")
	tlsProducePath = bytePath("tls-produce")
	commitPath     = callPath("commits", "commits")
	wideCommitPath = callPath("wide-commits", "commits")

	warmPath        = bytePath("just-written")
	largePath       = bytePath("large")
	tinyPath        = bytePath("tiny")
	widePath        = bytePath("wide")
	coldPath        = bytePath("from-disk")
	tlsReadPath     = bytePath("tls-read")
	committedPath   = bytePath("committed")
	randomPath      = callPath("random", "fetches")
	tailPath        = callPath("tail", "deliveries")
	crowdedTailPath = callPath("crowded", "deliveries")
	metadataPath    = callPath("metadata", "requests")
	latestPath      = callPath("latest", "requests")
	byTimePath      = callPath("by-time", "requests")

	fanOutPath        = callPath("fan-out", "deliveries")
	appendCommandPath = bytePath("append-command")
	readCommandPath   = bytePath("read-command")
	clusterReadRate   = measure{"cluster-read", "MiB/s"}

	idleReadersPath     = bytePath("idle-readers")
	idleConnectionsPath = bytePath("idle-connections")
	briefWritesPath     = callPath("brief", "producers")
	briefOwnPath        = bytePath("brief-own")
	briefOtherPath      = bytePath("brief-other")
	briefMemory         = measure{"brief", "MiB"}
	scatteredPath       = bytePath("scattered")
	scatteredGets       = measure{"scattered", "GETs/GiB"}
	slowPath            = callPath("slow", "records")
	compactionPath      = bytePath("compaction")
	compactionReads     = measure{"compaction", "x"}
	compactionMemory    = measure{"compaction", "MiB"}
)

func httpReadPath(format string) path { return bytePath("http-" + format) }

const cpuTitle = "The same, broker's CPU"

func writeRows(title string, p path) []row {
	return []row{
		{title, p.rate, defaultKafka, atLeast(1)},
		{"The same", p.rate, syncingKafka, atLeast(2)},
		{"The same", p.rate, bare, atLeast(0.9)},
		{cpuTitle, p.cpu, defaultKafka, atMost(0.5)},
	}
}

func readRows(title string, p path) []row {
	return []row{{title, p.rate, defaultKafka, atLeast(1.2)}, {cpuTitle, p.cpu, defaultKafka, atMost(0.8)}}
}

func ownRows(title string, p path) []row {
	return []row{{title, p.rate, "", goal{}}, {cpuTitle, p.cpu, "", goal{}}}
}

// A cost counts as level if it rises by no more than the machine's own drift.
var level = atMost(1.3)

func pathRows() []row {
	all := slices.Concat(
		writeRows("One-record produces, one at a time", lonePath),
		writeRows("One-record produces on 64 connections", smallPath),
		writeRows("The same, with five in flight on each", pipelinedPath),
		writeRows("Batches of 16 KiB on 8 connections", batchesPath),
		writeRows("Batches of 1 MB on 8 connections", bulkPath),
		writeRows("The same, over TLS", tlsProducePath),
		writeRows("Offset commits from 64 groups", commitPath),
		writeRows("Commits of 100 offsets from 4 groups", wideCommitPath),
		readRows("4 readers of 500 MiB just written", warmPath),
		readRows("4 readers of 5,000 MiB just written", largePath),
		readRows("4 readers of 500 MiB in batches of one record", tinyPath),
		readRows("4 readers of 500 MiB in 1,000 partitions", widePath),
		readRows("4 readers of 500 MiB, over TLS", tlsReadPath),
		readRows("4 readers of 500 MiB, with `read_committed`", committedPath),
		readRows("One reader of 2 GiB, cold", coldPath),
		readRows("Fetches of 64 KiB at random offsets", randomPath),
		readRows("100 readers at one tail", tailPath),
		readRows("1,000 readers at one tail", crowdedTailPath),
		readRows("Metadata for 1,000 partitions", metadataPath),
		readRows("ListOffsets for the ends of 1,000 partitions", latestPath),
		readRows("ListOffsets by time in 1,000 partitions", byTimePath),
	)
	for _, format := range readFormats {
		all = append(all, ownRows("4 readers over HTTP, `format="+format+"`", httpReadPath(format))...)
	}
	return slices.Concat(all,
		ownRows("1,000 readers of server-sent events at one tail", fanOutPath),
		ownRows("`pico append`", appendCommandPath),
		ownRows("`pico read`", readCommandPath),
		[]row{
			{"4 readers of 1 GiB just written to three nodes", clusterReadRate, "", goal{}},
			{"CPU to produce beside 15,000 idle readers of server-sent events", idleReadersPath.cpu, unloaded, level},
			{"The same, peak memory", measure{idleReadersPath.rate.name, "MiB"}, "", goal{}},
			{"CPU to produce beside 15,000 idle Kafka connections", idleConnectionsPath.cpu, unloaded, level},
			{"The same, peak memory", measure{idleConnectionsPath.rate.name, "MiB"}, "", goal{}},
			{"CPU for each of 10,000 brief producers, which write once to 100 partitions", briefWritesPath.cpu, tenth, level},
			{"CPU to produce to that topic afterwards", briefOwnPath.cpu, unloaded, level},
			{"CPU to produce to another topic afterwards", briefOtherPath.cpu, unloaded, level},
			{"The same, peak memory", briefMemory, "", goal{}},
			{"GETs to read 10,000 partitions cold, before merging", scatteredGets, tenth, level},
			{"The same, rate", scatteredPath.rate, tenth, goal{}},
			{"Bytes read to compact 20 million keys, for each byte stored", compactionReads, tenth, level},
			{cpuTitle, compactionPath.cpu, tenth, level},
			{"The same, peak memory", compactionMemory, "", goal{}},
			{"CPU for each record of 100,000 slow streams", slowPath.cpu, tenth, level},
		})
}
