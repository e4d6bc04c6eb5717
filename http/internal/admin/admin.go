// Package admin is what the admin listener serves.
package admin

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/cluster"
	"github.com/pico/pico/broker/group"
	"github.com/pico/pico/http/internal/dashboard"
	"github.com/pico/pico/http/internal/native"
	"github.com/pico/pico/http/internal/streams"
	"github.com/pico/pico/metrics"
)

const (
	// MaxBodyBytes bounds a request's.
	MaxBodyBytes = 256 << 10
	callTimeout  = 10 * time.Second
	// LongestWait ends a live read within that.
	LongestWait = 8 * time.Second
	// streamsPrefix leads to the stream API, which a page may reach only at its own origin.
	streamsPrefix = "/api"
)

// Config is what the handler is made from.
type Config struct {
	// Ready returns nil while the node is serving, and otherwise why not.
	Ready func() error
	// Broker returns nil until the node has one.
	Broker func() *broker.Broker
	// Groups and Streams are called only after that.
	Groups      func() *group.Coordinator
	Streams     func() *streams.Service
	Metrics     *metrics.Node
	RefusesHost func(*auth.Guard, *http.Request) bool
}

// A call is one request to a node that serves, by a principal that has its route's right.
type call struct {
	*http.Request
	who     auth.Principal
	broker  *broker.Broker
	members *cluster.Membership
	config  *Config
	// hungUp is for a call that may take longer than its context allows.
	hungUp <-chan struct{}
}

type route struct {
	pattern string
	// right is needed on the cluster, unless it is byResource.
	right auth.Operation
	serve func(http.ResponseWriter, call) error
}

// byResource is for a route that hands its principal to the broker or the guard, which check it.
const byResource auth.Operation = 0

func routes() []route {
	return []route{
		{"GET /openapi.yaml", byResource, func(w http.ResponseWriter, _ call) error {
			w.Header().Set("Content-Type", "application/yaml")
			_, _ = io.WriteString(w, native.OpenAPI) // it fails only if the client has gone
			return nil
		}},
		{"GET /metrics", auth.Describe, func(w http.ResponseWriter, c call) error {
			c.config.Metrics.Handler().ServeHTTP(w, c.Request)
			return nil
		}},
		{"GET /admin/activity", auth.Describe, inJSON(http.StatusOK, call.activity)},
		{"GET /admin/contents/{name...}", byResource, inJSON(http.StatusOK, call.contents)},
		{"GET /admin/groups", byResource, inJSON(http.StatusOK, call.groups)},
		{"GET /admin/group", byResource, inJSON(http.StatusOK, call.group)},
		{"GET /admin/cluster", auth.Describe, inJSON(http.StatusOK, call.cluster)},
		{"GET /admin/nodes", auth.Describe, inJSON(http.StatusOK, call.nodes)},
		{"POST /admin/nodes/{id}", auth.Alter, inJSON(http.StatusOK, call.setSlots)},
		{"GET /admin/streams/{name...}", byResource, inJSON(http.StatusOK, call.stream)},
		{"POST /admin/transfer", auth.Alter, inJSON(http.StatusAccepted, call.transfer)},
		{"GET /admin/tokens", byResource, inJSON(http.StatusOK, call.tokens)},
		{"POST /admin/tokens", byResource, inJSON(http.StatusCreated, call.issueToken)},
		{"DELETE /admin/tokens/{id...}", byResource, inJSON(http.StatusOK, call.revokeToken)},
		{"GET /admin/public", byResource, inJSON(http.StatusOK, call.public)},
		{"PUT /admin/public", byResource, inJSON(http.StatusOK, call.setPublic)},
		{"GET /debug/pprof/{name}", auth.Alter, profile},
	}
}

type probe struct {
	Status string `json:"status"`
	Reason string `json:"reason,omitempty"`
}

// New returns the handler of the admin API, and of what needs no credential: /health, which says
// that the process is up, /ready, and the dashboard's own files.
func New(config Config) http.Handler {
	mux := http.NewServeMux()
	for _, r := range routes() {
		mux.HandleFunc(r.pattern, func(w http.ResponseWriter, request *http.Request) { config.serve(w, request, r) })
	}
	mux.HandleFunc("GET /health", func(w http.ResponseWriter, _ *http.Request) {
		streams.SendJSON(w, http.StatusOK, probe{Status: "ok"})
	})
	mux.HandleFunc("GET /ready", func(w http.ResponseWriter, _ *http.Request) {
		if err := config.Ready(); err != nil {
			streams.SendJSON(w, http.StatusServiceUnavailable, probe{Status: "not_ready", Reason: err.Error()})
			return
		}
		streams.SendJSON(w, http.StatusOK, probe{Status: "ready"})
	})
	mux.Handle("GET /{$}", dashboard.Handler())
	mux.Handle("GET /assets/{file}", dashboard.Handler())
	return http.NewCrossOriginProtection().Handler(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if strings.HasPrefix(request.URL.Path, streamsPrefix+"/") { // the mux would clean the names of topics
			config.serve(w, request, route{right: byResource, serve: serveStreams})
		} else {
			mux.ServeHTTP(w, request)
		}
	}))
}

func serveStreams(w http.ResponseWriter, c call) error {
	http.StripPrefix(streamsPrefix, native.New(c.config.Streams())).ServeHTTP(w, c.Request)
	return nil
}

func (config Config) serve(w http.ResponseWriter, request *http.Request, r route) {
	b := config.Broker()
	if b == nil {
		fail(w, errStarting, error.Error)
		return
	}
	who, err := streams.Identify(b.Guard(), request)
	switch {
	case config.RefusesHost(b.Guard(), request):
		err = streams.ErrHost
	case strings.HasSuffix(request.Header.Get("Sec-Fetch-Site"), "-site"): // even a GET could embed a record, or start a profile
		err = fmt.Errorf("%w: a page of another origin may not use this address", auth.ErrDenied)
	case who.Anonymous():
		err = auth.ErrUnauthenticated
	case err == nil && r.right != byResource:
		who, err = who.WithClusterRight(r.right)
	}
	if err == nil {
		ctx, cancel := context.WithTimeout(streams.Identified(request, who), callTimeout)
		defer cancel()
		request.Body = http.MaxBytesReader(w, request.Body, MaxBodyBytes)
		err = r.serve(w, call{request.WithContext(ctx), who, b, b.Cluster(), &config, request.Context().Done()})
	}
	if err != nil {
		fail(w, err, func(err error) string { return config.Streams().FaultMessage(who, err) })
	}
}

func inJSON[T any](status int, serve func(call) (T, error)) func(http.ResponseWriter, call) error {
	return func(w http.ResponseWriter, c call) error {
		body, err := serve(c)
		if err == nil {
			streams.SendJSON(w, status, body)
		}
		return err
	}
}

func decode[T any](c call) (body T, _ error) {
	decoder := json.NewDecoder(c.Body)
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&body); err != nil {
		return body, fmt.Errorf("%w: the body must be a JSON object: %w", errBadRequest, err)
	}
	return body, nil
}
