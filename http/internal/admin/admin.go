// Package admin is what the admin listener serves.
package admin

import (
	"encoding/json"
	"io"
	"net/http"

	"github.com/pico/pico/internal/broker"
)

type probe struct {
	Status string `json:"status"`
	Reason string `json:"reason,omitempty"`
}

// New returns the handler of /health, which says that the process is up, and of
// /ready, which says what ready does. It also serves the admin API, and the stream API's description,
// for which the API's own address has no path to spare.
func New(ready func() error, serving func() *broker.Broker, openAPI string) http.Handler {
	mux := http.NewServeMux()
	addRoutes(mux, serving)
	mux.HandleFunc("GET /openapi.yaml", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/yaml")
		_, _ = io.WriteString(w, openAPI) // it fails only if the client has gone
	})
	mux.HandleFunc("GET /health", func(w http.ResponseWriter, _ *http.Request) {
		answer(w, http.StatusOK, probe{Status: "ok"})
	})
	mux.HandleFunc("GET /ready", func(w http.ResponseWriter, _ *http.Request) {
		if err := ready(); err != nil {
			answer(w, http.StatusServiceUnavailable, probe{Status: "not_ready", Reason: err.Error()})
			return
		}
		answer(w, http.StatusOK, probe{Status: "ready"})
	})
	return http.NewCrossOriginProtection().Handler(mux)
}

func answer[T any](w http.ResponseWriter, status int, body T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // it fails only if the client has gone
}
