package wire

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/bits"
	"net"
	"os"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/internal/budget"
	"github.com/pico/pico/internal/spool"
)

const (
	sizeBytes = 4
	// startBytes is a frame's size, API key and version.
	startBytes = sizeBytes + 2 + 2
	// minFrameBytes is a key, a version and a correlation id.
	minFrameBytes = 2 + 2 + 4

	// aheadBytes is enough to read most requests in one system call.
	aheadBytes = 1024

	// growth is how many times larger a buffer may be than the bytes that have arrived.
	growth = 4

	// A frame or a response that takes its client longer than slowTime moves to a spool.
	slowTime = 500 * time.Millisecond

	// While others wait for memory that it holds, a client must send or read
	// 1/stallShare of its buffer in each stallTime, or its connection is closed.
	stallTime  = 2 * time.Second
	stallShare = 16
)

// transferTime is how long a client may take to send or to receive a frame.
func transferTime(size int) time.Duration {
	return 30*time.Second + time.Duration(size>>20)*2*time.Second
}

// frameStart is the first bytes of a frame.
type frameStart struct {
	size    int
	key     kmsg.Key
	version int16
}

// frameReader cuts a socket's bytes into frames. Ending a method's context does not interrupt a read by
// itself: the socket's read deadline must then be set too.
type frameReader struct {
	socket net.Conn
	spools *spool.Space
	ahead  []byte // read from the socket, and in no frame yet
	space  [aheadBytes]byte
	// largest is the largest frame so far. A client can claim any size for free, so buffers grow only in
	// proportion to the bytes that have arrived. Counting earlier frames lets a busy producer skip the growing.
	largest     int
	hasDeadline bool
}

// peek waits, for as long as it takes, until a frame starts.
func (r *frameReader) peek(ctx context.Context) (frameStart, error) {
	size, err := r.peekSize(ctx)
	if err != nil {
		return frameStart{}, err
	}
	if size < minFrameBytes || size > MaxFrameBytes {
		return frameStart{}, fmt.Errorf("%w: %q is not the size of a Kafka request, which is at most %d bytes; "+
			"this port takes no HTTP, and TLS only with --tls-certificate", ErrBadRequest, r.ahead[:sizeBytes], MaxFrameBytes)
	}
	if err := r.await(ctx, startBytes); err != nil {
		return frameStart{}, err
	}
	in := Scanner{rest: r.ahead[sizeBytes:]}
	return frameStart{size: size, key: kmsg.Key(in.int16()), version: in.int16()}, nil
}

// peekSize is peek for a frame with no header.
func (r *frameReader) peekSize(ctx context.Context) (int, error) {
	if err := r.await(ctx, sizeBytes); err != nil {
		return 0, err
	}
	return int(binary.BigEndian.Uint32(r.ahead)), nil
}

// nextIs reports whether a frame of that API has already begun to arrive.
func (r *frameReader) nextIs(key kmsg.Key) bool {
	in := Scanner{rest: r.ahead}
	in.take(sizeBytes)
	return kmsg.Key(in.int16()) == key && in.err == nil
}

func (r *frameReader) await(ctx context.Context, size int) error {
	for len(r.ahead) < size {
		if r.hasDeadline {
			if err := r.setDeadline(ctx, time.Time{}); err != nil {
				return err
			}
		}
		have := copy(r.space[:], r.ahead)
		n, err := r.socket.Read(r.space[have:])
		r.ahead = r.space[:have+n]
		if n == 0 && err != nil {
			return err
		}
	}
	return nil
}

// read fills f with the frame that peek saw, and returns the bytes after its size.
func (r *frameReader) read(ctx context.Context, f *frame, size int) ([]byte, error) {
	arrived := r.ahead[sizeBytes:]
	have := min(len(arrived), size)
	r.ahead = arrived[have:]
	// Reading a little past the end shows, with no further system call, whether another frame follows.
	wanted := size + startBytes
	if err := f.grow(ctx, min(wanted, growth*max(have, r.largest)), 0); err != nil {
		return nil, err
	}
	copy(f.bytes(), arrived[:have])

	var spent time.Duration // waiting for the client, and not for memory
	for slow := false; have < size; {
		if have == len(f.bytes()) {
			if err := f.grow(ctx, min(wanted, growth*have), have); err != nil {
				return nil, err
			}
		}
		buffer, timeout := f.bytes()[:min(wanted, len(f.bytes()))], stallTime
		if !slow && f.claim != nil {
			timeout = slowTime - spent
		}
		began := time.Now()
		n, err := r.receive(ctx, buffer[have:], min(size, len(buffer))-have, began.Add(timeout))
		have, spent = have+n, spent+time.Since(began)
		timedOut := errors.Is(err, os.ErrDeadlineExceeded)
		if timedOut && timeout < stallTime {
			slow = true
			have, err = r.receiveSlowly(ctx, f, have, size, time.Now().Add(transferTime(size)-spent))
		} else if timedOut && spent < transferTime(size) && (n >= len(buffer)/stallShare || !f.inDemand()) {
			err = nil
		}
		switch {
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case errors.Is(err, os.ErrDeadlineExceeded):
			return nil, fmt.Errorf("%w: it stalled after %d of %d bytes", ErrBadRequest, have, size)
		case err != nil:
			return nil, fmt.Errorf("%w: it was cut after %d of %d bytes: %w", ErrBadRequest, have, size, err)
		}
	}
	if have > size {
		r.ahead = r.space[:copy(r.space[:], f.bytes()[size:have])]
	}
	r.largest = max(r.largest, size)
	if spent >= slowTime {
		r.largest = 0 // a slow client's next buffer starts small again
	}
	return f.bytes()[:size], nil
}

