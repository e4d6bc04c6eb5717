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
	"github.com/pico/pico/internal/printable"
)

const (
	// mostGroups bounds the series of lag. Those with the most are shown.
	mostGroups = 1000
	// Measuring reads every group's offsets, so it rests this many times as long as it took.
	restPerWork     = 20
	longestMeasure  = time.Minute
	longestLagsKept = 5 * time.Minute
)

var (
	lag    = prometheus.NewDesc("pico_group_lag", "Offsets that a group has yet to commit, in the partitions of this node.", []string{"group"}, nil)
	lagAge = prometheus.NewDesc("pico_group_lag_age_seconds", "The age of this node's figures of lag. It is absent while they cannot be read.", nil, nil)
)

// lagMeter measures when a scrape asks, and may outlast it.
type lagMeter struct {
	mu     sync.Mutex
	latest []prometheus.Metric
	// readAt is when latest was read, or zero if that failed.
	readAt   time.Time
	restEnds time.Time
	// measured is nil unless that is under way.
	measured chan struct{}
}

// read returns the last figures if new ones are not due, or do not come before ctx ends.
func (m *lagMeter) read(ctx context.Context, w *Sources) []prometheus.Metric {
	m.mu.Lock()
	if m.measured == nil && !time.Now().Before(m.restEnds) {
		m.measured = make(chan struct{})
		go m.measure(context.WithoutCancel(ctx), w)
	}
	measured := m.measured
	if m.mu.Unlock(); measured != nil {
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
	ctx, cancel := context.WithTimeout(ctx, longestMeasure)
	defer cancel()
	began := time.Now()
	lags, err := w.lags(ctx)
	m.mu.Lock()
	defer m.mu.Unlock()
	close(m.measured)
	m.latest, m.readAt, m.measured, m.restEnds = lags, began, nil, time.Now().Add(min(restPerWork*time.Since(began), longestLagsKept))
	if err != nil { // the rest is short, as the figures are wanted as soon as the database is back
		m.readAt, m.restEnds = time.Time{}, time.Now().Add(time.Since(began))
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
	for _, group := range groups[:min(len(groups), mostGroups)] {
		found = append(found, prometheus.MustNewConstMetric(lag, prometheus.GaugeValue, float64(lags[group]), printable.Name(group)))
	}
	return found, nil
}
