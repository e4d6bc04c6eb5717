package web

import (
	"context"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/pico/pico/broker/auth"
)

const anyOrigin = "*"

// GuardOrigins lets web pages from the allowed origins use next. It keeps all other pages from changing anything,
// since any site can make its visitor's browser POST to loopback. It also fails a request if rejectsHost says so.
func GuardOrigins(allowed []string, rejectsHost func(*http.Request) bool, fail FailFunc, next http.Handler) http.Handler {
	protection, all := http.NewCrossOriginProtection(), slices.Contains(allowed, anyOrigin)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header, origin := w.Header(), r.Header.Get("Origin")
		permitted := all || slices.ContainsFunc(allowed, func(o string) bool { return strings.EqualFold(o, origin) })
		header.Set("Cross-Origin-Resource-Policy", "same-origin")
		switch {
		case all:
			header.Set("Cross-Origin-Resource-Policy", "cross-origin")
			origin = anyOrigin
		case len(allowed) > 0:
			header.Set("Vary", "Origin")
		}
		if permitted {
			header.Set("Access-Control-Allow-Origin", origin)
			header.Set("Access-Control-Expose-Headers", "*")
		}
		switch preflight := r.Method == http.MethodOptions && r.Header.Get("Access-Control-Request-Method") != ""; {
		case rejectsHost(r):
			fail(w, r, ErrHost)
		case preflight && permitted:
			header.Set("Access-Control-Allow-Methods", "DELETE, GET, HEAD, PATCH, POST, PUT")
			header.Set("Access-Control-Allow-Headers", r.Header.Get("Access-Control-Request-Headers"))
			header.Set("Access-Control-Max-Age", "600")
			w.WriteHeader(http.StatusNoContent)
		case !permitted && (preflight || protection.Check(r) != nil):
			fail(w, r, ErrCrossOrigin)
		default:
			next.ServeHTTP(w, r)
		}
	})
}

// privateSuffixes are the domains in which nobody can register a name.
var privateSuffixes = []string{".localhost", ".local", ".internal", ".svc", ".home.arpa"}

// RejectsHost protects a node with auth off from DNS rebinding. A web page whose own host name has been pointed at the
// node would count as the same origin, and could read and write. With TLS, the certificate check stops that.
func RejectsHost(authRequired bool, allowed []string, r *http.Request) bool {
	if authRequired || r.TLS != nil || Proxied(r) { // a forwarded request has the first node's host name
		return false
	}
	name := strings.ToLower(strings.TrimSuffix((&url.URL{Host: r.Host}).Hostname(), "."))
	if _, err := netip.ParseAddr(name); err == nil || !strings.Contains(name, ".") {
		return false
	}
	return !slices.ContainsFunc(privateSuffixes, func(suffix string) bool { return strings.HasSuffix(name, suffix) }) &&
		!slices.ContainsFunc(allowed, func(host string) bool { return host == "*" || strings.EqualFold(host, name) })
}

// Identify returns the principal of a request's bearer token, or the anonymous principal if it has no token.
func Identify(guard *auth.Guard, r *http.Request) (auth.Principal, error) {
	client, _ := netip.ParseAddrPort(r.RemoteAddr) // an invalid address matches no host in an ACL
	given := r.Header["Authorization"]
	if len(given) == 0 {
		return guard.Anonymous(client.Addr())
	}
	scheme, token, _ := strings.Cut(given[0], " ")
	if len(given) > 1 || !strings.EqualFold(scheme, "Bearer") {
		token = ""
	}
	return guard.Bearer(strings.TrimSpace(token), client.Addr())
}

// Challenge sets the header that a 401 response needs.
func Challenge(w http.ResponseWriter) { w.Header().Set("WWW-Authenticate", `Bearer realm="pico"`) }

type callerKey struct{}

type caller struct {
	who auth.Principal
	// authorization is the caller's header, for requests to other nodes on the caller's behalf.
	authorization []string
}

// Identified returns r's context with its principal attached.
func Identified(r *http.Request, who auth.Principal) context.Context {
	return context.WithValue(r.Context(), callerKey{}, caller{who, r.Header["Authorization"]})
}

// Authenticate passes on only the requests that have a principal. It cancels a read when its credential ends.
func Authenticate(guard *auth.Guard, fail FailFunc, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		who, err := Identify(guard, r)
		if err != nil {
			fail(w, r, err)
			return
		}
		ctx := Identified(r, who)
		if r.Method == http.MethodGet {
			var cancel context.CancelCauseFunc
			ctx, cancel = context.WithCancelCause(ctx)
			defer cancel(nil)
			defer who.OnEnd(func() { cancel(auth.ErrUnauthenticated) })()
		}
		next.ServeHTTP(w, r.WithContext(ctx))
	})
}

// Caller returns the request's principal. If auth is required and none was attached, the result has no rights.
func Caller(guard *auth.Guard, r *http.Request) auth.Principal {
	if !guard.Required() {
		return auth.Trusted()
	}
	return callerOf(r.Context()).who
}

// Authorization returns the Authorization header of the request that ctx belongs to.
func Authorization(ctx context.Context) []string { return callerOf(ctx).authorization }

func callerOf(ctx context.Context) caller {
	c, _ := ctx.Value(callerKey{}).(caller)
	return c
}
