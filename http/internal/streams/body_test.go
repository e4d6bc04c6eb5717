package streams

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"testing"
	"time"

	"github.com/pico/pico/internal/bubbletest"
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

func upload(t *testing.T, s *Service, length int) (net.Conn, <-chan error) {
	conn, result := connect(t, func(w http.ResponseWriter, r *http.Request) error {
		body, err := s.ReadBody(w, r)
		if err == nil {
			body.Release()
		}
		return err
	})
	fmt.Fprintf(conn, "POST / HTTP/1.1\r\nHost: pico\r\nContent-Length: %d\r\n\r\n", length)
	return conn, result
}

func heldByAppends(s *Service) int64 {
	s.appends.mu.Lock()
	defer s.appends.mu.Unlock()
	return appendBudgetBytes - s.appends.free
}

func TestTricklingSenderIsCutOff(t *testing.T) {
	bubbletest.Run(t, func(t *testing.T) {
		s, began := New(t.Context(), Config{MaxRequestBytes: 32 << 20}), time.Now()
		conn, result := upload(t, s, 32<<20)
		for range 3 {
			time.Sleep(3 * time.Second)
			fmt.Fprint(conn, "x")
		}
		if spooled, _ := s.spools.Used(); heldByAppends(s)+spooled > firstBufferBytes {
			t.Errorf("a length that is only claimed holds %d bytes", heldByAppends(s)+spooled)
		}
		if err := <-result; !errors.Is(err, errTooSlow) || time.Since(began) != SendTimeout {
			t.Errorf("got %v after %s", err, time.Since(began))
		}
		if spooled, _ := s.spools.Used(); heldByAppends(s)+spooled != 0 {
			t.Errorf("%d bytes are still held", heldByAppends(s)+spooled)
		}
		_, _ = io.Copy(io.Discard, conn)
		time.Sleep(time.Second) // net/http lingers before it closes
	})
}

func TestSenderThatKeepsThePaceMayTakeLong(t *testing.T) {
	bubbletest.Run(t, func(t *testing.T) {
		conn, result := upload(t, New(t.Context(), Config{MaxRequestBytes: 32 << 20}), 8*paceBytes)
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
