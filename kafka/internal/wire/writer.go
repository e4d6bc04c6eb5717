package wire

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/internal/piece"
	"github.com/pico/pico/internal/spool"
)

const (
	// maxPooledResponseBytes keeps a rare, large response from staying in memory.
	maxPooledResponseBytes = 256 << 10
	// tlsRecordBytes is the most that TLS puts in one record. Each write costs at least a record and a system call.
	tlsRecordBytes = 16 << 10
	// maxHeldBytes bounds the responses that share one write.
	maxHeldBytes = 8 << 10
	lingerTime   = 100 * time.Millisecond
)

var (
	errUnencodable = errors.New("a field is too long for the response's version")

	responsePool  = sync.Pool{New: func() any { return new([]byte) }}
	tlsRecordPool = sync.Pool{New: func() any { return new([tlsRecordBytes]byte) }}
)

// Spliced is a response that encodes itself, so that large parts of it reach the socket without being copied.
type Spliced interface {
	kmsg.Response
	// Splice appends the small fields to dst, and returns that as encoded. The pieces are the whole
	// response: encoded, cut where the large parts belong, with those parts in between.
	Splice(dst []byte) (encoded []byte, pieces piece.List)
	// Retain is called when a slow client's response must stay in memory. It reports whether there is room.
	Retain() bool
	// InDemand reports whether the response holds memory that another request would have to wait for.
	InDemand() bool
	// Release is called once, when the pieces are not needed any more. It is told if one of their files has failed.
	Release(unreadable bool)
}

// writer is the goroutine that runs a connection's replies and sends their responses.
type writer struct {
	client   *Client
	pipeline *pipeline
	// failed is set after a failed write. Replies still run, because a client that has closed its socket may
	// have left requests in it.
	failed bool
	// next, unless nil, has been taken from the pipeline. held is the responses that will be sent together with its own.
	next *Call
	held []byte
}

// run returns once the reader has ended, and every call is retired.
func (w *writer) run() {
	for {
		call := w.next
		if w.next = nil; call == nil {
			call = <-w.pipeline.calls
		}
		if call == nil {
			return
		}
		if w.client.open.Err() == nil {
			w.answer(call)
		}
		w.pipeline.retire(call)
	}
}

func (w *writer) answer(call *Call) {
	defer w.client.containPanic()
	var response kmsg.Response
	if call.route != nil {
		response = w.runReply(call)
	}
	var err error
	switch {
	case w.failed || w.client.open.Err() != nil: // an aborted connection's socket may not be closed yet
	case call.route == nil:
		size := len(call.token)
		err = w.transmit(call, piece.List{{Bytes: binary.BigEndian.AppendUint32(nil, uint32(size))}, {Bytes: call.token}}, size)
	case response != nil:
		err = w.send(call, response)
	}
	call.unreadable = errors.Is(err, piece.ErrUnreadable)
	if errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, errUnencodable) || call.unreadable {
		w.client.Drop(err)
	}
	w.failed = w.failed || err != nil
}

// runReply runs a call's second phase, and returns nil if the call has no response.
func (w *writer) runReply(call *Call) kmsg.Response {
	ctx := w.client.open
	if call.route.parked {
		ctx = w.client.listening
		w.pipeline.parked.Store(true)
		w.pipeline.parkedTimer.Reset(stallTime)
	}
	if call.route.timed {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, cmp.Or(call.route.timeout, call.Timeout))
		defer cancel()
	}
	response := call.reply(ctx)
	w.client.server.metrics.Observe(call.began, call.Key.Name())
	w.pipeline.parked.Store(false)
	if call.replied != nil {
		close(call.replied)
	}
	call.spliced, _ = response.(Spliced)
	return response
}

func (w *writer) send(call *Call, response kmsg.Response) error {
	scratch := responsePool.Get().(*[]byte)
	defer responsePool.Put(scratch)
	response.SetVersion(call.version)
	encoded := slices.Grow((*scratch)[:0], call.response.bytes)
	encoded = binary.BigEndian.AppendUint32(append(encoded, 0, 0, 0, 0), uint32(call.correlationID))
	if response.IsFlexible() && call.route.otherVersions == nil {
		encoded = append(encoded, 0) // no tagged fields
	}
	var pieces piece.List
	if call.spliced != nil {
		encoded, pieces = call.spliced.Splice(encoded)
	} else {
		encoded = response.AppendTo(encoded)
		pieces = piece.List{{Bytes: encoded}}
	}
	if cap(encoded) <= maxPooledResponseBytes {
		*scratch = encoded
	}
	size := pieces.Size() - sizeBytes
	if encoded == nil || size > math.MaxInt32 {
		return fmt.Errorf("answer %s v%d: %w", call.Key.Name(), call.version, errUnencodable)
	}
	binary.BigEndian.PutUint32(pieces[0].Bytes, uint32(size))
	if call.Ready != nil && call.spliced == nil && len(w.held)+size < maxHeldBytes && w.nextIsReady() {
		w.held = append(w.held, encoded...)
		return nil
	}
	if len(w.held) > 0 {
		pieces, size, w.held = slices.Insert(pieces, 0, piece.Piece{Bytes: w.held}), size+len(w.held), nil
	}
	return w.transmit(call, pieces, size)
}

