package http_test

import (
	"encoding/json"
	"net/http"
	"strconv"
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
		"Pico-TTL: -1", "Pico-TTL: 1h", "Pico-Expires-At: tomorrow", "Pico-Retention-Ms: -2", "Pico-Closed: yes",
		"Content-Type: plain", "Content-Type: text/plain; charset", "Content-Type: text/" + strings.Repeat("x", 300),
	} {
		name, _, _ := strings.Cut(header, ":")
		a.do("PUT /t", "", header).wantError(400, "bad_request", http.CanonicalHeaderKey(name))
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
		"/%FF": "UTF-8", "/a%0Ab": "control", "/" + strings.Repeat("n", 1025): "1024",
		"/_groups": "reserved", "/_groups/g": "reserved",
	} {
		a.do("PUT "+path, "").wantError(400, "bad_request", mention)
	}
}

func TestWhatWouldBeIgnoredIsRefused(t *testing.T) {
	a := start(t)
	a.do("PUT /t", "").want(201)
	for request, headers := range map[string][]string{
		"PUT /new":  {"Stream-TTL: 60", "Pico-Key: k"},
		"POST /t":   {"Producer-Id: p", "Pico-Partition: 0", "Content-Encoding: gzip", "Content-Type: application/vnd.picomq.batch+xml"},
		"DELETE /t": {`If-Match: "1"`},
	} {
		for _, header := range headers {
			a.do(request, "", header).wantError(400, "bad_request", "not supported")
		}
	}
	for _, request := range []string{"GET /t?fromat=raw", "GET /t?format=xml", "POST /t?seq=1", "DELETE /t?partition=0", "GET /?after=t"} {
		a.do(request, "").wantError(400, "bad_request", "not supported")
	}
	a.do("PATCH /t", "").wantError(405, "method_not_allowed", "POST").want(405, "Allow: DELETE, GET, HEAD, POST, PUT")
	a.do("PUT /", "").want(405, "Allow: GET")
	a.do("PUT /_streams/t", "").want(405, "Allow: GET, PATCH")
	a.do("HEAD /t", "").want(200, "Pico-Next-Seq: 0")
	a.do("HEAD /new", "").want(404)
}

func TestInternalTopicIsReadOnly(t *testing.T) {
	a := start(t)
	a.do("POST /__consumer_offsets", "x").wantError(403, "permission_denied", "internal")
	a.do("POST /__consumer_offsets", "", "Pico-Closed: true").wantError(403, "permission_denied", "internal")
	a.do("POST /__consumer_offsets", "", "Pico-Trim-Seq: 0").wantError(403, "permission_denied", "internal")
	a.do("PATCH /_streams/__consumer_offsets", `{"partitions":2}`).wantError(403, "permission_denied", "internal")
	a.do("DELETE /__consumer_offsets", "").wantError(403, "permission_denied", "internal")
	a.do("GET /__consumer_offsets", "").want(200).wantValues()
}

