package server

import (
	"errors"
	"log/slog"
	"net"
	"strings"
	"testing"
)

func TestResolveKeepsToLoopbackUnlessAllowed(t *testing.T) {
	for address, want := range map[string]string{"LocalHost:1": "127.0.0.1:1", "127.0.0.2:1": "127.0.0.2:1", "[::1]:1": "[::1]:1"} {
		if got, err := resolve(address, false); err != nil || got.String() != want {
			t.Errorf("%s gave %v, %v; want %s", address, got, err, want)
		}
	}
	for _, address := range []string{":1", "0.0.0.0:1", "[::]:1", "192.0.2.1:1"} {
		if _, err := resolve(address, false); err == nil || !strings.Contains(err.Error(), "--insecure-allow-remote") {
			t.Errorf("%s gave %v, want a refusal", address, err)
		}
		if got, err := resolve(address, true); err != nil || got.String() != address {
			t.Errorf("%s gave %v, %v when allowed", address, got, err)
		}
	}
}

func listenOnIPv6(t *testing.T) net.Listener {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "[::1]:0")
	if err != nil {
		t.Skipf("this machine has no IPv6 loopback: %v", err)
	}
	t.Cleanup(func() { listener.Close() })
	return listener
}

// wantAccepts connects to each address, and then closes the listener.
func wantAccepts(t *testing.T, listener net.Listener, addresses ...string) {
	t.Helper()
	for _, address := range addresses {
		client, err := new(net.Dialer).DialContext(t.Context(), "tcp", address)
		if err != nil {
			t.Fatal(err)
		}
		conn, err := listener.Accept()
		if err != nil || conn.LocalAddr().String() != address {
			t.Fatalf("%s: accepted %v, %v", address, conn, err)
		}
		client.Close()
		conn.Close()
	}
	if err := listener.Close(); err != nil {
		t.Error(err)
	}
	if _, err := listener.Accept(); !errors.Is(err, net.ErrClosed) {
		t.Errorf("Accept after Close: %v", err)
	}
}

func TestJoinedListenersAcceptAsOne(t *testing.T) {
	var both [2]net.Listener
	for i := range both {
		var err error
		if both[i], err = new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"); err != nil {
			t.Fatal(err)
		}
	}
	wantAccepts(t, join(both[0], both[1]), both[1].Addr().String(), both[0].Addr().String())
}

func TestLoopbackMeansBothLoopbacks(t *testing.T) {
	listenOnIPv6(t)
	listener, err := listen(t.Context(), &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	wantAccepts(t, listener, "127.0.0.1:"+port, "[::1]:"+port)
}
