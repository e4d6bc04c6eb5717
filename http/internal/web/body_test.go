package web

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/internal/bubbletest"
	"github.com/pico/pico/internal/checktest"
	"github.com/pico/pico/internal/spool"
)

// pipeListener has one connection, in memory, so that its deadlines follow the fake clock.
type pipeListener chan net.Conn

func (l pipeListener) Accept() (net.Conn, error) {
	if conn, ok := <-l; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (pipeListener) Close() error   { return nil }
func (pipeListener) Addr() net.Addr { return &net.UnixAddr{} }

// connect returns a connection to handle, and what handle will return.
func connect(t *testing.T, handle func(http.ResponseWriter, *http.Request) error) (net.Conn, <-chan error) {
	client, server := net.Pipe()
	t.Cleanup(func() { client.Close() })
	listener, result := make(pipeListener, 1), make(chan error, 1)
	listener <- server
	close(listener)
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { result <- handle(w, r) })
	_ = (&http.Server{Handler: handler, ReadTimeout: SendTimeout}).Serve(listener)
	return client, result
}

func upload(t *testing.T, s *Bodies, length int) (net.Conn, <-chan error) {
	conn, result := connect(t, func(w http.ResponseWriter, r *http.Request) error {
		body, err := s.Read(w, r)
		if err == nil {
			body.Release()
		}
		return err
	})
	fmt.Fprintf(conn, "POST / HTTP/1.1\r\nHost: pico\r\nContent-Length: %d\r\n\r\n", length)
	return conn, result
}

func newBodies() *Bodies {
	return &Bodies{MaxBytes: 32 << 20, Memory: NewMemory(64 << 20), Spools: spool.NewSpace(spool.MemoryBytes, spool.DiskBytes, slog.Default())}
}

func heldByAppends(s *Bodies) int64 { return int64(s.Memory.limit - s.Memory.budget.Free()) }

func TestTricklingSenderIsCutOff(t *testing.T) {
	bubbletest.Run(t, func(t *testing.T) {
		s, began := newBodies(), time.Now()
		conn, result := upload(t, s, 32<<20)
		for range 3 {
			time.Sleep(3 * time.Second)
			fmt.Fprint(conn, "x")
		}
		if spooled, _ := s.Spools.Used(); heldByAppends(s)+spooled > firstBufferBytes {
			t.Errorf("a length that is only claimed holds %d bytes", heldByAppends(s)+spooled)
		}
		if err := <-result; !errors.Is(err, ErrTooSlow) || time.Since(began) != SendTimeout {
			t.Errorf("got %v after %s", err, time.Since(began))
		}
		if spooled, _ := s.Spools.Used(); heldByAppends(s)+spooled != 0 {
			t.Errorf("%d bytes are still held", heldByAppends(s)+spooled)
		}
		_, _ = io.Copy(io.Discard, conn)
		time.Sleep(time.Second) // net/http lingers before it closes
	})
}

func TestSenderThatKeepsThePaceMayTakeLong(t *testing.T) {
	bubbletest.Run(t, func(t *testing.T) {
		conn, result := upload(t, newBodies(), 8*paceBytes)
		for range 8 {
			time.Sleep(SendTimeout - time.Second)
			_, _ = conn.Write(make([]byte, paceBytes))
		}
		if err := <-result; err != nil {
			t.Error(err)
		}
	})
}

func TestReaderMustKeepThePace(t *testing.T) {
	bubbletest.Run(t, func(t *testing.T) {
		conn, result := connect(t, func(w http.ResponseWriter, _ *http.Request) error {
			_, err := PacedWriter(w).Write(make([]byte, 8*paceBytes))
			return err
		})
		fmt.Fprint(conn, "GET / HTTP/1.1\r\nHost: pico\r\n\r\n")
		for range 8 {
			time.Sleep(ReceiveTimeout / 4)
			if _, err := io.CopyN(io.Discard, conn, paceBytes/2); err != nil {
				t.Fatal(err)
			}
		}
		if err := <-result; !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("got %v, want a timeout", err)
		}
	})
}

func TestSlowUploadsDoNotHoldUpOthers(t *testing.T) {
	bubbletest.Run(t, func(t *testing.T) {
		const size, seconds = 10 << 20, 20
		s, piece := newBodies(), make([]byte, size/seconds)
		var senders sync.WaitGroup
		for range 10 {
			conn, result := upload(t, s, size)
			senders.Go(func() {
				began := time.Now()
				for range seconds {
					time.Sleep(time.Second)
					_, _ = conn.Write(piece)
				}
				if err := <-result; err != nil || time.Since(began) != seconds*time.Second {
					t.Errorf("a slow upload got %v after %s", err, time.Since(began))
				}
			})
		}
		time.Sleep(seconds * time.Second * 3 / 4)
		began := time.Now()
		conn, result := upload(t, s, size)
		_, _ = conn.Write(make([]byte, size))
		if err := <-result; err != nil || time.Since(began) > 0 {
			t.Errorf("a fast upload got %v after %s", err, time.Since(began))
		}
		senders.Wait()
	})
}

func TestAnAppendDoesNotWaitForTheMemoryOfThoseThatWaitForIt(t *testing.T) {
	bubbletest.Run(t, func(t *testing.T) {
		const size = 1 << 20
		s := &Bodies{MaxBytes: size, Memory: NewMemory(size), AwaitedMemory: NewMemory(size)}
		read := make(chan int64, 5)
		start := func(name string, sequence int64) (release func()) {
			var body *Body
			go func() {
				r := httptest.NewRequest(http.MethodPost, "/t", bytes.NewReader(make([]byte, size)))
				body = checktest.Must(s.ReadFromWriter(httptest.NewRecorder(), r, core.Writer{Name: name, Sequence: sequence}))
				checktest.NoError(t, body.Reserve(t.Context(), size))
				read <- sequence
			}()
			synctest.Wait()
			return func() {
				synctest.Wait()
				body.Release()
			}
		}
		began := time.Now()
		third, other, first, second := start("p", 2), start("other", 100), start("p", 0), start("p", 1)
		checktest.Equal(t, "the requests that have their memory", []int64{<-read, <-read, int64(len(read))}, []int64{2, 0, 0})
		first()
		checktest.Equal(t, "the next", <-read, 1)
		second()
		third()
		checktest.Equal(t, "the last", <-read, 100)
		other()
		checktest.Equal(t, "the wait", time.Since(began), 0)
		checktest.Equal(t, "what is free, and the producers", []int{s.Memory.budget.Free(), s.AwaitedMemory.budget.Free(), len(s.sequences.inProgress)},
			[]int{size, size, 0})
	})
}
