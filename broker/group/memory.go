package group

import (
	"fmt"
	"sync"

	"github.com/pico/pico/engine/core"
)

var errNoMemory = fmt.Errorf("%w: the memory for consumer groups is spent", core.ErrUnavailable)

// budget bounds one use of memory across groups. Nobody waits for it.
type budget struct {
	mutex sync.Mutex
	free  int
}

// take reports whether there was room. There always is for nothing.
func (b *budget) take(bytes int) bool {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	if bytes > max(b.free, 0) {
		return false
	}
	b.free -= bytes
	return true
}

// give takes a negative number for what turned out larger than was taken for it.
func (b *budget) give(bytes int) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	b.free += bytes
}

// grow reports whether r may hold so many more bytes.
func (c *Coordinator) grow(r *resident, bytes int) bool {
	bytes = max(bytes, 0) // what shrinks is given back once it has
	if !c.stateMemory.take(bytes) {
		return false
	}
	r.charged += bytes
	return true
}

// settle charges r for what it turns out to hold.
func (c *Coordinator) settle(r *resident, bytes int) {
	c.stateMemory.give(r.charged - bytes)
	r.charged = bytes
}
