package http_test

import (
	"crypto/tls"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	picohttp "github.com/pico/pico/http"
)

const crossSite = "Sec-Fetch-Site: cross-site"

func TestStoredBytesNeverRunAsAPage(t *testing.T) {
	a := start(t)
	const page = "<script>alert(1)</script>"
	a.do("PUT /page", "", "Content-Type: text/html").want(201)
	a.do("POST /page", page).want(200)
	for _, got := range []answer{a.do("GET /page?format=raw", ""), a.durable.do("GET /page", "")} {
		got.want(200, "Content-Type: text/html", "Access-Control-Allow-Origin: ",
			"X-Content-Type-Options: nosniff", "Content-Security-Policy: sandbox; default-src 'none'").wantBody(page)
	}
}

func TestOrigins(t *testing.T) {
	const origin = "https://app.example"
	for allowed, want := range map[string]string{"": "", "https://other.example": "", origin: origin, "*": "*"} {
		a := start(t, func(c *picohttp.Config) { c.CORSOrigins = strings.Fields(allowed) })
		a.do("PUT /t", "").want(201)
		from, permitted := "Origin: "+origin, "Access-Control-Allow-Origin: "+want
		asked := a.do("OPTIONS /t", "", from, "Access-Control-Request-Method: PUT", "Access-Control-Request-Headers: pico-ttl")
		posted := a.do("POST /t", "x", from, crossSite)
		if want == "" {
			asked.want(403, permitted)
			posted.wantError(403, "permission_denied", "--cors-origin")
			a.do("GET /t", "", from, crossSite).want(200, permitted).wantValues()
			continue
		}
		asked.want(204, permitted, "Access-Control-Allow-Headers: pico-ttl")
		posted.want(200, permitted, "Access-Control-Expose-Headers: *")
	}
}

func TestAPageWhoseNameIsReboundToTheNodeGetsNothing(t *testing.T) {
	a := start(t, func(c *picohttp.Config) { c.AllowedHosts = []string{"pico.example"} })
	a.do("PUT /t", "").want(201)
	for _, host := range []string{"evil.example", "evil.example.:4437", "localhost.evil.example", "127.0.0.1.evil.example"} {
		for _, dialect := range []*api{a, a.durable} {
			dialect.do("GET /t", "", "Host: "+host).wantError(403, "permission_denied", "--allowed-host")
			dialect.do("DELETE /t", "", "Host: "+host, "Origin: http://"+host, "Sec-Fetch-Site: same-origin").want(403)
		}
	}
	for _, host := range []string{"localhost:4437", "[::1]:4437", "10.0.0.7", "pico", "pico.default.svc", "PICO.example:80"} {
		a.do("GET /t", "", "Host: "+host).want(200)
	}
	a.do("GET /t", "", "Host: peer.example", "Via: 1.1 pico-node").want(200)
	a, asRoot := secured(t)
	a.do("GET /t", "", asRoot, "Host: any.example").want(200)
}

func TestTLS(t *testing.T) {
	lender := httptest.NewTLSServer(nil) // of a certificate, and a client that trusts it
	defer lender.Close()
	a := start(t, func(c *picohttp.Config) { c.TLS = &tls.Config{Certificates: lender.TLS.Certificates} })
	a.url = strings.Replace(a.url, "http:", "https:", 1)
	for version, status := range []int{201, 200} {
		transport := lender.Client().Transport.(*http.Transport).Clone()
		transport.ForceAttemptHTTP2 = version == 1
		a.client = newClient(transport)
		if got := a.do("PUT /t", "").want(status); got.httpVersion != version+1 {
			t.Errorf("spoke HTTP/%d, want HTTP/%d", got.httpVersion, version+1)
		}
		transport.CloseIdleConnections()
	}
}
