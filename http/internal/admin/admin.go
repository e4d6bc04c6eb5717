// Package admin is what the admin listener serves: probes, metrics, profiles, the admin API, the dashboard, and the
// HTTP API under /api. It calls the broker, its cluster and guard, and the group coordinator.
package admin

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/cluster"
	"github.com/pico/pico/broker/group"
	"github.com/pico/pico/broker/topic"
	"github.com/pico/pico/client/adminapi"
	"github.com/pico/pico/http/internal/dashboard"
	"github.com/pico/pico/http/internal/native"
	"github.com/pico/pico/http/internal/proxy"
	"github.com/pico/pico/http/internal/topics"
	"github.com/pico/pico/http/internal/web"
	"github.com/pico/pico/metrics"
)

const (
	maxBodyBytes = 256 << 10
	callTimeout  = 10 * time.Second
	// maxLiveRead ends a live read before callTimeout would.
	maxLiveRead = 8 * time.Second
	// apiPrefix serves the HTTP API on this listener, because the dashboard may call only its own origin.
	apiPrefix = "/api"
)

// Config is what the handler is made from.
type Config struct {
	// Ready returns nil while the node is serving, and otherwise why not.
	Ready func() error
	// Broker returns nil until the node has one.
	Broker func() *broker.Broker
	// Groups is called only once Broker has returned a broker.
	Groups  func() *group.Coordinator
	Metrics *metrics.Node
	// TLS is the admin listener's. PeerTLS is the HTTP listener's, for calls to other nodes. Either may be nil.
	TLS, PeerTLS *tls.Config
	// NodeCertificates and AllowedHosts are the same as the HTTP listener's.
	NodeCertificates func(context.Context) ([][]byte, error)
	AllowedHosts     []string
	Logger           *slog.Logger

	// service may be called only once Broker has returned a broker.
	service func() *topics.Service
}

// A call is what a handler is given: one request, whose principal has passed the route's check, and the running node.
type call struct {
	*http.Request
	who        auth.Principal
	broker     *broker.Broker
	membership *cluster.Membership
	config     *Config
	// hungUp is closed when the client disconnects. It is for a handler that outlasts callTimeout.
	hungUp <-chan struct{}
}

type route struct {
	pattern string
	// operation must be allowed on the cluster, unless it is byResource.
	operation auth.Operation
	serve     func(http.ResponseWriter, call) error
}

// byResource marks a route whose handler passes the principal on to the broker or the guard, which authorize it.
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
		{"GET /admin/activity", auth.Describe, inJSON(http.StatusOK, listActivity)},
		{"GET /admin/contents/{name...}", byResource, inJSON(http.StatusOK, describeContents)},
		{"GET /admin/groups", byResource, inJSON(http.StatusOK, listGroups)},
		{"GET /admin/group", byResource, inJSON(http.StatusOK, describeGroup)},
		{"GET /admin/cluster", auth.Describe, inJSON(http.StatusOK, describeCluster)},
		{"GET /admin/nodes", auth.Describe, inJSON(http.StatusOK, listNodes)},
		{"POST /admin/nodes/{id}", auth.Alter, inJSON(http.StatusOK, setSlots)},
		{"GET /admin/streams/{name...}", byResource, inJSON(http.StatusOK, describePlacement)},
		{"POST /admin/transfer", auth.Alter, inJSON(http.StatusAccepted, transfer)},
		{"GET /admin/tokens", byResource, inJSON(http.StatusOK, listTokens)},
		{"POST /admin/tokens", byResource, inJSON(http.StatusCreated, issueToken)},
		{"DELETE /admin/tokens/{id...}", byResource, inJSON(http.StatusOK, revokeToken)},
		{"GET /admin/public", byResource, inJSON(http.StatusOK, listPublic)},
		{"PUT /admin/public", byResource, inJSON(http.StatusOK, setPublic)},
		{"GET /debug/pprof/{name}", auth.Alter, profile},
	}
}

type probe struct {
	Status string `json:"status"`
	Reason string `json:"reason,omitempty"`
}

// New returns the listener's handler. Only /health, /ready and the dashboard's files need no credential. Live reads
// end when serving ends.
func New(serving context.Context, config Config) http.Handler {
	config.service = sync.OnceValue(func() *topics.Service {
		service := topics.New(serving, topics.Config{
			Broker: config.Broker(), MaxRequestBytes: maxBodyBytes, TooLargeHint: "use the node's HTTP address",
			LongPollTimeout: maxLiveRead, SSEMaxDuration: maxLiveRead,
			Proxy: proxy.Config{TLS: config.PeerTLS, NodeCertificates: config.NodeCertificates}, Logger: config.Logger,
		})
		config.Metrics.WatchSpools("http", service.Bodies.Spools.Used)
		return service
	})
	mux := http.NewServeMux()
	for _, r := range routes() {
		mux.HandleFunc(r.pattern, func(w http.ResponseWriter, request *http.Request) { config.serve(w, request, r) })
	}
	mux.HandleFunc("GET /health", func(w http.ResponseWriter, _ *http.Request) {
		web.SendJSON(w, http.StatusOK, probe{Status: "ok"})
	})
	mux.HandleFunc("GET /ready", func(w http.ResponseWriter, _ *http.Request) {
		if err := config.Ready(); err != nil {
			web.SendJSON(w, http.StatusServiceUnavailable, probe{Status: "not_ready", Reason: err.Error()})
			return
		}
		web.SendJSON(w, http.StatusOK, probe{Status: "ready"})
	})
	mux.Handle("GET /{$}", dashboard.Handler())
	mux.Handle("GET /assets/{file}", dashboard.Handler())
	return http.NewCrossOriginProtection().Handler(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if strings.HasPrefix(request.URL.Path, apiPrefix+"/") { // the mux would clean the names of topics
			config.serve(w, request, route{operation: byResource, serve: serveAPI})
		} else {
			mux.ServeHTTP(w, request)
		}
	}))
}

