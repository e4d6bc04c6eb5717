// Package streams is what every HTTP dialect does with a topic, whatever it calls
// its headers: find it, take in a body, append, read a page, and follow. It holds
// the memory of all requests to a budget.
package streams

import (
	"cmp"
	"context"
	"crypto/tls"
	"log"
	"log/slog"
	"runtime"
	"time"

	"golang.org/x/time/rate"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/internal/spool"
)

const (
	appendBudgetBytes = 64 << 20
	readBudgetBytes   = 32 << 20
	maxMeasuring      = 4
	// callTimeout bounds a wait for the catalog or the store.
	callTimeout = 30 * time.Second
)

// Config is what a [Service] is made from.
type Config struct {
	Broker *broker.Broker
	// MaxRequestBytes bounds a body.
	MaxRequestBytes int64
	// WayToSendMore is for a service whose bound is not the flag's.
	WayToSendMore string
	// LongPollTimeout and SSEMaxDuration are how long live reads last.
	LongPollTimeout, SSEMaxDuration time.Duration
	// Redirect sends a client to a partition's owner, instead of passing its request on.
	Redirect bool
	// TLS is the node's own, or nil.
	TLS *tls.Config
	// NodeCertificates, unless it is nil, lists in DER the certificates that the cluster's nodes have published.
	NodeCertificates func(context.Context) ([][]byte, error)
	Logger           *slog.Logger
}

// Service is safe for concurrent use, and dialects that share one share its budgets.
type Service struct {
	config Config
	// serving is over once live reads must end.
	serving context.Context
	// Slow readers must not hold up writers, so each have their own budget.
	appends, reads *budget
	// spools has the bytes of slow clients, so that no client's pace decides how long another waits for a budget.
	spools *spool.Space
	// measuring bounds the batches that are decompressed while their size, and so
	// their charge to the budget, is still unknown.
	measuring chan struct{}
	// routed has the exactly-once requests whose partition this node has chosen, and stored those that it has stored.
	routed, stored recent

	peers *peerTransport
	// quiet is for the errors of a proxied body, which its client sees.
	quiet *log.Logger
	// faults spaces out the log's lines about failed requests.
	faults rate.Sometimes
}

// New makes a service whose live reads end with serving.
func New(serving context.Context, config Config) *Service {
	config.Logger = cmp.Or(config.Logger, slog.Default())
	peers := newPeerTransport(peerTrust{config.TLS, config.NodeCertificates}, config.Logger)
	context.AfterFunc(serving, peers.CloseIdleConnections)
	return &Service{
		config: config, serving: serving, peers: peers, quiet: slog.NewLogLogger(slog.DiscardHandler, slog.LevelDebug),
		appends: newBudget(appendBudgetBytes), reads: newBudget(readBudgetBytes),
		spools:    spool.NewSpace(spool.MemoryBytes, spool.DiskBytes, config.Logger),
		faults:    rate.Sometimes{Interval: time.Second},
		measuring: make(chan struct{}, min(runtime.GOMAXPROCS(0), maxMeasuring)),
	}
}

// Spooled is how many bytes wait for slow clients.
func (s *Service) Spooled() (memory, disk int64) { return s.spools.Used() }
