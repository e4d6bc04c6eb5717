// Package metrics counts what a node does, for Prometheus and for the dashboard. No label grows with
// the number of streams.
package metrics

import (
	"net/http"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// seconds has the bounds of the buckets for calls.
var seconds = [...]float64{.0005, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30}

// Node is one node's metrics. It is safe for concurrent use.
type Node struct {
	Kafka, HTTP, Database Calls

	registry   *prometheus.Registry
	store      Calls
	storeBytes *prometheus.CounterVec
	started    time.Time
	// These are what the dashboard needs too.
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

// Done counts a call that began at a time.
func (c Calls) Observe(began time.Time, labels ...string) {
	c.durations.WithLabelValues(labels...).Observe(time.Since(began).Seconds())
}

// Ended counts a call whose errors have no labels of their own. Their count starts at 0, so that a rate shows the first.
func (c Calls) ObserveResult(began time.Time, failed bool, labels ...string) {
	c.Observe(began, labels...)
	if failures := c.errors.WithLabelValues(labels...); failed {
		failures.Inc()
	}
}

// Failed counts an error.
func (c Calls) CountError(labels ...string) { c.errors.WithLabelValues(labels...).Inc() }

// New makes a registry of its own.
func New() *Node {
	n := &Node{registry: prometheus.NewRegistry(), started: time.Now()}
	with := promauto.With(n.registry)
	calls := func(subject, durationHelp, errorHelp string, labels []string, errorLabels ...string) Calls {
		return Calls{
			with.NewHistogramVec(prometheus.HistogramOpts{Name: "pico_" + subject + "_request_duration_seconds", Help: durationHelp, Buckets: seconds[:]}, labels),
			with.NewCounterVec(prometheus.CounterOpts{Name: "pico_" + subject + "_errors_total", Help: errorHelp}, append(labels[:len(labels):len(labels)], errorLabels...)),
		}
	}
	n.Kafka = calls("kafka", "From a Kafka request's arrival to its answer.", "Errors in Kafka answers, one for each partition that has one.", []string{"api"}, "code")
	n.HTTP = calls("http", "From an HTTP request's arrival to the end of its answer.", "HTTP answers of 400 and above.", []string{"operation"}, "code")
	n.Database = calls("database", "Calls to the metadata database, with their wait for a connection.", "Calls that the database failed.", []string{"kind"})
	n.store = calls("store", "Calls to a store.", "Calls that a store failed.", []string{"store", "operation"})
	n.storeBytes = with.NewCounterVec(prometheus.CounterOpts{Name: "pico_store_bytes_total", Help: "Bytes put to a store, or got from it."}, []string{"store", "operation"})
	n.registry.MustRegister(state{n}, &n.spools, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return n
}

// Handler answers a scrape. It leaves out what the database cannot tell.
func (n *Node) Handler() http.Handler {
	return promhttp.HandlerFor(n.registry, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError})
}
