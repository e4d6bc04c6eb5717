package wire

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/pico/pico/internal/budget"
	"github.com/pico/pico/internal/wake"
)

const (
	// A connection reads no further request while it has this many in progress, or they use this much memory.
	pipelineRequests = 256
	pipelineBytes    = 32 << 20

	// IdleTime is Kafka's connections.max.idle.ms.
	IdleTime = 10 * time.Minute

	// OwnBytes is how much a connection may use outside each shared budget, so that small requests and
	// responses never wait.
	OwnBytes = 64 << 10
)

var errParkedInDemand = errors.New("its long polls or group joins hold memory that other connections are waiting for")

// pipeline is what a connection's reader and writer share: the queue of calls between them, and the calls' memory.
type pipeline struct {
	calls    chan *Call
	requests atomic.Int64 // how many have begun to arrive, and are not answered
	bytes    atomic.Int64 // the calls' estimated memory
	// answered wakes the reader. For readerBlocked, see [Call.ReaderBlocked].
	answered, readerBlocked chan struct{}

	overlapping, other, responses account

	parked                 atomic.Bool // the running reply belongs to a route that parks
	idleTimer, parkedTimer *time.Timer
}

func newPipeline(c *Client, m *Memory) *pipeline {
	p := &pipeline{calls: make(chan *Call, pipelineRequests), answered: make(chan struct{}, 1), readerBlocked: make(chan struct{})}
	p.overlapping.budget, p.other.budget, p.responses.budget = m.OverlappingCalls, m.OtherCalls, m.Responses
	p.idleTimer = time.AfterFunc(IdleTime, func() {
		if p.requests.Load() == 0 {
			c.stopListening()
		}
	})
	p.parkedTimer = time.AfterFunc(IdleTime, func() { // each parked reply resets it
		switch {
		case !p.parked.Load():
		case p.inDemand():
			c.Drain(errParkedInDemand)
		default:
			p.parkedTimer.Reset(stallTime)
		}
	})
	return p
}

func (p *pipeline) stopTimers() {
	p.parked.Store(false) // in case the reply panicked
	p.idleTimer.Stop()
	p.parkedTimer.Stop()
}

// release returns the memory of a call whose reply has run. It may be called again.
func (p *pipeline) release(c *Call) {
	c.response.release()
	p.bytes.Add(-int64(c.request.bytes))
	c.request.release()
	if c.spliced != nil {
		c.spliced.Release(c.unreadable)
	}
	c.reply, c.Ready, c.spliced = nil, nil, nil
}

// retire ends a call that has been answered.
func (p *pipeline) retire(c *Call) {
	p.release(c)
	if p.requests.Add(-1) == 0 {
		p.idleTimer.Reset(IdleTime)
	}
	wake.Notify(p.answered)
}

// inDemand reports whether another connection is waiting for memory that this one holds.
func (p *pipeline) inDemand() bool {
	return p.overlapping.inDemand() || p.other.inDemand() || p.responses.inDemand()
}

// account is one connection's use of a budget.
type account struct {
	budget *budget.Budget
	own    atomic.Int64 // how much of OwnBytes is in use
	claims atomic.Int64 // how many charges have a claim on the budget
}

func (a *account) inDemand() bool { return a.claims.Load() > 0 && a.budget.HasWaiters() }

// charge is the memory of one request or one response.
type charge struct {
	account    *account
	bytes, own int
	claim      *budget.Claim // covers bytes - own
}

// add waits until the charge may grow by bytes. The charge must be released even after an error.
func (c *charge) add(ctx context.Context, bytes int) error {
	a := c.account
	c.bytes += bytes
	if c.claim == nil {
		if a.own.Load()+int64(bytes) <= OwnBytes {
			a.own.Add(int64(bytes))
			c.own += bytes
			return nil
		}
		c.claim = a.budget.Claim()
		defer a.claims.Add(1) // only after the wait: a connection that is just waiting blocks nobody
	}
	return c.claim.Resize(ctx, c.bytes-c.own)
}

func (c *charge) release() {
	if c.own > 0 {
		c.account.own.Add(-int64(c.own))
	}
	if c.claim != nil {
		c.claim.Release()
		c.account.claims.Add(-1)
	}
	*c = charge{}
}
