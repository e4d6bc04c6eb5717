package http_test

import (
	"net/http"
	"strings"
	"testing"
)

func TestLifeOfATopic(t *testing.T) {
	for _, version := range []int{1, 2} {
		a := start(t)
		if version == 2 {
			a.useHTTP2()
		}
		a.do("POST /orders/eu", "early").wantError(404, "not_found", "create it with PUT /orders/eu")
		created := a.do("PUT /orders/eu", "", "Content-Type: text/plain").want(201)
		if created.httpVersion != version {
			t.Errorf("spoke HTTP/%d, want HTTP/%d", created.httpVersion, version)
		}
		a.do("POST /orders/eu", "one").want(200, "Pico-Start-Seq: 0", "Pico-Next-Seq: 1", "Pico-Partition: 0")
		a.do("POST /orders.eu?lines", "two\nthree\n").want(200, "Pico-Start-Seq: 1", "Pico-Next-Seq: 3")
		a.do("GET /orders/eu", "").want(200, "Pico-Next-Seq: 3", "Pico-Up-To-Date: true").wantValues("one", "two", "three")
		a.do("HEAD /orders/eu", "").want(200, "Content-Type: text/plain", "Pico-Partitions: 1",
			"Pico-Start-Seq: 0", "Pico-Next-Seq: 3", "Pico-Kafka-Topic: orders.eu")

		a.do("DELETE /orders/eu", "").want(204)
		a.do("DELETE /orders/eu", "").wantError(404, "not_found", "no such topic")
		a.do("HEAD /orders/eu", "").want(404)
		a.do("GET /orders/eu", "").want(404)
		a.do("PUT /orders/eu", "").want(201, "Content-Type: application/octet-stream")
		a.do("GET /orders/eu", "").want(200, "Pico-Next-Seq: 0", "Pico-Up-To-Date: true").wantBody("[]\n")
	}
}

func TestCreateAgain(t *testing.T) {
	a := start(t)
	a.do("PUT /t", "", "Content-Type: Text/Plain; Charset=utf-8", "Pico-Partitions: 3").want(201)
	a.do("PUT /t", "", "content-type: text/plain", "pico-partitions: 3").want(200, "Content-Type: text/plain; charset=utf-8")
	a.do("PUT /t", "", "Content-Type: text/plain").wantError(409, "conflict", "partitions 3")
	a.do("PUT /t", "", "Content-Type: text/csv", "Pico-Partitions: 3").wantError(409, "conflict", "text/plain")
	a.do("HEAD /t", "").want(200, "Pico-Partitions: 3", "Pico-Next-Seq: ")
	a.do("HEAD /t?partition=2", "").want(200, "Pico-Partitions: 3", "Pico-Next-Seq: 0")
}

func TestBadSettingsCreateNothing(t *testing.T) {
	a := start(t)
	for _, header := range []string{
		"Pico-Partitions: 0", "Pico-Partitions: 10001", "Pico-Partitions: two", "Pico-Partitions: ",
		"Content-Type: plain", "Content-Type: text/plain; charset", "Content-Type: text/" + strings.Repeat("x", 300),
	} {
		name, _, _ := strings.Cut(header, ":")
		a.do("PUT /t", "", header).wantError(400, "bad_request", name)
	}
	a.do("PUT /t", "a record").wantError(400, "bad_request", "append records with POST")
	a.do("HEAD /t", "").want(404)
}

func TestPathsAreNeverCleaned(t *testing.T) {
	a := start(t)
	for _, name := range []struct{ path, kafka string }{
		{"/a", "a"},
		{"/A", "A"},
		{"/a/", "a."},
		{"//a", ".a"},
		{"/a//b", "a..b"},
		{"/b/../a", "b....a"},
		{"/c%2Fd", "c.d"},
		{"/c%252Fd", ""},
		{"/..", ""},
		{"/_schemas", "_schemas"},
		{"/caf%C3%A9%20au%20lait", ""},
		{"/" + strings.Repeat("n", 1024), ""},
	} {
		a.do("PUT "+name.path, "").want(201, "Pico-Kafka-Topic: "+name.kafka)
		a.do("POST "+name.path, name.path).want(200, "Pico-Start-Seq: 0")
		a.do("GET "+name.path, "").wantValues(name.path)
	}
	for path, mention := range map[string]string{
		"/": "empty", "/%FF": "UTF-8", "/a%0Ab": "control", "/" + strings.Repeat("n", 1025): "1024",
		"/_streams/a": "reserved", "/_groups": "reserved", "/_groups/g": "reserved",
	} {
		a.do("PUT "+path, "").wantError(400, "bad_request", mention)
	}
}

func TestWhatIsNotSupportedIsRefused(t *testing.T) {
	a := start(t)
	a.do("PUT /t", "").want(201)
	for request, headers := range map[string][]string{
		"PUT /new": {
			"Pico-TTL: 60", "Pico-Expires-At: 2030-01-01T00:00:00Z", "Pico-Retention-Ms: 1",
			"Pico-Retention-Bytes: 1", "Pico-Closed: true", "Stream-TTL: 60",
		},
		"POST /t": {
			"Pico-Producer-Id: p", "pico-producer-epoch: 0", "Pico-Producer-Seq: 0", "Producer-Id: p",
			"Pico-Match-Seq: 0", "Pico-Closed: true", "Pico-Trim-Seq: 0", "Pico-Partition: 0", "Content-Encoding: gzip",
			"Content-Type: application/vnd.picomq.batch", "Content-Type: Application/VND.picomq.batch+json; charset=utf-8",
		},
		"GET /t":    {"Last-Event-ID: 1", `If-None-Match: "1"`, "Accept: text/plain, text/event-stream"},
		"DELETE /t": {`If-Match: "1"`},
	} {
		for _, header := range headers {
			a.do(request, "", header).wantError(400, "bad_request", "not supported")
		}
	}
	for _, request := range []string{
		"GET /", "GET /?prefix=t", "GET /_streams/t", "PATCH /_streams/t", "GET /t?live=sse", "GET /t?live=long-poll",
		"GET /t?since=0", "GET /t?format=binary", "GET /t?fromat=raw", "POST /t?seq=1", "DELETE /t?partition=0",
	} {
		a.do(request, "").wantError(400, "bad_request", "not supported")
	}
	a.do("PATCH /t", "").wantError(405, "method_not_allowed", "POST").want(405, "Allow: GET, HEAD, POST, PUT, DELETE")
	a.do("HEAD /t", "").want(200, "Pico-Next-Seq: 0")
	a.do("HEAD /new", "").want(404)
}

func TestInternalTopicIsReadOnly(t *testing.T) {
	a := start(t)
	a.do("POST /__consumer_offsets", "x").wantError(403, "permission_denied", "internal")
	a.do("DELETE /__consumer_offsets", "").wantError(403, "permission_denied", "internal")
	a.do("GET /__consumer_offsets", "").want(200).wantValues()
}

func TestBrowsers(t *testing.T) {
	a := start(t)
	const page = "<script>alert(1)</script>"
	a.do("PUT /page", "", "Content-Type: text/html").want(201)
	a.do("POST /page", page).want(200)
	a.do("POST /page", "x", "Origin: https://example.com", "Sec-Fetch-Site: cross-site").wantError(403, "permission_denied", "origin")
	a.do("GET /page?format=raw", "").want(http.StatusOK, "Content-Type: text/html", "Access-Control-Allow-Origin: ",
		"X-Content-Type-Options: nosniff", "Content-Security-Policy: sandbox; default-src 'none'").wantBody(page)
}
