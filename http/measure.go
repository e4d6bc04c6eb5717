package http

import (
	"net/http"
	"strconv"
	"time"

	"github.com/pico/pico/internal/metrics"
)

var operations = map[string]string{
	http.MethodPut: "create", http.MethodPost: "append", http.MethodGet: "read", http.MethodHead: "inspect", http.MethodDelete: "delete", http.MethodPatch: "configure",
}

// operationOf sets live reads apart, as they last for as long as they like.
func operationOf(r *http.Request) string {
	operation, known := operations[r.Method]
	switch {
	case !known:
		return "other"
	case r.Method == http.MethodGet && r.URL.Path == "/":
		return "list"
	case r.Method == http.MethodGet && r.URL.Query().Has("live"):
		return "follow"
	}
	return operation
}

func measure(calls metrics.Calls, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		operation := operationOf(r)
		defer calls.Done(time.Now(), operation)
		next.ServeHTTP(measuredWriter{w, calls, operation}, r)
	})
}

type measuredWriter struct {
	http.ResponseWriter
	calls     metrics.Calls
	operation string
}

func (w measuredWriter) WriteHeader(status int) {
	if status >= http.StatusBadRequest {
		w.calls.Failed(w.operation, strconv.Itoa(status))
	}
	w.ResponseWriter.WriteHeader(status)
}

// Unwrap is for [http.ResponseController].
func (w measuredWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
