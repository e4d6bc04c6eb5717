package metrics

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/pico/pico/client/adminapi"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/internal/printable"
)

const (
	// MaxBacklogCount limits each count of a [Backlog], and so the cost of a scrape.
	MaxBacklogCount = 100_000
	// scrapeTimeout is half of Prometheus's default timeout.
	scrapeTimeout = 5 * time.Second
)

// Catalog is what a scrape asks the database about the shards that one log owns. Package meta implements it in SQL.
type Catalog interface {
	Backlog(ctx context.Context, log int64, now time.Time) (Backlog, error)
	EachPosition(ctx context.Context, log int64, visit func(Position)) error
}

// Backlog counts the work that awaits upkeep.
type Backlog struct{ Retention, Compaction, Trims, Merging, Purging, Collection int64 }

// Position is a group's committed offset in a stream, with the stream's start and end as the database has them. Offset
// is -1 if the stream is assigned to the group and has no commit.
type Position struct {
	Group              string
	Stream             core.StreamID
	Offset, Start, End int64
}

// Sources is what each scrape reads from a running node.
type Sources struct {
	Engine      *core.Engine
	Catalog     Catalog
	Ready       func() error
	OwnedShards func() int
	MemoryBytes int64
}

// Watch adds the metrics that are read at each scrape.
func (n *Node) Watch(w Sources) { n.watched.Store(&w) }

