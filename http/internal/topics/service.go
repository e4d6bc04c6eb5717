// Package topics has the operations on topics and partitions that both HTTP dialects share: create, append, append
// exactly once, read, and follow. It calls the broker, and uses package web for bodies and responses and package proxy
// for partitions that another node owns. It knows no dialect's header names or formats.
package topics

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"runtime"
	"time"

	"golang.org/x/time/rate"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/http/internal/proxy"
	"github.com/pico/pico/http/internal/web"
	"github.com/pico/pico/internal/budget"
	"github.com/pico/pico/internal/spool"
)

const (
	// Appends and reads have separate budgets, so that slow readers cannot hold up writers.
	appendBudgetBytes  = 64 << 20
	readBudgetBytes    = 32 << 20
	awaitedBudgetBytes = 16 << 20
	maxMeasuring       = 4
	// callTimeout limits a wait for the database or the store.
	callTimeout = 30 * time.Second
)

// Config is what a [Service] is made from.
type Config struct {
	Broker *broker.Broker
	// MaxRequestBytes limits a body. TooLargeHint replaces the advice to raise --max-request-size.
	MaxRequestBytes int64
	TooLargeHint    string
	// LongPollTimeout and SSEMaxDuration are how long live reads last.
	LongPollTimeout, SSEMaxDuration time.Duration
	// Scale sizes the budgets of memory.
	Scale budget.Scale
	// Proxy says how to reach other nodes.
	Proxy  proxy.Config
	Logger *slog.Logger
}

// Service finds and creates topics, and hands a dialect the parts that work on them. It is safe for
// concurrent use. Dialects that share a Service share its memory budgets.
type Service struct {
	Bodies *web.Bodies
	Reader *Reader
	Sender *Sender
	Dedup  *Dedup
	Errors *Errors

	broker *broker.Broker
	router *proxy.Router
}

// New makes a service. Its live reads end when serving ends.
func New(serving context.Context, config Config) *Service {
	b, logger := config.Broker, cmp.Or(config.Logger, slog.Default())
	spools := spool.NewSpace(int64(config.Scale.Of(spool.MemoryBytes)), spool.DiskBytes, logger)
	reader := &Reader{
		memory: web.NewMemory(config.Scale.Of(readBudgetBytes)), measuring: make(chan struct{}, min(runtime.GOMAXPROCS(0), maxMeasuring)),
		serving: serving, pollTimeout: config.LongPollTimeout,
	}
	return &Service{
		Bodies: &web.Bodies{
			MaxBytes: config.MaxRequestBytes, TooLargeHint: cmp.Or(config.TooLargeHint, "raise --max-request-size"),
			Memory: web.NewMemory(config.Scale.Of(appendBudgetBytes)), AwaitedMemory: web.NewMemory(config.Scale.Of(awaitedBudgetBytes)), Spools: spools,
		},
		Reader: reader,
		Sender: &Sender{reader: reader, spools: spools, maxFollow: config.SSEMaxDuration, logger: logger},
		Dedup:  &Dedup{broker: b, memory: reader.memory},
		Errors: &Errors{guard: b.Guard(), logger: logger, warnings: rate.Sometimes{Interval: time.Second}},
		broker: b,
		router: proxy.New(serving, b.Cluster(), config.Proxy, logger),
	}
}

// Caller returns the principal who made the request.
func (s *Service) Caller(r *http.Request) auth.Principal { return web.Caller(s.broker.Guard(), r) }
