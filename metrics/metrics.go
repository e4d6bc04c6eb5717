// Package metrics counts what a node does, for Prometheus and for the dashboard. Adding topics adds no label
// values. The package only observes: it reads the engine's statistics, and queries the database through [Catalog]. It is
// Pico's own, and not a promised API.
package metrics

import (
	"cmp"
	"net/http"
	"slices"
	"sort"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/pico/pico/client/adminapi"
	"github.com/pico/pico/engine/core"
)

// seconds has the bucket bounds of the request histograms.
var seconds = [...]float64{.0005, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30}

// Node is one node's metrics. It is safe for concurrent use.
type Node struct {
	Kafka, HTTP, Database Calls

	registry   *prometheus.Registry
	store      Calls
	storeBytes *prometheus.CounterVec
	started    time.Time
	// The dashboard reads these totals too, so they are kept outside Prometheus.
	log                  logTotals
	requests, chargeable storeTotals
	sent                 atomic.Int64

	lag     lagMeter
	spools  spools
	watched atomic.Pointer[Sources]
}

// Calls is the rate, the errors and the durations of one kind of request.
type Calls struct {
	durations *prometheus.HistogramVec
	errors    *prometheus.CounterVec
}

// Observe counts a call and its duration.
func (c Calls) Observe(began time.Time, labels ...string) {
	c.durations.WithLabelValues(labels...).Observe(time.Since(began).Seconds())
}

// ObserveResult is [Calls.Observe] for calls whose errors have no labels of their own. It creates the error counter at
// 0 even on success, so that a rate over the counter shows the first error.
func (c Calls) ObserveResult(began time.Time, failed bool, labels ...string) {
	c.Observe(began, labels...)
	failures := c.errors.WithLabelValues(labels...)
	if failed {
		failures.Inc()
	}
}

// CountError counts an error.
func (c Calls) CountError(labels ...string) { c.errors.WithLabelValues(labels...).Inc() }

// New returns a node's metrics, in a registry of their own.
func New() *Node {
	n := &Node{registry: prometheus.NewRegistry(), started: time.Now(), spools: spools{used: map[string][]func() (int64, int64){}}}
	with := promauto.With(n.registry)
	calls := func(subject, durationHelp, errorHelp string, labels []string, errorLabels ...string) Calls {
		durations := prometheus.HistogramOpts{Name: "pico_" + subject + "_request_duration_seconds", Help: durationHelp, Buckets: seconds[:]}
		errors := prometheus.CounterOpts{Name: "pico_" + subject + "_errors_total", Help: errorHelp}
		return Calls{with.NewHistogramVec(durations, labels), with.NewCounterVec(errors, slices.Concat(labels, errorLabels))}
	}
	n.Kafka = calls("kafka", "From a Kafka request's arrival to its answer.",
		"Errors in Kafka answers, one for each partition that has one.", []string{"api"}, "code")
	n.HTTP = calls("http", "From an HTTP request's arrival to the end of its answer.",
		"HTTP answers of 400 and above.", []string{"operation"}, "code")
	n.Database = calls("database", "Calls to the metadata database, with their wait for a connection.",
		"Calls that the database failed.", []string{"kind"})
	n.store = calls("store", "Calls to a store.", "Calls that a store failed.", []string{"store", "operation"})
	n.storeBytes = with.NewCounterVec(prometheus.CounterOpts{Name: "pico_store_bytes_total", Help: "Bytes put to a store, or got from it."},
		[]string{"store", "operation"})
	// The first two collect nothing yet, so the registry leaves them unchecked, and accepts any metrics from them later.
	n.registry.MustRegister(prometheus.CollectorFunc(n.collect), prometheus.CollectorFunc(n.spools.collect),
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return n
}

// Handler serves a scrape. If the database fails, the response leaves out the metrics that need the database.
func (n *Node) Handler() http.Handler {
	return promhttp.HandlerFor(n.registry, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError})
}

