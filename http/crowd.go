package http

import (
	"context"
	"net"
	"net/http"
	"sync/atomic"

	"github.com/pico/pico/http/internal/streams"
)

const (
	defaultMaxConnections = 50_000
	// surplusConnections may stay long enough to be told why they cannot.
	surplusConnections  = 1000
	maxAdminConnections = 1000
)

// A crowd bounds the connections of a listener, and apart from those the reads under way, as
// HTTP/2 can have many wait on one connection.
type crowd struct {
	limit, surplus     int64
	connections, reads atomic.Int64
}

type surplusKey struct{}

func (c *crowd) count(server *http.Server) {
	server.ConnContext = func(ctx context.Context, conn net.Conn) context.Context {
		switch count := c.connections.Add(1); {
		case count <= c.limit:
			return ctx
		case count > c.limit+c.surplus:
			_ = conn.Close()
		}
		return context.WithValue(ctx, surplusKey{}, true)
	}
	tell := server.ConnState
	server.ConnState = func(conn net.Conn, state http.ConnState) {
		if tell(conn, state); state == http.StateClosed {
			c.connections.Add(-1)
		}
	}
}

func (c *crowd) bound(service *streams.Service, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		full := r.Context().Value(surplusKey{}) != nil
		if full {
			w.Header().Set("Connection", "close")
		} else if r.Method == http.MethodGet {
			full = c.reads.Add(1) > c.limit
			defer c.reads.Add(-1)
		}
		if full {
			service.Fail(w, r, streams.ErrBusy)
			return
		}
		next.ServeHTTP(w, r)
	})
}
