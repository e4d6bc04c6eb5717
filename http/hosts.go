package http

import (
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/pico/pico/http/internal/streams"
)

// privateSuffixes end the names that nobody can register.
var privateSuffixes = []string{".localhost", ".local", ".internal", ".svc", ".home.arpa"}

// A hostRule keeps a node that asks for no credentials from web pages whose own name has been
// pointed at it, which a browser would let read and write as the same origin. With TLS such a
// name fails the certificate.
type hostRule struct {
	open    bool // the node asks for no credentials
	allowed []string
}

func (h hostRule) refuses(r *http.Request) bool {
	if !h.open || r.TLS != nil || streams.PassedOn(r) { // that has the name of the first node
		return false
	}
	name := strings.ToLower(strings.TrimSuffix((&url.URL{Host: r.Host}).Hostname(), "."))
	if _, err := netip.ParseAddr(name); err == nil || !strings.Contains(name, ".") {
		return false
	}
	return !slices.ContainsFunc(privateSuffixes, func(suffix string) bool { return strings.HasSuffix(name, suffix) }) &&
		!slices.ContainsFunc(h.allowed, func(allowed string) bool { return allowed == "*" || strings.EqualFold(allowed, name) })
}
