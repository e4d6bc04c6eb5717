package produce

import (
	"sync"

	"github.com/pico/pico/engine/core"
)

// Connection is what the service keeps for one client's connection. The zero value is ready to use, by one goroutine
// at a time.
//
// Its batches are admitted in the order in which they came, whichever lanes of the log they take. While the first
// of them waits for its lane, the later ones queue here, and the connection's reader goes on reading.
type Connection struct {
	// gate is used only by the admissions, which run one at a time.
	gate   gate
	sender core.Sender

	mu sync.Mutex
	// queue has the steps that have not finished. While there are any, one goroutine runs them.
	queue  []func()
	runner sync.WaitGroup
}

// idle reports whether every step has finished, so that the caller may run the next step itself.
func (c *Connection) idle() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.queue) == 0
}

// enqueue runs a step after all the earlier ones.
func (c *Connection) enqueue(step func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.queue = append(c.queue, step)
	if len(c.queue) == 1 {
		c.runner.Go(func() {
			for next := step; next != nil; next = c.finishStep() {
				next()
			}
		})
	}
}

func (c *Connection) finishStep() (next func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.queue[0], c.queue = nil, c.queue[1:]
	if len(c.queue) == 0 {
		return nil
	}
	return c.queue[0]
}

// Close is for when the connection has ended. It waits until every queued step has finished.
func (c *Connection) Close() { c.runner.Wait() }