func serveAPI(w http.ResponseWriter, c call) error {
	http.StripPrefix(apiPrefix, native.New(c.config.service())).ServeHTTP(w, c.Request)
	return nil
}

func (config Config) serve(w http.ResponseWriter, request *http.Request, r route) {
	b := config.Broker()
	if b == nil {
		fail(w, errStarting, error.Error)
		return
	}
	who, err := web.Identify(b.Guard(), request)
	switch {
	case web.RejectsHost(b.Guard().Required(), config.AllowedHosts, request):
		err = web.ErrHost
	case strings.HasSuffix(request.Header.Get("Sec-Fetch-Site"), "-site"): // even a GET could embed a record, or start a profile
		err = fmt.Errorf("%w: a page of another origin may not use this address", auth.ErrDenied)
	case who.Anonymous():
		err = auth.ErrUnauthenticated
	case err == nil && r.operation != byResource:
		who, err = who.WithClusterRight(r.operation)
	}
	if err == nil {
		ctx, cancel := context.WithTimeout(web.Identified(request, who), callTimeout)
		defer cancel()
		request.Body = http.MaxBytesReader(w, request.Body, maxBodyBytes)
		err = r.serve(w, call{request.WithContext(ctx), who, b, b.Cluster(), &config, request.Context().Done()})
	}
	if err != nil {
		fail(w, err, func(err error) string { return config.service().Errors.FaultMessage(who, err) })
	}
}

func inJSON[T any](status int, serve func(call) (T, error)) func(http.ResponseWriter, call) error {
	return func(w http.ResponseWriter, c call) error {
		body, err := serve(c)
		if err == nil {
			web.SendJSON(w, status, body)
		}
		return err
	}
}

func decode[T any](c call) (body T, _ error) {
	decoder := json.NewDecoder(c.Body)
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&body); err != nil {
		return body, fmt.Errorf("%w: the body must be a JSON object: %w", web.ErrBadRequest, err)
	}
	return body, nil
}

// number parses a query parameter within limits. It returns fallback if the parameter is absent.
func (c call) number(name string, fallback, least, most int) (int, error) {
	n, err := strconv.Atoi(cmp.Or(c.URL.Query().Get(name), strconv.Itoa(fallback)))
	if err != nil || n < least || n > most {
		return 0, fmt.Errorf("%w: %s must be from %d to %d", web.ErrBadRequest, name, least, most)
	}
	return n, nil
}

// text returns a query parameter, if it is text that the database accepts.
func (c call) text(name string) (string, error) {
	value := c.URL.Query().Get(name)
	if !utf8.ValidString(value) || strings.ContainsRune(value, 0) {
		return "", fmt.Errorf("%w: %s must be UTF-8 with no NUL", web.ErrBadRequest, name)
	}
	return value, nil
}

// topic finds a topic that the caller may describe.
func (c call) topic(path string) (*broker.Topic, error) {
	name, err := topic.NameOfPath("/" + strings.TrimPrefix(path, "/"))
	if err != nil {
		return nil, err
	}
	return c.broker.Topics().Find(c.Context(), c.who, auth.Describe, name)
}

var (
	errStarting  = errors.New("the node is starting")
	errNoProfile = errors.New("no such profile")
)

// errorTable has the errors that a retry would not fix.
var errorTable = web.ErrorTable{
	web.Row(http.StatusBadRequest, "bad_request", web.ErrBadRequest, topic.ErrInvalidName, auth.ErrInvalid, group.ErrInvalidID),
	web.Row(http.StatusUnauthorized, "unauthenticated", auth.ErrUnauthenticated),
	web.Row(http.StatusForbidden, "permission_denied", auth.ErrDenied, web.ErrHost),
	web.Row(http.StatusNotFound, "not_found", auth.ErrNotFound, group.ErrNoGroup, errNoProfile, broker.ErrNoTopic, cluster.ErrNoNode),
	web.Row(http.StatusConflict, "conflict", auth.ErrAuthOff, auth.ErrNameTaken, auth.ErrLimit, cluster.ErrNotUp, cluster.ErrAlone),
}

// fail responds with an error. An error that is not in the table is the node's fault: it gets a 503, with a message
// from explain.
func fail(w http.ResponseWriter, err error, explain func(error) string) {
	if errors.Is(err, auth.ErrUnauthenticated) {
		web.Challenge(w)
	}
	if status, code, found := errorTable.Find(err); found {
		web.SendJSON(w, status, adminapi.Error{Error: code, Message: auth.WithoutSecrets(err.Error())})
		return
	}
	w.Header().Set("Retry-After", "1")
	web.SendJSON(w, http.StatusServiceUnavailable, adminapi.Error{Error: "unavailable", Message: explain(err)})
}
