package metrics

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/pico/pico/engine/core"
)

const (
	// MaxBacklogCount bounds each count of a [Backlog], and so the cost of a scrape.
	MaxBacklogCount = 100_000
	// scrapePatience is half of Prometheus's default timeout.
	scrapePatience = 5 * time.Second
)

// Catalog is what a scrape asks of the database, about the shards of one log. Package meta has it in SQL.
type Catalog interface {
	Backlog(ctx context.Context, log int64, now time.Time) (Backlog, error)
	EachPosition(ctx context.Context, log int64, visit func(Position)) error
}

// Backlog counts the work that awaits upkeep.
type Backlog struct{ Retention, Compaction, Trims, Merging, Purging, Collection int64 }

// Position is a group's offset in a stream, beside the stream's row. Offset is -1 in a stream that
// is assigned to the group and has no commit.
type Position struct {
	Group              string
	Stream             core.StreamID
	Offset, Start, End int64
}

// Sources is a node that serves.
type Sources struct {
	Engine      *core.Engine
	Catalog     Catalog
	Ready       func() error
	OwnedShards func() int
}

// Watch adds the metrics that are read at each scrape.
func (n *Node) Watch(w Sources) { n.watched.Store(&w) }

// state describes none of its metrics ahead, which Prometheus's library calls unchecked.
type state struct{ *Node }

func (state) Describe(chan<- *prometheus.Desc) {}

func (s state) Collect(out chan<- prometheus.Metric) {
	w := s.watched.Load()
	if w == nil {
		return
	}
	send := func(kind prometheus.ValueType) func(name, help string, value int64) {
		return func(name, help string, value int64) {
			out <- prometheus.MustNewConstMetric(prometheus.NewDesc("pico_"+name, help, nil, nil), kind, float64(value))
		}
	}
	gauge, counter, stats := send(prometheus.GaugeValue), send(prometheus.CounterValue), w.Engine.Stats()
	gauge("ready", "1 while the node serves appends, as /ready says.", oneIf(w.Ready() == nil))
	gauge("storage_failing", "1 while a request to the storage has been failing or hanging for seconds, or a disk lacks room for some appends. Appends may still be served.", oneIf(w.Engine.Ready() != nil))
	gauge("shards", "Shards that the node owns, of 1,024.", int64(w.OwnedShards()))
	gauge("loaded_streams", "Partitions that are in memory.", int64(stats.LoadedStreams))
	counter("read_bytes_total", "Bytes that were sent to readers.", s.sent.Load())
	counter("log_bytes_total", "Bytes of batches that were acknowledged.", s.log.bytes.Load())
	counter("log_batches_total", "Batches that were acknowledged.", s.log.batches.Load())
	counter("log_checkpoints_total", "Checkpoints of the node's own log.", stats.Checkpoints)
	gauge("log_uncheckpointed_bytes", "What is spent of --wal-cache-size.", stats.UncheckpointedBytes)
	gauge("log_waiting_writers", "Writers that wait for a checkpoint to free memory.", int64(stats.WaitingWriters))
	gauge("cache_bytes", "What is used of --block-cache-size.", stats.CachedBytes)
	counter("cache_hits_total", "Pieces of data objects that a reader found in the cache.", stats.CacheHits)
	counter("cache_misses_total", "Pieces of data objects that were fetched, ahead of a reader too.", stats.CacheMisses)
	out <- s.log.histogram()

	ctx, cancel := context.WithTimeout(context.Background(), scrapePatience)
	defer cancel()
	w.collectBacklog(ctx, out)
	for _, metric := range s.lag.read(ctx, w) {
		out <- metric
	}
}

func oneIf(condition bool) int64 {
	if condition {
		return 1
	}
	return 0
}

var (
	acknowledgement = prometheus.NewDesc("pico_log_acknowledgement_seconds", "For each write to the log, how long its first append waited.", nil, nil)
	backlog         = prometheus.NewDesc("pico_upkeep_backlog", "Partitions or objects that await a kind of upkeep by this node.", []string{"work"}, nil)
)

func (l *logTotals) histogram() prometheus.Metric {
	var count uint64
	buckets := map[float64]uint64{}
	for i := range l.writes {
		if count += uint64(l.writes[i].Load()); i < len(ackSeconds) {
			buckets[ackSeconds[i]] = count
		}
	}
	return prometheus.MustNewConstHistogram(acknowledgement, count, time.Duration(l.nanoseconds.Load()).Seconds(), buckets)
}

func (w *Sources) collectBacklog(ctx context.Context, out chan<- prometheus.Metric) {
	b, err := w.Catalog.Backlog(ctx, w.Engine.Log(), time.Now())
	if err != nil {
		return // it is counted among the database's errors
	}
	for work, count := range map[string]int64{
		"retention": b.Retention, "compaction": b.Compaction, "trims": b.Trims, "merging": b.Merging, "purging": b.Purging, "collection": b.Collection,
	} {
		out <- prometheus.MustNewConstMetric(backlog, prometheus.GaugeValue, float64(count), work)
	}
}
