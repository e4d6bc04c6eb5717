package http

import (
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/pico/pico/http/internal/native"
	"github.com/pico/pico/http/internal/web"
	"github.com/pico/pico/metrics"
)

var operations = map[string]string{
	http.MethodPut: "create", http.MethodPost: "append", http.MethodGet: "read",
	http.MethodHead: "inspect", http.MethodDelete: "delete", http.MethodPatch: "configure",
}

// operationOf returns a request's label in the metrics. Live reads have their own, because their duration is not a
// latency.
func operationOf(r *http.Request) string {
	operation, known := operations[r.Method]
	switch {
	case !known:
		return "other"
	case r.Method == http.MethodGet && r.URL.Path == "/":
		return "list"
	case r.Method == http.MethodGet && strings.HasPrefix(r.URL.Path, native.SettingsPrefix):
		return "inspect"
	case r.Method == http.MethodGet && isLive(r):
		return "follow"
	}
	return operation
}

func isLive(r *http.Request) bool {
	return web.HasParameter(r.URL, "live") || web.MediaType(r.Header.Get("Accept")) == "text/event-stream"
}

// measure records the metrics of requests. A forwarded request is counted only by the node that received it first.
func measure(node *metrics.Node, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !web.Proxied(r) {
			operation := operationOf(r)
			defer node.HTTP.Observe(time.Now(), operation)
			w = &measuredWriter{w, node, operation, operation == "read" || operation == "follow"}
		}
		next.ServeHTTP(w, r)
	})
}

type measuredWriter struct {
	http.ResponseWriter
	node       *metrics.Node
	operation  string
	hasRecords bool
}

func (w *measuredWriter) WriteHeader(status int) {
	if status >= http.StatusBadRequest {
		w.hasRecords = false
		w.node.HTTP.CountError(w.operation, strconv.Itoa(status))
	}
	w.ResponseWriter.WriteHeader(status)
}

func (w *measuredWriter) Write(data []byte) (int, error) {
	n, err := w.ResponseWriter.Write(data)
	if w.hasRecords {
		w.node.CountSent(n)
	}
	return n, err
}

// Unwrap is for [http.ResponseController].
func (w *measuredWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