// collect reads the [Sources], once there are any.
func (n *Node) collect(out chan<- prometheus.Metric) {
	w := n.watched.Load()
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
	gauge("storage_failing", "1 while a request to the storage has been failing or hanging for seconds, "+
		"or a disk lacks room for some appends. Appends may still be served.", oneIf(w.Engine.Ready() != nil))
	gauge("shards", "Shards that the node owns, of 1,024.", int64(w.OwnedShards()))
	gauge("loaded_streams", "Partitions that are in memory.", int64(stats.LoadedStreams))
	gauge("memory_limit_bytes", "The node's --memory.", w.MemoryBytes)
	counter("read_bytes_total", "Bytes that were sent to readers.", n.sent.Load())
	counter("log_bytes_total", "Bytes of batches that were acknowledged.", n.log.bytes.Load())
	counter("log_batches_total", "Batches that were acknowledged.", n.log.batches.Load())
	counter("log_checkpoints_total", "Checkpoints of the node's own log.", stats.Checkpoints)
	gauge("log_uncheckpointed_bytes", "Memory of the records that wait for a checkpoint.", stats.UncheckpointedBytes)
	gauge("log_waiting_writers", "Writers that wait for a checkpoint to free memory.", int64(stats.WaitingWriters))
	gauge("cache_bytes", "What is used of --block-cache-size.", stats.CachedBytes)
	counter("cache_hits_total", "Pieces of data objects that a reader found in the cache.", stats.CacheHits)
	counter("cache_misses_total", "Pieces of data objects that were fetched, ahead of a reader too.", stats.CacheMisses)
	chunkMemory, chunkReads := w.Engine.ChunkStats()
	gauge("directory_buffer_bytes", "Memory through which the node reads a directory for Kafka clients.", chunkMemory)
	counter("directory_read_bytes_total", "Bytes that were read into that memory, past the page cache.", chunkReads)
	gauge("log_inline_budget_bytes", "Bytes a second that the node may put in the database now, or 0 unless its log has two lanes.", stats.InlineBudget)
	out <- prometheus.MustNewConstMetric(laneBytes, prometheus.CounterValue, float64(n.log.inlineBytes.Load()), "inline")
	out <- prometheus.MustNewConstMetric(laneBytes, prometheus.CounterValue, float64(n.log.stagedBytes.Load()), "staged")
	out <- prometheus.MustNewConstMetric(storeLag, prometheus.GaugeValue, stats.StoreLag.Seconds())
	out <- prometheus.MustNewConstMetric(journalLag, prometheus.GaugeValue, stats.JournalLag.Seconds())
	counter("journal_snapshots_total", "Snapshots of the metadata that the node has put in the storage.", stats.Snapshots)
	out <- n.log.histogram()

	ctx, cancel := context.WithTimeout(context.Background(), scrapeTimeout)
	defer cancel()
	w.collectBacklog(ctx, out)
	for _, metric := range n.lag.read(ctx, w) {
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
	laneBytes       = prometheus.NewDesc("pico_log_lane_bytes_total", "Bytes of batches that were acknowledged, by lane.", []string{"lane"}, nil)
	storeLag        = prometheus.NewDesc("pico_log_bucket_lag_seconds", "Age of the oldest acknowledged record that is not yet in the bucket.", nil, nil)
	journalLag      = prometheus.NewDesc("pico_journal_lag_seconds", "Age of the oldest change to the metadata that the node has yet to store.", nil, nil)
	backlog         = prometheus.NewDesc("pico_upkeep_backlog", "Partitions or objects that await a kind of upkeep by this node.", []string{"work"}, nil)
)

func (l *logTotals) histogram() prometheus.Metric {
	var count uint64
	buckets := map[float64]uint64{}
	for i := range l.writes {
		count += uint64(l.writes[i].Load())
		if i < len(ackSeconds) {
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
		"retention": b.Retention, "compaction": b.Compaction, "trims": b.Trims,
		"merging": b.Merging, "purging": b.Purging, "collection": b.Collection,
	} {
		out <- prometheus.MustNewConstMetric(backlog, prometheus.GaugeValue, float64(count), work)
	}
}

const (
	// maxGroups limits the series of pico_group_lag. The groups with the most lag are shown.
	maxGroups = 1000
	// Measuring reads every group's offsets, so the pause after it is this many times as long as it took.
	pausePerWork   = 20
	measureTimeout = time.Minute
	longestPause   = 5 * time.Minute
)

var (
	lag    = prometheus.NewDesc("pico_group_lag", "Offsets that a group has yet to commit, in the partitions of this node.", []string{"group"}, nil)
	lagAge = prometheus.NewDesc("pico_group_lag_age_seconds", "The age of this node's figures of lag. It is absent while they cannot be read.", nil, nil)
)

// lagMeter measures the groups' lag when a scrape asks. A measurement that outlasts its scrape serves the next scrape.
type lagMeter struct {
	mu     sync.Mutex
	latest []prometheus.Metric
	// readAt is when latest was read, or zero if the last measurement failed.
	readAt  time.Time
	nextDue time.Time
	// measured is nil unless a measurement is running, and is closed when the measurement ends.
	measured chan struct{}
}

// read returns the previous figures if new figures are not due, or do not arrive before ctx ends.
func (m *lagMeter) read(ctx context.Context, w *Sources) []prometheus.Metric {
	m.mu.Lock()
	if m.measured == nil && !time.Now().Before(m.nextDue) {
		m.measured = make(chan struct{})
		go m.measure(context.WithoutCancel(ctx), w)
	}
	measured := m.measured
	m.mu.Unlock()
	if measured != nil {
		select {
		case <-measured:
		case <-ctx.Done():
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.readAt.IsZero() {
		return nil
	}
	return append(slices.Clip(m.latest), prometheus.MustNewConstMetric(lagAge, prometheus.GaugeValue, time.Since(m.readAt).Seconds()))
}

func (m *lagMeter) measure(ctx context.Context, w *Sources) {
	ctx, cancel := context.WithTimeout(ctx, measureTimeout)
	defer cancel()
	began := time.Now()
	lags, err := w.lags(ctx)
	m.mu.Lock()
	defer m.mu.Unlock()
	close(m.measured)
	m.latest, m.readAt, m.measured, m.nextDue = lags, began, nil, time.Now().Add(min(pausePerWork*time.Since(began), longestPause))
	if err != nil { // the pause is short, as the figures are wanted as soon as the database is back
		m.readAt, m.nextDue = time.Time{}, time.Now().Add(time.Since(began))
	}
}

func (w *Sources) lags(ctx context.Context) (found []prometheus.Metric, _ error) {
	lags := map[string]int64{}
	err := w.Catalog.EachPosition(ctx, w.Engine.Log(), func(p Position) {
		if start, end, loaded := w.Engine.Peek(p.Stream); loaded {
			p.Start, p.End = start, end
		}
		lags[p.Group] += adminapi.Lag(p.Group, p.Offset, p.Start, p.End)
	})
	if err != nil {
		return nil, err
	}
	groups := slices.SortedFunc(maps.Keys(lags), func(a, b string) int { return cmp.Or(cmp.Compare(lags[b], lags[a]), cmp.Compare(a, b)) })
	for _, group := range groups[:min(len(groups), maxGroups)] {
		found = append(found, prometheus.MustNewConstMetric(lag, prometheus.GaugeValue, float64(lags[group]), printable.Name(group)))
	}
	return found, nil
}
