package pgtest

import (
	"net"
	"net/url"
	"sync/atomic"
	"testing"

	"github.com/pico/pico/internal/checktest"
)

// Proxy stands between a test and its server, as a load balancer does.
type Proxy struct {
	// URL is the server's, with the proxy's address.
	URL string

	hangs atomic.Int64
}

// StartProxy returns a proxy for the server of a URL. It ends with the test.
func StartProxy(t testing.TB, serverURL string) *Proxy {
	t.Helper()
	u, err := url.Parse(serverURL)
	checktest.NoError(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	checktest.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	target := u.Host
	u.Host = listener.Addr().String()
	p := &Proxy{URL: u.String()}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go p.forward(client, target)
		}
	}()
	return p
}

// Hang makes the existing connections discard everything sent, but stay open. New connections work.
func (p *Proxy) Hang() { p.hangs.Add(1) }

func (p *Proxy) forward(client net.Conn, target string) {
	defer client.Close()
	hangs := p.hangs.Load()
	server, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	defer server.Close()
	pump := func(to, from net.Conn) {
		for buffer := make([]byte, 64<<10); ; {
			n, err := from.Read(buffer)
			if err != nil {
				return
			}
			if p.hangs.Load() == hangs {
				_, _ = to.Write(buffer[:n]) // the opposite pump notices a closed connection
			}
		}
	}
	go func() {
		pump(client, server)
		if p.hangs.Load() == hangs {
			_ = client.Close()
		}
	}()
	pump(server, client)
}
