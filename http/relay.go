package http

import (
	"net/http"
	"strings"

	"github.com/pico/pico/http/internal/native"
	"github.com/pico/pico/http/internal/streams"
)

// withRelay lets other nodes inspect, read and append to this node's partitions through its Durable Streams
// listener, which may be its only one. Listing, settings and trimming, which that protocol lacks, stay out of reach.
func withRelay(service *streams.Service, durable http.Handler) http.Handler {
	relayed := http.StripPrefix(streams.RelayPrefix, native.New(service))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		name, prefixed := strings.CutPrefix(r.URL.Path, streams.RelayPrefix+"/")
		isTopic := prefixed && name != "" && !strings.HasPrefix("/"+name, native.SettingsPrefix)
		isAppend := r.Method == http.MethodPost && r.Header["Pico-Trim-Seq"] == nil
		if isTopic && streams.PassedOn(r) && (isAppend || r.Method == http.MethodGet || r.Method == http.MethodHead) {
			relayed.ServeHTTP(w, r)
		} else {
			durable.ServeHTTP(w, r)
		}
	})
}
