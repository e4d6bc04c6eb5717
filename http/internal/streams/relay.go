package streams

import "github.com/pico/pico/broker/cluster"

// RelayPrefix is where a Durable Streams listener takes other nodes' requests in Pico's own dialect.
// That protocol reserves the paths under __ds, so the prefix hides no stream.
const RelayPrefix = "/__ds/pico"

// nativeURL is where a node answers other nodes in Pico's own dialect, even if it offers clients only Durable Streams.
func nativeURL(a cluster.Addresses) string {
	if a.HTTP == "" && a.Durable != "" {
		return a.Durable + RelayPrefix
	}
	return a.HTTP
}
