package kafka

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"github.com/pico/pico/internal/spool"
)

// recordBytes is the most that TLS puts in a record. Each write is at least one, and a system call.
const recordBytes = 16 << 10

var recordBuffers = sync.Pool{New: func() any { return new([recordBytes]byte) }}

// unsent is the rest of a response that is sent through a small buffer: all of it with TLS, and
// otherwise what the client has not taken within slowTime.
//
// TLS cannot go on after a write has timed out. So a timer looks at the client's progress, and
// moves the deadline only to give the client up.
type unsent struct {
	conn *conn
	call *call
	size int // of the whole response

	mu sync.Mutex
	// The bytes in spooled come before those in pieces.
	spooled *spool.Spool
	pieces  net.Buffers
	slow    bool
	taken   int // since the timer last looked
	timer   *time.Timer
}

// transmit sends the bytes of a response that was begun at a time.
func (u *unsent) transmit(began time.Time) error {
	if err := u.conn.socket.SetWriteDeadline(began.Add(transferTime(u.size))); err != nil {
		return err
	}
	u.mu.Lock()
	u.spooled, u.timer = u.conn.spools.New(), time.AfterFunc(slowTime-time.Since(began), u.look)
	u.mu.Unlock()
	defer u.close()

	buffer := recordBuffers.Get().(*[recordBytes]byte)
	defer recordBuffers.Put(buffer)
	_, err := io.CopyBuffer(struct{ io.Writer }{u.conn.socket}, u, buffer[:]) // a socket's ReadFrom would ignore the buffer
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return fmt.Errorf("the client is not reading its responses: %w", err)
	}
	return err
}

func (u *unsent) Read(into []byte) (int, error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	n, err := u.spooled.Read(into)
	if errors.Is(err, io.EOF) {
		n, err = u.pieces.Read(into)
	}
	u.taken += n
	return n, err
}

// look runs after slowTime, and then after each stallTime.
func (u *unsent) look() {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.timer == nil {
		return
	}
	keep := u.taken > u.size/stallShare || !u.conn.inDemand() && !u.call.fetched.inDemand()
	if !u.slow {
		u.slow, keep = true, u.setAside()
	}
	if u.taken = 0; keep {
		u.timer.Reset(stallTime)
	} else {
		_ = u.conn.socket.SetWriteDeadline(time.Now()) // it fails only on a socket that is closed
	}
}

// setAside moves the bytes to a spool, and gives back the memory that the call holds. If no spool has
// room they stay where they are, and it reports whether the budgets can pay for that.
func (u *unsent) setAside() bool {
	if _, err := u.pieces.WriteTo(u.spooled); err != nil {
		return u.call.fetched.pinAll()
	}
	u.conn.free(u.call)
	return true
}

func (u *unsent) close() {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.timer.Stop()
	u.timer = nil
	u.spooled.Close()
}
