package kafka

import (
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// A connection takes no further request while it has so many, or they weigh so much.
	pipelineRequests = 256
	pipelineBytes    = 32 << 20

	// idleTime is Kafka's connections.max.idle.ms.
	idleTime = 10 * time.Minute
)

var errParkedInDemand = errors.New("its requests wait for other clients, and hold memory that is needed")

// pipeline is a connection's requests, from their first bytes to their responses.
//
// A request waits for its turn in the socket, where it costs nothing. Then its
// frame is read within one budget, and kept until another has room for it decoded.
// A response that can be far larger than its request waits for a third. Nobody
// waits for an earlier budget while holding a later one. A frame or a response that
// its client is slow to move goes to a spool, outside the budgets, and a connection that
// still sits on memory that others wait for is closed. So every wait ends.
type pipeline struct {
	calls    chan *call
	requests atomic.Int64 // that have begun to arrive, and are not answered
	bytes    atomic.Int64 // that the calls weigh
	answered chan struct{}
	// heldUp can be received from while the reader waits for the writer. That ends a
	// long poll, as a reader that is not reading cannot see that the client has left.
	heldUp chan struct{}

	produceMemory, otherMemory, responseMemory account

	parked                 atomic.Bool // the reply that is running
	idleTimer, parkedTimer *time.Timer
}

// call is an admitted request on its way from the reader to the writer.
type call struct {
	header
	began   time.Time
	reply   reply
	parked  bool
	account *account
	weight  charge
	done    chan struct{} // if set, closed once the reply has run
	// fetched is the response, if it has records.
	fetched *fetchResponse
}

// startPipeline returns what stops its timers.
func (c *conn) startPipeline() (stop func()) {
	c.calls, c.answered, c.heldUp = make(chan *call, pipelineRequests), make(chan struct{}, 1), make(chan struct{})
	c.produceMemory.budget, c.otherMemory.budget, c.responseMemory.budget = c.produceCalls, c.otherCalls, c.responses
	c.idleTimer = time.AfterFunc(idleTime, c.closeIfIdle)
	c.parkedTimer = time.AfterFunc(idleTime, c.closeIfParkedInDemand) // each parked reply resets it
	return func() {
		c.parked.Store(false) // in case its reply panicked
		c.idleTimer.Stop()
		c.parkedTimer.Stop()
	}
}

// awaitTurn counts a request that has begun to arrive, and waits until it may be read.
func (c *conn) awaitTurn(key kmsg.Key) error {
	c.requests.Add(1)
	c.awaitUnmuted()
	most := int64(pipelineRequests)
	if !c.login.done {
		most = 1
	}
	for c.requests.Load() > most || c.bytes.Load() >= pipelineBytes || key == kmsg.Produce && c.barrier != nil {
		select {
		case <-c.answered:
		case <-c.barrier:
			c.barrier = nil
		case c.heldUp <- struct{}{}:
		case <-c.listening.Done():
			return c.listening.Err()
		}
	}
	return nil
}

// free gives back the memory of a call whose reply has run. It may be called again.
func (c *conn) free(answered *call) {
	c.responseMemory.settle(&c.response)
	c.bytes.Add(-int64(answered.weight.bytes))
	answered.account.settle(&answered.weight)
	answered.fetched.release()
	answered.reply, answered.fetched = nil, nil
}

// retire ends a call that has been answered.
func (c *conn) retire(answered *call) {
	c.free(answered)
	if c.requests.Add(-1) == 0 {
		c.idleTimer.Reset(idleTime)
	}
	select {
	case c.answered <- struct{}{}:
	default:
	}
}

// reserve waits until the running reply may add so many bytes to its response. It
// fails only once the connection is closed.
func (c *conn) reserve(bytes int) bool {
	return c.responseMemory.add(c.open, &c.response, bytes) == nil
}

func (c *conn) inDemand() bool {
	return c.produceMemory.inDemand() || c.otherMemory.inDemand() || c.responseMemory.inDemand()
}

func (c *conn) closeIfIdle() {
	if c.requests.Load() == 0 {
		c.stopListening()
	}
}

func (c *conn) closeIfParkedInDemand() {
	switch {
	case !c.parked.Load():
	case c.inDemand():
		c.complain(slog.LevelInfo, "closing a Kafka connection", errParkedInDemand)
		c.stopListening()
	default:
		c.parkedTimer.Reset(stallTime)
	}
}
