package cluster

import (
	"context"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/pico/pico/compat-tests/harness"
)

type laneBytes struct{ inline, staged int64 }

func (b laneBytes) String() string {
	return fmt.Sprintf("%d bytes inline and %d staged", b.inline, b.staged)
}

func (b laneBytes) plus(other laneBytes) laneBytes {
	return laneBytes{b.inline + other.inline, b.staged + other.staged}
}

func (b laneBytes) minus(other laneBytes) laneBytes {
	return laneBytes{b.inline - other.inline, b.staged - other.staged}
}

// logMetrics are what a node's metrics say of its log. A metric that the node lacks is 0.
type logMetrics struct {
	laneBytes
	budget    int64
	bucketLag time.Duration
}

func scrapeLog(node *harness.Node, timeout time.Duration) (logMetrics, error) {
	a, err := send(&http.Client{Timeout: timeout}, node.Admin, "GET /metrics", "", "Connection: close")
	if err != nil {
		return logMetrics{}, err
	}
	if a.status != http.StatusOK {
		return logMetrics{}, fmt.Errorf("GET /metrics: %d %s", a.status, a.body)
	}
	values := map[string]float64{}
	for line := range strings.Lines(a.body) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		values[name], _ = strconv.ParseFloat(value, 64) // a comment has no number
	}
	return logMetrics{
		laneBytes: laneBytes{
			inline: int64(values[`pico_log_lane_bytes_total{lane="inline"}`]),
			staged: int64(values[`pico_log_lane_bytes_total{lane="staged"}`]),
		},
		budget:    int64(values["pico_log_inline_budget_bytes"]),
		bucketLag: time.Duration(values["pico_log_bucket_lag_seconds"] * float64(time.Second)),
	}, nil
}

// A laneMeter adds up the bytes of each lane over all nodes and their restarts. It misses what a process acknowledged
// after its last scrape.
type laneMeter struct {
	mu  sync.Mutex
	sum laneBytes
}

// watch scrapes the nodes until ctx ends.
func (m *laneMeter) watch(ctx context.Context, nodes []*harness.Node) {
	var scrapers sync.WaitGroup
	for _, node := range nodes {
		scrapers.Go(func() {
			for last := (laneBytes{}); ctx.Err() == nil; time.Sleep(500 * time.Millisecond) {
				if now, err := scrapeLog(node, 3*time.Second); err == nil { // a node may be down
					m.count(last, now.laneBytes)
					last = now.laneBytes
				}
			}
		})
	}
	scrapers.Wait()
}

func (m *laneMeter) count(last, now laneBytes) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if now.inline >= last.inline && now.staged >= last.staged { // or else the node has restarted
		now = now.minus(last)
	}
	m.sum = m.sum.plus(now)
}

func (m *laneMeter) total() laneBytes {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.sum
}
