package metrics

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// WatchCertificate adds the metric of a node that has TLS.
func (n *Node) WatchCertificate(expiry func() time.Time) {
	n.registry.MustRegister(prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "pico_tls_certificate_expiry_timestamp_seconds", Help: "When the node's TLS certificate expires, or its issuer's if that is sooner.",
	}, func() float64 { return float64(expiry().Unix()) }))
}
