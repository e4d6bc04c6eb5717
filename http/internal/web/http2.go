package web

import (
	"bufio"
	"bytes"
	"net"
	"net/http"
)

// This file saves two costs that net/http's HTTP/2 has for each small request.

// growStack makes the stack of an HTTP/2 request's goroutine as large as an append needs. Each request has a new
// goroutine, and growing a stack costs more the more calls are on it.
func growStack(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.ProtoMajor == 2 && r.Method == http.MethodPost {
			useStack(0)
		}
		next.ServeHTTP(w, r)
	})
}

//go:noinline
func useStack(at int) byte {
	var frame [10 << 10]byte
	return frame[at]
}

// A frameListener buffers the reads of HTTP/2 without TLS, for which net/http would make two system calls for each frame.
type frameListener struct{ net.Listener }

func (l frameListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if tcp, ok := conn.(*net.TCPConn); ok {
		return &frameConn{TCPConn: tcp}, nil
	}
	return conn, err
}

type frameConn struct {
	*net.TCPConn
	began bool
	// frames is nil unless the connection has begun as HTTP/2 does.
	frames *bufio.Reader
}

func (c *frameConn) Read(into []byte) (int, error) {
	if c.frames != nil {
		return c.frames.Read(into)
	}
	n, err := c.TCPConn.Read(into)
	if !c.began && bytes.HasPrefix(into[:n], []byte("PRI ")) {
		c.frames = bufio.NewReaderSize(c.TCPConn, 16<<10)
	}
	c.began = true
	return n, err
}