// nextIsReady reports whether another response can follow with no wait. One write of the log often ends several requests.
func (w *writer) nextIsReady() bool {
	select {
	case w.next = <-w.pipeline.calls:
		return w.next != nil && w.next.Ready != nil && w.next.Ready()
	default:
		return false
	}
}

// transmit sends a response, within the time that a request of that size has to arrive.
func (w *writer) transmit(call *Call, pieces piece.List, size int) error {
	began, socket := time.Now(), w.client.socket
	if secure, ok := socket.(*tls.Conn); ok {
		if size > tlsRecordBytes {
			defer cork(secure.NetConn())()
		}
	} else {
		if err := socket.SetWriteDeadline(began.Add(slowTime)); err != nil {
			return err
		}
		if err := sendPieces(socket, &pieces); !errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		}
	}
	rest := &unsent{socket: socket, pipeline: w.pipeline, call: call, size: size, pieces: pieces}
	return rest.transmit(began, w.client.server.Memory.Spools)
}

// linger lets the last responses reach the client. Closing a socket that has unread bytes resets it, which
// discards the bytes that have not been sent.
func (w *writer) linger() {
	socket := w.client.socket
	if half, ok := socket.(interface{ CloseWrite() error }); ok && half.CloseWrite() == nil {
		_ = socket.SetReadDeadline(time.Now().Add(lingerTime))
		_, _ = io.Copy(io.Discard, socket)
	}
}

// unsent is the part of a response that is sent through a small buffer. With TLS that is the whole response.
// Without TLS it is the part that the client has not read within slowTime.
//
// TLS cannot continue after a write has timed out. So a timer checks the client's progress, and moves the
// write deadline only to disconnect the client.
type unsent struct {
	socket   net.Conn
	pipeline *pipeline
	call     *Call
	size     int // of the whole response

	mu sync.Mutex
	// The bytes in spooled come before those in pieces.
	spooled *spool.Spool
	pieces  piece.List
	slow    bool
	sent    int // since the last check
	writing int // the bytes that are read, and may not be written yet
	timer   *time.Timer
}

func (u *unsent) transmit(began time.Time, spools *spool.Space) error {
	if err := u.socket.SetWriteDeadline(began.Add(transferTime(u.size))); err != nil {
		return err
	}
	u.mu.Lock()
	u.spooled, u.timer = spools.New(), time.AfterFunc(slowTime-time.Since(began), u.checkProgress)
	u.mu.Unlock()
	defer u.close()
	buffer := tlsRecordPool.Get().(*[tlsRecordBytes]byte)
	defer tlsRecordPool.Put(buffer)
	_, err := io.CopyBuffer(struct{ io.Writer }{u.socket}, u, buffer[:]) // a socket's ReadFrom would ignore the buffer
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
	u.sent, u.writing = u.sent+u.writing, n // the copy reads again only after it has written the last piece
	return n, err
}

// checkProgress runs after slowTime, and then after each stallTime.
func (u *unsent) checkProgress() {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.timer == nil {
		return
	}
	spliced := u.call.spliced
	keep := u.sent > u.size/stallShare || !u.pipeline.inDemand() && (spliced == nil || !spliced.InDemand())
	if !u.slow {
		u.slow, keep = true, u.moveToSpool()
	}
	u.sent = 0
	if keep {
		u.timer.Reset(stallTime)
	} else {
		_ = u.socket.SetWriteDeadline(time.Now()) // it fails only if the socket is closed
	}
}

// moveToSpool moves the bytes to a spool, and releases the call's memory. If no spool has room, the bytes stay
// in memory, and moveToSpool reports whether the budgets allow that.
func (u *unsent) moveToSpool() bool {
	if _, err := u.pieces.WriteTo(u.spooled); err != nil {
		return u.call.spliced == nil || u.call.spliced.Retain()
	}
	u.pipeline.release(u.call)
	return true
}

func (u *unsent) close() {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.timer.Stop()
	u.timer = nil
	u.spooled.Close()
}
