package harness

import (
	"context"
	"io"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pico/pico/internal/checktest"
)

// LinkState is what a link does to bytes.
type LinkState string

// The states. Bytes that a link has held back arrive when it next lets bytes through, even if the sender has gone.
const (
	Clear   LinkState = "clear"
	Slow    LinkState = "slow"
	Stalled LinkState = "stalled"
	// Mute lets requests through, and holds responses back.
	Mute LinkState = "mute"
	// Cut closes every connection, and refuses new ones.
	Cut LinkState = "cut"
)

const (
	slowestHop = 300 * time.Millisecond
	// closeDelay is how long a server has to act on a request before it learns that its client has gone.
	closeDelay = 200 * time.Millisecond
)

// Link is a loopback proxy that can delay, hold back or cut the traffic through it.
type Link struct {
	Address string

	t         testing.TB
	distant   bool
	roundTrip atomic.Int64 // a time.Duration
	sent      atomic.Int64

	mu     sync.Mutex
	state  LinkState
	target string
	// strandings counts the calls of Strand.
	strandings int
	// changed is cancelled when the state changes.
	changed     context.Context
	change, cut context.CancelFunc
}

// StartLink returns a clear link to an address. It ends with the test.
func StartLink(t testing.TB, target string) *Link {
	t.Helper()
	return StartDistantLink(t, target, 0)
}

// StartDistantLink is [StartLink] for a link that adds a fixed time to each round trip, and does not limit bandwidth.
func StartDistantLink(t testing.TB, target string, roundTrip time.Duration) *Link {
	t.Helper()
	l := &Link{Address: FreeAddress(t), t: t, distant: roundTrip > 0, state: Clear, target: target}
	l.roundTrip.Store(int64(roundTrip))
	l.changed, l.change = context.WithCancel(context.Background())
	l.listen()
	t.Cleanup(func() { l.Set(Cut) })
	return l
}

func (l *Link) listen() {
	listener, err := net.Listen("tcp", l.Address)
	checktest.NoError(l.t, err)
	whole, cut := context.WithCancel(context.Background())
	l.cut = func() {
		_ = listener.Close()
		cut()
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go l.carry(whole, client)
		}
	}()
}

// SentBytes is how much the link has carried to its target.
func (l *Link) SentBytes() int64 { return l.sent.Load() }

// SetRoundTrip changes the time that a link from [StartDistantLink] adds, on its open connections too.
func (l *Link) SetRoundTrip(roundTrip time.Duration) {
	l.t.Helper()
	if !l.distant {
		l.t.Fatal("the link was started with no round trip")
	}
	l.roundTrip.Store(int64(roundTrip))
}

func (l *Link) oneWayDelay() time.Duration { return time.Duration(l.roundTrip.Load()) / 2 }

// Set changes the state.
func (l *Link) Set(state LinkState) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if state == Cut {
		l.cut()
	} else if l.state == Cut {
		l.listen()
	}
	l.change()
	l.state = state
	l.changed, l.change = context.WithCancel(context.Background())
}

// Strand makes the open connections discard all traffic but stay open, as after a silent failover. New connections work.
func (l *Link) Strand() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.strandings++
}

func (l *Link) strandedSince(strandings int) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.strandings > strandings
}

func (l *Link) look() (state LinkState, changed context.Context) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.state, l.changed
}

// Point sends new connections to another address.
func (l *Link) Point(target string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.target = target
}

func (l *Link) carry(whole context.Context, client net.Conn) {
	defer client.Close()
	l.mu.Lock()
	target, strandings := l.target, l.strandings
	l.mu.Unlock()
	ctx, end := context.WithCancel(whole)
	defer end()
	server, err := new(net.Dialer).DialContext(ctx, "tcp", target)
	if err != nil {
		return
	}
	defer server.Close()
	go func() {
		l.pump(ctx, countingWriter{server, &l.sent}, client, Stalled, strandings)
		time.AfterFunc(closeDelay, end)
	}()
	go func() {
		l.pump(ctx, client, server, Mute, strandings)
		end()
	}()
	<-ctx.Done()
}

// pump copies one direction of a connection. While it holds bytes back, it also holds back the connection's close.
func (l *Link) pump(ctx context.Context, to io.Writer, from net.Conn, holding LinkState, strandings int) {
	if l.distant {
		line, err := startDelayLine(to, l.oneWayDelay)
		if err != nil {
			l.t.Errorf("delay a link: %v", err)
			return
		}
		defer line.drain()
		to = line
	}
	for buffer := make([]byte, 64<<10); ; {
		n, err := from.Read(buffer)
		state, changed := l.look()
		for ; state == Stalled || state == holding; state, changed = l.look() {
			<-changed.Done()
		}
		if state == Slow {
			time.Sleep(rand.N(slowestHop))
		}
		if err != nil || ctx.Err() != nil {
			return
		}
		if l.strandedSince(strandings) {
			continue
		}
		if _, err := to.Write(buffer[:n]); err != nil {
			return
		}
	}
}

type countingWriter struct {
	to    io.Writer
	total *atomic.Int64
}

func (w countingWriter) Write(data []byte) (int, error) {
	n, err := w.to.Write(data)
	w.total.Add(int64(n))
	return n, err
}
