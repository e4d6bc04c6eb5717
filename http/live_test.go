package http_test

import (
	"bufio"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/pico/pico/engine/core"
	picohttp "github.com/pico/pico/http"
	"github.com/pico/pico/internal/batch"
)

// follower is a response of server-sent events.
type follower struct {
	t  *testing.T
	in *bufio.Reader
	io.Closer
	streamID string
}

func (f follower) id(next int) string { return fmt.Sprint(next, "@", f.streamID) }

func (a *api) follow(target string, headers ...string) follower {
	a.t.Helper()
	response, err := a.begin("GET "+target, nil, headers...)
	if err != nil || response.Header.Get("Content-Type") != "text/event-stream" {
		a.t.Fatalf("got %v, %v", response, err)
	}
	a.t.Cleanup(func() { response.Body.Close() })
	return follower{a.t, bufio.NewReader(response.Body), response.Body, response.Header.Get("Pico-Stream-Id")}
}

// want checks the next event's lines. With none, the response must end.
func (f follower) want(lines ...string) {
	f.t.Helper()
	got := answer{t: f.t, request: "an event"}
	for !strings.HasSuffix(got.body, "\n\n") {
		line, err := f.in.ReadString('\n')
		if got.body += line; err != nil {
			break
		}
	}
	got.body = strings.TrimSuffix(got.body, "\n\n")
	got.untimed().wantBody(strings.Join(lines, "\n"))
}

func (f follower) wantRecord(seq int, body string) {
	f.t.Helper()
	f.want("event: data", fmt.Sprintf(`data: [{"seq":%d,"key":null,"headers":{},"body":%q}]`, seq, body), "id: "+f.id(seq+1))
}

func (f follower) wantControl(next int, closed bool) {
	f.t.Helper()
	f.want("event: control", fmt.Sprintf(`data: {"next_seq":%d,"up_to_date":true,"closed":%t}`, next, closed), "id: "+f.id(next))
}

func TestEvents(t *testing.T) {
	for _, version := range []int{1, 2} {
		a := start(t)
		if version == 2 {
			a.useHTTP2()
		}
		a.do("PUT /t", "").want(201)
		f := a.follow("/t?live=sse")
		f.wantControl(0, false)
		a.do("POST /t", "a\n\nevent: forged").want(200)
		f.wantRecord(0, "a\n\nevent: forged")
		f.wantControl(1, false)
		f.Close()

		a.do("POST /t", "missed").want(200)
		f = a.follow("/t?seq=now", "Accept: text/event-stream", "Last-Event-ID: 1")
		f.wantRecord(1, "missed")
		f.wantControl(2, false)
		a.do("POST /t", "", "Pico-Closed: true").want(200)
		f.wantControl(2, true)
		f.want()
		a.do("GET /t?live=sse", "", "Last-Event-ID: 2").want(204, "Pico-Closed: true")
	}
}

func TestLongPoll(t *testing.T) {
	a := start(t)
	a.do("PUT /t", "").want(201)
	poll := func(seq int) <-chan answer {
		answers := make(chan answer, 1)
		go func() { answers <- a.do(fmt.Sprint("GET /t?live=long-poll&seq=", seq), "") }()
		return answers
	}
	waiting := poll(0)
	a.do("POST /t", "a").want(200)
	(<-waiting).want(200, "Pico-Next-Seq: 1").wantValues("a")
	waiting = poll(1)
	a.do("POST /t", "", "Pico-Closed: true").want(200)
	(<-waiting).want(204, "Pico-Next-Seq: 1", "Pico-Closed: true")
}

func TestLiveReadsEndOnTime(t *testing.T) {
	a := start(t, func(c *picohttp.Config) { c.LongPollTimeout, c.SSEMaxDuration = time.Millisecond, time.Millisecond })
	a.do("PUT /t", "").want(201)
	a.do("GET /t?live=long-poll", "").want(204, "Pico-Next-Seq: 0", "Pico-Up-To-Date: true", "Pico-Closed: ")
	f := a.follow("/t?live=sse")
	f.wantControl(0, false)
	f.want()
}

// The drain would wait an hour for a handler that outlived its reader, topic or server.
func TestLiveReadsDoNotLinger(t *testing.T) {
	a := start(t)
	followers := map[string]follower{}
	for _, path := range []string{"/deleted", "/drained"} {
		a.do("PUT "+path, "").want(201)
		followers[path] = a.follow(path + "?live=sse")
		followers[path].wantControl(0, false)
	}
	a.do("DELETE /deleted", "").want(204)
	followers["/deleted"].want()
	if err := a.stop(); err != nil {
		t.Fatal(err)
	}
	followers["/drained"].want()
}

func TestEntityTags(t *testing.T) {
	a := start(t)
	a.do("PUT /t", "").want(201)
	a.do("POST /t", "a").want(200)
	seen := []string{`"other"`}
	changed := func(query string) {
		t.Helper()
		tag := a.do("GET /t"+query, "", "If-None-Match: "+strings.Join(seen, ", ")).want(200).header.Get("ETag")
		a.do("GET /t"+query, "", `If-None-Match: "x", W/`+tag).want(304, "ETag: "+tag).wantBody("")
		seen = append(seen, tag)
	}
	changed("")
	changed("?format=raw")
	a.do("POST /t", "b").want(200)
	changed("")
	changed("?count=1") // the same record as at first, but no longer the last
	a.do("POST /t", "", "Pico-Trim-Seq: 1").want(200)
	changed("")
	a.do("POST /t", "", "Pico-Closed: true").want(200)
	changed("")
	a.do("DELETE /t", "").want(204)
	a.do("PUT /t", "").want(201)
	a.do("POST /t", "z").want(200)
	changed("")
	a.do("GET /t?seq=now", "").want(200, "ETag: ", "Cache-Control: no-store")
}

func TestSince(t *testing.T) {
	a := start(t)
	a.do("PUT /t", "").want(201)
	a.store("t", core.Append{Batch: batch.Build([]batch.Record{
		{Timestamp: 1000, Value: []byte("a")}, {Timestamp: 2000, Value: []byte("b")},
	}, batch.Options{})})
	a.do("POST /t", "c").want(200)
	for since, want := range map[string]string{
		"0": "abc", "1970-01-01": "abc", "100000000000": "c", "1970-01-01T00:00:02Z": "bc", "1970-01-01t01:00:02.001+01:00": "c", "24h": "c", "2200-01-01T00:00:00Z": "",
		"1970-01-01%2000:00:01.500": "bc", "1970-01-01%2000:00:02%20UTC": "bc", "1970-01-01T00:01": "c", "1970-01-01%2001:00:02+01:00": "bc",
		"1d": "c", "2w": "c", "15%20min": "c", "2%20hours%20ago": "c", "1d12h": "c", "1d5ms": "c",
	} {
		a.do("GET /t?format=raw&since="+since, "").want(200, "Pico-Next-Seq: 3").wantBody(want)
	}
	for _, since := range []string{"yesterday", "2030", "1798208592", "1798208592000000", "1y", "-1h", "99999999d"} {
		a.do("GET /t?since="+since, "").wantError(400, "bad_request", "since must be")
	}
	a.do("GET /t?since=0&seq=0", "").wantError(400, "bad_request", "only one of")
}
