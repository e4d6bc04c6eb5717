package http

import (
	"net/http"
	"slices"
	"strings"

	"github.com/pico/pico/http/internal/streams"
)

const anyOrigin = "*"

// guardOrigins lets the pages of some origins use next, and keeps all others from
// changing anything: any site can make its visitor's browser POST to loopback.
func guardOrigins(allowed []string, hosts hostRule, service *streams.Service, next http.Handler) http.Handler {
	protection, all := http.NewCrossOriginProtection(), slices.Contains(allowed, anyOrigin)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header, origin := w.Header(), r.Header.Get("Origin")
		welcome := all || slices.ContainsFunc(allowed, func(o string) bool { return strings.EqualFold(o, origin) })
		header.Set("Cross-Origin-Resource-Policy", "same-origin")
		switch {
		case all:
			header.Set("Cross-Origin-Resource-Policy", "cross-origin")
			origin = anyOrigin
		case len(allowed) > 0:
			header.Set("Vary", "Origin")
		}
		if welcome {
			header.Set("Access-Control-Allow-Origin", origin)
			header.Set("Access-Control-Expose-Headers", "*")
		}
		switch preflight := r.Method == http.MethodOptions && r.Header.Get("Access-Control-Request-Method") != ""; {
		case hosts.refuses(r):
			service.Fail(w, r, streams.ErrHost)
		case preflight && welcome:
			header.Set("Access-Control-Allow-Methods", "DELETE, GET, HEAD, PATCH, POST, PUT")
			header.Set("Access-Control-Allow-Headers", r.Header.Get("Access-Control-Request-Headers"))
			header.Set("Access-Control-Max-Age", "600")
			w.WriteHeader(http.StatusNoContent)
		case !welcome && (preflight || protection.Check(r) != nil):
			service.Fail(w, r, streams.ErrCrossOrigin)
		default:
			next.ServeHTTP(w, r)
		}
	})
}