func TestSettings(t *testing.T) {
	a := start(t)
	a.do("PUT /a/b", "", "Pico-Retention-Ms: 5000").want(201)
	a.do("POST /a/b", "kept").want(200)
	a.do("PUT /a/b", "", "Pico-Retention-Ms: 6000").wantError(409, "conflict", "retention.ms is 5000")
	const grown = `{"kafkaTopic":"a.b","partitions":3,"retentionMs":null,"retentionBytes":7}` + "\n"
	a.do("GET /_streams/a/b", "").want(200).wantBody(`{"kafkaTopic":"a.b","partitions":1,"retentionMs":5000,"retentionBytes":null}` + "\n")
	a.do("PATCH /_streams/a/b", "\ufeff{\"Partitions\": 3,\r\n \"retentionMs\": null, \"retentionBytes\": 7}\r\n").want(200).wantBody(grown)
	a.do("PATCH /_streams/a/b", grown).want(200).wantBody(grown)
	for body, mention := range map[string]string{
		`{"partitions":2,"retentionMs":1}`: "only grow", `{"partitions":null}`: "partitions", `{"retentionMs":1.5}`: "retentionMs",
		`{"retentionBytes":"1"}`: "retentionBytes", `{"ttl":1}`: "no setting", `{"kafkaTopic":"c"}`: "cannot be changed", `[]`: "object", "{\n,": "line 2",
	} {
		a.do("PATCH /_streams/a/b", body).wantError(400, "bad_request", mention)
	}
	a.do("POST /a/b?partition=2", "new").want(200, "Pico-Start-Seq: 0")

	a = a.afterCrash()
	a.do("GET /_streams/a.b", "").wantBody(grown)
	a.do("HEAD /a/b", "").want(200, "Pico-Retention-Bytes: 7", "Pico-Retention-Ms: ")
	a.do("GET /a/b?partition=0", "").wantValues("kept")
	a.do("GET /a/b?partition=2", "").wantValues("new")
	a.do("GET /_streams/missing", "").wantError(404, "not_found", "PUT /missing")
}

func TestList(t *testing.T) {
	a := start(t)
	for _, path := range []string{"/b/2", "/a", "/b.1", "/b/3", "/b%25", "/b_", "/%C3%A9"} {
		a.do("PUT "+path, "").want(201)
	}
	for query, want := range map[string]string{
		"":                                "/a /b% /b.1 /b/2 /b/3 /b_ /é false",
		"prefix=/b/":                      "/b.1 /b/2 /b/3 false",
		"prefix=b.&limit=2":               "/b.1 /b/2 true",
		"prefix=/b/&limit=3":              "/b.1 /b/2 /b/3 false",
		"prefix=/b/&start_after=/b/2":     "/b/3 false",
		"prefix=/b%25":                    "/b% false",
		"prefix=/b_":                      "/b_ false",
		"prefix=/c":                       "false",
		"limit=1":                         "/a true",
		"start_after=/b_&limit=999999999": "/é false",
	} {
		var page struct {
			Streams []struct{ Name string }
			HasMore bool `json:"has_more"`
		}
		if err := json.Unmarshal([]byte(a.do("GET /?"+query, "").want(200).body), &page); err != nil {
			t.Fatal(err)
		}
		got := ""
		for _, stream := range page.Streams {
			got += stream.Name + " "
		}
		if got += strconv.FormatBool(page.HasMore); got != want {
			t.Errorf("%q lists %s, want %s", query, got, want)
		}
	}
	a.do("PUT /z", "", "Content-Type: text/plain", "Pico-TTL: 600").want(201)
	a.do("POST /z", "x", "Pico-Closed: true").want(200)
	a.do("GET /?prefix=z", "").wantBody(`{"streams":[{"name":"/z","content_type":"text/plain","partitions":1,` +
		`"start_seq":0,"next_seq":1,"closed":true,"ttl":600,"expires_at":null}],"has_more":false}` + "\n")
}

func TestExpiry(t *testing.T) {
	a := start(t)
	a.do("PUT /later", "", "Pico-Expires-At: 2200-01-01t02:00:00+02:00").want(201)
	a.do("HEAD /later", "").want(200, "Pico-Expires-At: 2200-01-01T00:00:00Z", "Pico-TTL: ")
	a.do("PUT /later", "").wantError(409, "conflict", "expiry")
	for _, header := range []string{"Pico-TTL: 0", "Pico-Expires-At: 2001-01-01T00:00:00Z"} {
		a.do("PUT /gone", "", header, "Pico-Closed: true").want(201)
		a.do("GET /?prefix=gone", "").wantBody(`{"streams":[],"has_more":false}` + "\n")
		a.do("POST /gone", "x").want(404)
	}
	a.do("PUT /both", "", "Pico-TTL: 1", "Pico-Expires-At: 2200-01-01T00:00:00Z").wantError(400, "bad_request", "not both")
}
