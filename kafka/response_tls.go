package kafka

import (
	"bufio"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

// recordBytes is the most that TLS puts in a record. Each write is at least one, and a system call.
const recordBytes = 16 << 10

var recordBuffers = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, recordBytes) }}

// transmitEncrypted is [conn.transmit] for TLS, which cannot go on after a write has timed out. So
// a timer looks at the client's progress, and only to give it up moves the deadline.
func (c *conn) transmitEncrypted(pieces net.Buffers, size int) error {
	if err := c.socket.SetWriteDeadline(time.Now().Add(transferTime(size))); err != nil {
		return err
	}
	watch := &progress{socket: c.socket}
	defer watch.start(func(sent int64) bool { return sent <= int64(size/stallShare) && c.inDemand() })()
	out := recordBuffers.Get().(*bufio.Writer)
	defer recordBuffers.Put(out)
	defer out.Reset(nil)
	out.Reset(watch)
	for _, piece := range pieces {
		_, _ = out.Write(piece) // Flush returns its error
	}
	err := out.Flush()
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return fmt.Errorf("the client is not reading its responses: %w", err)
	}
	return err
}

// progress counts what a socket has taken.
type progress struct {
	socket net.Conn
	sent   atomic.Int64
}

func (p *progress) Write(data []byte) (written int, err error) {
	for written < len(data) && err == nil {
		var n int
		n, err = p.socket.Write(data[written:min(written+4*recordBytes, len(data))])
		p.sent.Add(int64(n))
		written += n
	}
	return written, err
}

// start asks after each stallTime whether what was sent in it is too little, and then ends the writing.
func (p *progress) start(tooLittle func(sent int64) bool) (stop func()) {
	var mutex sync.Mutex
	var timer *time.Timer
	mutex.Lock()
	defer mutex.Unlock()
	timer = time.AfterFunc(stallTime, func() {
		mutex.Lock()
		defer mutex.Unlock()
		switch {
		case timer == nil:
		case tooLittle(p.sent.Swap(0)):
			_ = p.socket.SetWriteDeadline(time.Now()) // it fails only on a socket that is closed
		default:
			timer.Reset(stallTime)
		}
	})
	return func() {
		mutex.Lock()
		defer mutex.Unlock()
		timer.Stop()
		timer = nil
	}
}
