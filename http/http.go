// Package http serves Pico's HTTP API and admin API over HTTP/1.1 and HTTP/2, with or without TLS. It only translates
// requests into calls on the broker and the group coordinator, and never imports kafka or meta. It is Pico's own, and
// not a promised API.
//
// A request passes through internal/web, which does the plumbing, to a dialect: internal/native or internal/durable.
// Both dialects call internal/topics, which uses internal/proxy for a partition that another node owns.
package http

import (
	"cmp"
	"context"
	"crypto/tls"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/http/internal/admin"
	"github.com/pico/pico/http/internal/durable"
	"github.com/pico/pico/http/internal/native"
	"github.com/pico/pico/http/internal/proxy"
	"github.com/pico/pico/http/internal/topics"
	"github.com/pico/pico/http/internal/web"
	"github.com/pico/pico/internal/budget"
	"github.com/pico/pico/metrics"
)

const (
	defaultMaxConnections = 50_000
	surplusConnections    = 1000
	maxAdminConnections   = 1000
	adminDrainTimeout     = 100 * time.Millisecond
)

// Config is what [Serve] needs.
type Config struct {
	// Scale sizes the budgets of memory.
	Scale  budget.Scale
	Broker *broker.Broker
	// TLS, if set, is required of every client.
	TLS *tls.Config
	// NodeCertificates, if set, lists in DER the certificates that the cluster's nodes have published.
	NodeCertificates func(context.Context) ([][]byte, error)
	// AllowedHosts are public host names that the node answers to while auth is off. "*" allows every name.
	AllowedHosts []string
	// MaxConnections limits connections, and separately reads in progress. Zero means 50,000.
	MaxConnections int
	// CORSOrigins may use the API from a browser. "*" allows every origin.
	CORSOrigins []string
	// MaxRequestBytes bounds the body of an append.
	MaxRequestBytes int64
	// LongPollTimeout and SSEMaxDuration are how long live reads last.
	LongPollTimeout, SSEMaxDuration time.Duration
	// Redirect responds with 307 for another node's partition, instead of forwarding the request.
	Redirect bool
	// DrainTimeout is how long requests may go on once the context has ended.
	DrainTimeout time.Duration
	// Metrics may be nil.
	Metrics *metrics.Node
	Logger  *slog.Logger
}

// Listeners has a listener for each dialect. Either may be nil.
type Listeners struct{ Pico, DurableStreams net.Listener }

// Serve serves the HTTP API. When ctx ends it closes the listeners, ends the live reads, finishes the other requests
// in progress, and returns nil.
func Serve(ctx context.Context, listeners Listeners, config Config) error {
	servers, ctx := errgroup.WithContext(ctx)
	service := topics.New(ctx, topics.Config{
		Broker: config.Broker, MaxRequestBytes: config.MaxRequestBytes, Scale: config.Scale, Logger: config.Logger,
		LongPollTimeout: config.LongPollTimeout, SSEMaxDuration: config.SSEMaxDuration,
		Proxy: proxy.Config{Redirect: config.Redirect, TLS: config.TLS, NodeCertificates: config.NodeCertificates},
	})
	if config.Metrics != nil {
		config.Metrics.WatchSpools("http", service.Bodies.Spools.Used)
	}
	guard, fail := config.Broker.Guard(), service.Errors.Fail
	authRequired := guard.Required()
	rejectsHost := func(r *http.Request) bool { return web.RejectsHost(authRequired, config.AllowedHosts, r) }
	limit := &web.ConnLimit{Max: int64(cmp.Or(config.MaxConnections, defaultMaxConnections)), Surplus: surplusConnections}
	start := func(listener net.Listener, dialect http.Handler) {
		if listener != nil {
			handler := web.GuardOrigins(config.CORSOrigins, rejectsHost, fail, limit.Enforce(fail, web.Authenticate(guard, fail, dialect)))
			if config.Metrics != nil {
				handler = measure(config.Metrics, handler)
			}
			server := web.NewServer(handler, config.TLS, limit, config.Logger)
			servers.Go(func() error { return web.Serve(ctx, listener, server, config.DrainTimeout) })
		}
	}
	start(listeners.Pico, native.New(service))
	start(listeners.DurableStreams, withRelay(service, durable.New(service)))
	return servers.Wait()
}

// AdminConfig is what [ServeAdmin] needs.
type AdminConfig = admin.Config

// ServeAdmin serves the probes, the metrics, the admin API and the dashboard. It ends as [Serve] does.
func ServeAdmin(ctx context.Context, listener net.Listener, config AdminConfig) error {
	server := web.NewServer(admin.New(ctx, config), config.TLS, &web.ConnLimit{Max: maxAdminConnections}, config.Logger)
	return web.Serve(ctx, listener, server, adminDrainTimeout)
}

// withRelay lets other nodes inspect, read and append to this node's partitions through its Durable Streams listener,
// which may be its only one. Listing, settings and trimming, which that protocol lacks, stay unavailable.
func withRelay(service *topics.Service, durable http.Handler) http.Handler {
	relayed := http.StripPrefix(proxy.RelayPrefix, native.New(service))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		name, prefixed := strings.CutPrefix(r.URL.Path, proxy.RelayPrefix+"/")
		isTopic := prefixed && name != "" && !strings.HasPrefix("/"+name, native.SettingsPrefix)
		isAppend := r.Method == http.MethodPost && r.Header["Pico-Trim-Seq"] == nil
		if isTopic && web.Proxied(r) && (isAppend || r.Method == http.MethodGet || r.Method == http.MethodHead) {
			relayed.ServeHTTP(w, r)
		} else {
			durable.ServeHTTP(w, r)
		}
	})
}
