package wire

import (
	"context"
	"crypto/x509"
	"encoding/binary"
	"io"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/internal/bubbletest"
	"github.com/pico/pico/internal/checktest"
)

// noLogin lets every client in.
type noLogin struct{ Login }

func (noLogin) Connected(*x509.Certificate)       {}
func (noLogin) Check(*Route, int) error           { return nil }
func (noLogin) Principal() (auth.Principal, bool) { return auth.Principal{}, true }
func (noLogin) ExpectsToken() bool                { return false }

type noMetrics struct{}

func (noMetrics) Observe(time.Time, ...string) {}
func (noMetrics) CountError(...string)         {}

// lineCounter counts the lines of a log.
type lineCounter struct{ atomic.Int32 }

func (c *lineCounter) Write(line []byte) (int, error) {
	c.Add(1)
	return len(line), nil
}

type testServer struct {
	*Server
	t      *testing.T
	logged lineCounter
}

func newTestServer(t *testing.T, routes ...Route) *testServer {
	s := &testServer{t: t}
	s.Server = NewServer(1, 0, noMetrics{}, slog.New(slog.NewTextHandler(&s.logged, nil)))
	s.Routes, s.NewLogin = routes, func(*Client) Login { return noLogin{} }
	return s
}

// send opens a connection, sends data, and waits until the server can do no more.
func (s *testServer) send(data []byte) net.Conn {
	near, far := net.Pipe()
	var running sync.WaitGroup
	running.Go(func() { s.ServeConn(s.t.Context(), s.t.Context(), far, &Listener{}) })
	running.Go(func() { _, _ = near.Write(data) })
	s.t.Cleanup(running.Wait)
	synctest.Wait()
	return near
}

// framesOf numbers the requests from 0.
func framesOf(requests ...kmsg.Request) (frames []byte) {
	for i, req := range requests {
		frames = append(frames, kmsg.NewRequestFormatter().AppendRequest(nil, req, int32(i))...)
	}
	return frames
}

func wantEqual[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func wantClosed(t *testing.T, socket net.Conn) {
	t.Helper()
	_, err := socket.Read(make([]byte, 1))
	wantEqual(t, "the result of a read", err, io.EOF)
}

func TestOnlyOverlappingRequestsOverlapAndResponsesKeepTheirOrder(t *testing.T) {
	bubbletest.Run(t, func(t *testing.T) {
		var admitted atomic.Int32
		proceed := make(chan struct{})
		s := newTestServer(t,
			HandleEarly(0, 0, func(_ context.Context, _ *Call, req *kmsg.HeartbeatRequest) Reply {
				admitted.Add(1)
				return func(context.Context) kmsg.Response {
					<-proceed
					return req.ResponseKind()
				}
			}).Overlaps(),
			Handle(0, 0, func(_ context.Context, _ *Call, req *kmsg.ListGroupsRequest) kmsg.Response {
				<-proceed
				return req.ResponseKind()
			}))
		overlapping, ordinary := &kmsg.HeartbeatRequest{}, &kmsg.ListGroupsRequest{}
		socket := s.send(framesOf(overlapping, overlapping, ordinary, overlapping))
		for i, want := range []int32{2, 2, 2, 3} {
			synctest.Wait()
			wantEqual(t, "overlapping requests admitted", admitted.Load(), want)
			proceed <- struct{}{}
			response := make([]byte, 100)
			_, err := socket.Read(response)
			wantEqual(t, "the result of a read", err, nil)
			wantEqual(t, "the correlation id", int(binary.BigEndian.Uint32(response[sizeBytes:])), i)
		}
	})
}

type tally struct {
	requests int
	closed   chan<- int
}

func (t *tally) Close() { t.closed <- t.requests }

func TestStateBelongsToOneConnectionAndIsClosedWithIt(t *testing.T) {
	bubbletest.Run(t, func(t *testing.T) {
		closed := make(chan int, 2)
		s := newTestServer(t, Handle(0, 0, func(_ context.Context, c *Call, _ *kmsg.HeartbeatRequest) kmsg.Response {
			state := State[tally](c.Client)
			state.requests, state.closed = state.requests+1, closed
			return nil
		}))
		req := &kmsg.HeartbeatRequest{}
		first, second := s.send(framesOf(req, req, req)), s.send(framesOf(req))
		wantEqual(t, "states closed", len(closed), 0)
		_ = first.Close()
		wantEqual(t, "the first connection's requests", <-closed, 3)
		_ = second.Close()
		wantEqual(t, "the second connection's requests", <-closed, 1)
	})
}

func TestBadClientsCannotFloodTheLog(t *testing.T) {
	bubbletest.Run(t, func(t *testing.T) {
		s := newTestServer(t)
		for range 100 {
			wantClosed(t, s.send([]byte("POST")))
		}
		wantEqual(t, "lines logged", s.logged.Load(), logLineBurst)
	})
}

func TestAClaimedSizeTakesNoMemory(t *testing.T) {
	bubbletest.Run(t, func(t *testing.T) {
		s := newTestServer(t, Handle[*kmsg.ProduceRequest](0, 0, nil).UpTo(MaxFrameBytes).Overlaps())
		taken := func() int { return OverlappingFrameBytes - s.Memory.OverlappingFrames.Free() }
		socket := s.send(append(binary.BigEndian.AppendUint32(nil, MaxFrameBytes), 0, 0, 0, 0))
		wantEqual(t, "taken for nothing", taken(), 0)
		_, _ = socket.Write(make([]byte, 100<<10))
		synctest.Wait()
		wantEqual(t, "taken for 100 KiB", taken(), 256<<10)
	})
}

func TestResponsesThatAreReadyShareAWriteAndWaitForNoOther(t *testing.T) {
	bubbletest.Run(t, func(t *testing.T) {
		durable := map[string]chan struct{}{"early": make(chan struct{}), "late": make(chan struct{})}
		s := newTestServer(t, HandleEarly(0, 0, func(_ context.Context, c *Call, req *kmsg.HeartbeatRequest) Reply {
			c.Ready = func() bool {
				select {
				case <-durable[req.Group]:
					return true
				default:
					return false
				}
			}
			return func(context.Context) kmsg.Response {
				<-durable[req.Group]
				return req.ResponseKind()
			}
		}).Overlaps())
		early, late := &kmsg.HeartbeatRequest{Group: "early"}, &kmsg.HeartbeatRequest{Group: "late"}
		socket := s.send(framesOf(early, early, early, late))
		const responseBytes = sizeBytes + 4 + 2
		close(durable["early"])
		// A pipe has no writev, so the held responses and the one that releases them take a read each.
		responses := make([]byte, 100)
		wantEqual(t, "the bytes that were held", checktest.Must(socket.Read(responses)), 2*responseBytes)
		wantEqual(t, "the second correlation id", binary.BigEndian.Uint32(responses[responseBytes+sizeBytes:]), 1)
		wantEqual(t, "the bytes that followed them", checktest.Must(socket.Read(responses)), responseBytes)
		close(durable["late"])
		wantEqual(t, "the bytes in the last write", checktest.Must(socket.Read(responses)), responseBytes)
		wantEqual(t, "the last correlation id", binary.BigEndian.Uint32(responses[sizeBytes:]), 3)
	})
}
