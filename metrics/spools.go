package metrics

import (
	"sync"

	"github.com/prometheus/client_golang/prometheus"
)

var spoolBytes = prometheus.NewDesc("pico_spool_bytes", "Bytes of requests and responses that wait for slow clients.", []string{"protocol", "place"}, nil)

// spools sums what each protocol's servers hold.
type spools struct {
	mu   sync.Mutex
	used map[string][]func() (memory, disk int64)
}

// WatchSpools adds a server's spools to those of its protocol.
func (n *Node) WatchSpools(protocol string, used func() (memory, disk int64)) {
	n.spools.mu.Lock()
	defer n.spools.mu.Unlock()
	if n.spools.used == nil {
		n.spools.used = map[string][]func() (int64, int64){}
	}
	n.spools.used[protocol] = append(n.spools.used[protocol], used)
}

func (*spools) Describe(out chan<- *prometheus.Desc) { out <- spoolBytes }

func (s *spools) Collect(out chan<- prometheus.Metric) {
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