// receiveSlowly releases f's memory, and acquires it again once the frame has arrived in a spool, or
// the spool is full. It returns how many bytes f then has.
func (r *frameReader) receiveSlowly(ctx context.Context, f *frame, have, size int, deadline time.Time) (int, error) {
	arrived := r.spools.New()
	defer arrived.Close()
	if _, err := arrived.Write(f.bytes()[:have]); errors.Is(err, spool.ErrFull) {
		return have, nil
	}
	f.release()
	if err := r.setDeadline(ctx, deadline); err != nil {
		return have, err
	}
	err := arrived.Fill(r.socket, int64(size))
	have = int(arrived.Size())
	switch {
	case err == nil && have < size:
		return have, io.ErrUnexpectedEOF
	case err != nil && !errors.Is(err, spool.ErrFull):
		return have, err
	}
	if err := f.grow(ctx, max(have, 1), 0); err != nil {
		return have, err
	}
	return io.ReadFull(arrived, f.bytes()[:have])
}

func (r *frameReader) receive(ctx context.Context, into []byte, least int, deadline time.Time) (int, error) {
	if err := r.setDeadline(ctx, deadline); err != nil {
		return 0, err
	}
	return io.ReadAtLeast(r.socket, into, least)
}

// setDeadline checks ctx afterwards, because it may have overwritten the deadline that was meant to interrupt a read.
func (r *frameReader) setDeadline(ctx context.Context, deadline time.Time) error {
	r.hasDeadline = !deadline.IsZero()
	if err := r.socket.SetReadDeadline(deadline); err != nil {
		return err
	}
	return ctx.Err()
}

// Frame buffers come in powers of two. The smallest are outside any budget: a
// connection has one frame at a time, and small requests should never wait.
const (
	smallestClass = 12 // 4 KiB
	largestClass  = 25 // 32 MiB; larger buffers have their exact size, and are not pooled
)

var framePools [largestClass + 1]sync.Pool

// frame is the memory of the request that a connection is reading or admitting.
type frame struct {
	budget *budget.Budget
	claim  *budget.Claim // nil while the frame is outside the budget
	buffer *[]byte
}

func (f *frame) bytes() []byte { return *f.buffer }

// grow moves the first keep bytes to a buffer of at least size, once the budget allows it.
func (f *frame) grow(ctx context.Context, size, keep int) error {
	class := max(classOf(size), smallestClass)
	if class > smallestClass {
		if f.claim == nil {
			f.claim = f.budget.Claim()
		}
		if err := f.claim.Resize(ctx, 1<<class); err != nil {
			return err
		}
	}
	var larger *[]byte
	if class <= largestClass {
		size = 1 << class
		larger, _ = framePools[class].Get().(*[]byte)
	}
	if larger == nil {
		larger = new(make([]byte, size))
	}
	if f.buffer != nil {
		copy(*larger, f.bytes()[:keep])
		recycle(f.buffer)
	}
	f.buffer = larger
	return nil
}

// inDemand reports whether another connection is waiting for memory that f holds.
func (f *frame) inDemand() bool { return f.claim != nil && f.budget.HasWaiters() }

func (f *frame) release() {
	if f.claim != nil {
		f.claim.Release()
		f.claim = nil
	}
	if f.buffer != nil {
		recycle(f.buffer)
		f.buffer = nil
	}
}

func classOf(size int) int { return bits.Len(uint(size - 1)) }

func recycle(buffer *[]byte) {
	if class := classOf(len(*buffer)); class <= largestClass {
		framePools[class].Put(buffer)
	}
}
