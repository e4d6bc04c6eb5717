package bench

import (
	"sync"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"
)

const longestLatency = time.Hour

// Figures is the throughput and the latencies of writing or of reading.
type Figures struct {
	Records          int64   `json:"records"`
	Seconds          float64 `json:"seconds"`
	RecordsPerSecond float64 `json:"records_per_second"`
	MiBPerSecond     float64 `json:"mib_per_second"`
	P50Ms            float64 `json:"p50_ms"`
	P90Ms            float64 `json:"p90_ms"`
	P99Ms            float64 `json:"p99_ms"`
	P999Ms           float64 `json:"p999_ms"`
	MaxMs            float64 `json:"max_ms"`
}

// A meter records latencies. Its times are measured from the start of the run.
type meter struct {
	mu           sync.Mutex
	microseconds *hdrhistogram.Histogram
	last         time.Duration
}

func newMeter() *meter {
	return &meter{microseconds: hdrhistogram.New(1, longestLatency.Microseconds(), 3)}
}

func (m *meter) add(records int, due, done time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	_ = m.microseconds.RecordValues(min(max(done-due, 0), longestLatency).Microseconds(), int64(records)) // it is in range
	m.last = max(m.last, done)
}

func (m *meter) count() int64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.microseconds.TotalCount()
}

// figures may be called only after the run.
func (m *meter) figures(recordBytes int) Figures {
	records := m.count()
	if records == 0 {
		return Figures{}
	}
	at := func(percent float64) float64 { return float64(m.microseconds.ValueAtPercentile(percent)) / 1000 }
	rate := float64(records) / m.last.Seconds()
	return Figures{
		Records: records, Seconds: m.last.Seconds(), RecordsPerSecond: rate, MiBPerSecond: rate * float64(recordBytes) / (1 << 20),
		P50Ms: at(50), P90Ms: at(90), P99Ms: at(99), P999Ms: at(99.9), MaxMs: at(100),
	}
}