// WatchCertificate adds the metric for the expiry of the node's TLS certificate.
func (n *Node) WatchCertificate(expiry func() time.Time) {
	n.registry.MustRegister(prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "pico_tls_certificate_expiry_timestamp_seconds", Help: "When the node's TLS certificate expires, or its issuer's if that is sooner.",
	}, func() float64 { return float64(expiry().Unix()) }))
}

var spoolBytes = prometheus.NewDesc("pico_spool_bytes", "Bytes of requests and responses that wait for slow clients.",
	[]string{"protocol", "place"}, nil)

// spools sums what each protocol's servers hold.
type spools struct {
	mu   sync.Mutex
	used map[string][]func() (memory, disk int64)
}

// WatchSpools adds a server's spools to the total for its protocol.
func (n *Node) WatchSpools(protocol string, used func() (memory, disk int64)) {
	n.spools.mu.Lock()
	defer n.spools.mu.Unlock()
	n.spools.used[protocol] = append(n.spools.used[protocol], used)
}

func (s *spools) collect(out chan<- prometheus.Metric) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for protocol, servers := range s.used {
		var memory, disk int64
		for _, used := range servers {
			inMemory, onDisk := used()
			memory, disk = memory+inMemory, disk+onDisk
		}
		out <- prometheus.MustNewConstMetric(spoolBytes, prometheus.GaugeValue, float64(memory), protocol, "memory")
		out <- prometheus.MustNewConstMetric(spoolBytes, prometheus.GaugeValue, float64(disk), protocol, "file")
	}
}

// ackSeconds is finer than [seconds], because the waits crowd around the store's batchInterval, whatever its value.
var ackSeconds = [...]float64{
	.00025, .0005, .00075, .001, .0015, .002, .003, .004, .005, .0075, .01, .0125, .015, .02, .03, .04, .05, .06, .08,
	.1, .125, .15, .2, .25, .3, .4, .5, .75, 1, 1.5, 2, 3, 5, 10, 30,
}

type logTotals struct {
	batches, bytes, inlineBytes, stagedBytes, nanoseconds atomic.Int64
	// writes has a count for each bound in ackSeconds, and a last count for the longer waits.
	writes [len(ackSeconds) + 1]atomic.Int64
}

// CountWrite counts a write to the log. It is for [core.Config.OnWrite].
func (n *Node) CountWrite(w core.Write) {
	n.log.batches.Add(w.Batches)
	n.log.bytes.Add(w.Bytes)
	n.log.inlineBytes.Add(w.InlineBytes)
	n.log.stagedBytes.Add(w.StagedBytes)
	n.log.nanoseconds.Add(w.Took.Nanoseconds())
	n.log.writes[sort.SearchFloat64s(ackSeconds[:], w.Took.Seconds())].Add(1)
}

// CountSent counts bytes that were sent to a reader.
func (n *Node) CountSent(bytes int) { n.sent.Add(int64(bytes)) }

// LatencyBounds returns the upper bounds of the buckets in [adminapi.Activity.LatencyCounts]. The last bucket has none.
func LatencyBounds() []float64 { return ackSeconds[:] }

// Activity returns the node's totals, for the dashboard.
func (n *Node) Activity() adminapi.Activity {
	a := adminapi.Activity{
		StartedMs: n.started.UnixMilli(), UptimeMs: time.Since(n.started).Milliseconds(), WrittenBytes: n.log.bytes.Load(),
		InlineBytes: n.log.inlineBytes.Load(), StagedBytes: n.log.stagedBytes.Load(),
		ReadBytes: n.sent.Load(), Requests: n.requests.load(), Chargeable: n.chargeable.load(),
	}
	for i := range n.log.writes {
		a.LatencyCounts = append(a.LatencyCounts, n.log.writes[i].Load())
	}
	if w := n.watched.Load(); w != nil {
		stats := w.Engine.Stats()
		a.InlineBudget, a.BucketLagMs = stats.InlineBudget, stats.StoreLag.Milliseconds()
		if err := cmp.Or(w.Engine.Ready(), w.Ready()); err != nil {
			a.Trouble = err.Error()
		}
	}
	return a
}
