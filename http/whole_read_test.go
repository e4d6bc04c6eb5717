package http_test

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/internal/batch"
)

const numberedLineBytes = 1000

// fillWithLines makes /t with so many thousand numbered records, and returns them as lines.
func (a *api) fillWithLines(thousands int) string {
	a.do("PUT /t", "").want(201)
	var all strings.Builder
	for i := range thousands {
		before := all.Len()
		for j := range 1000 {
			fmt.Fprintf(&all, "%-*d\n", numberedLineBytes-1, 1000*i+j)
		}
		a.do("POST /t?lines", all.String()[before:]).want(200)
	}
	return all.String()
}

func TestLinesAndRawGoOnToTheEnd(t *testing.T) {
	a := start(t)
	all := a.fillWithLines(10)
	a.do("GET /t?format=lines", "").want(200, "Pico-Next-Seq: 10000", "Pico-Up-To-Date: true", "Pico-Closed: ").wantBody(all)
	a.do("GET /t?format=lines&seq=1&count=9,500", "").want(200, "Pico-Next-Seq: 9501", "Pico-Up-To-Date: ").wantBody(all[numberedLineBytes : 9501*numberedLineBytes])
	a.do("GET /t?format=lines&count=20000", "").want(200, "Pico-Next-Seq: 10000", "Pico-Up-To-Date: true").wantBody(all)
	a.do("GET /t?format=lines&bytes=2000", "").want(200, "Pico-Next-Seq: 2", "Pico-Up-To-Date: ")

	a.do("POST /t", "", "Pico-Trim-Seq: 5").want(200)
	a.do("POST /t", "", "Pico-Closed: true").want(200)
	a = a.afterCrash()
	a.useHTTP2()
	whole := a.do("GET /t?format=raw", "").want(200, "Pico-Next-Seq: 10000", "Pico-Closed: true")
	whole.wantBody(strings.ReplaceAll(all[5*numberedLineBytes:], "\n", ""))
	a.do("GET /t?format=raw", "", "If-None-Match: "+whole.header.Get("ETag")).want(304)
}

func TestALongReadCountsRecordsAcrossGaps(t *testing.T) {
	a := start(t)
	a.do("PUT /t", "").want(201)
	value := strings.Repeat("x", 3<<20)
	for _, offset := range []int64{0, 10, 20, 30} {
		records := []batch.Record{{Offset: offset, Value: []byte(value)}}
		a.store("t", core.Append{Batch: batch.Build(records, batch.Options{KeepOffsets: true}), KeepOffsets: true})
	}
	a.do("GET /t?format=raw&count=3", "").want(200, "Pico-Up-To-Date: ").wantBody(strings.Repeat(value, 3))
	a.do("GET /t?format=raw&count=9", "").want(200, "Pico-Next-Seq: 31", "Pico-Up-To-Date: true").wantBody(strings.Repeat(value, 4))
}

// The topic is far larger than a socket's buffers, so the node is still reading it when it changes.
func TestALongReadEndsWhereTheTopicDidOrFails(t *testing.T) {
	a := start(t)
	all := a.fillWithLines(24)
	beginInEachVersion := func() map[string]io.Reader {
		bodies := map[string]io.Reader{}
		keep := func(version string, response *http.Response, err error) {
			if err != nil || response.StatusCode != http.StatusOK {
				t.Fatalf("%s: got %v, %v", version, response, err)
			}
			t.Cleanup(func() { response.Body.Close() })
			bodies[version] = response.Body
		}
		conn := a.dial()
		fmt.Fprint(conn, "GET /t?format=lines&seq=1 HTTP/1.0\r\nHost: localhost\r\n\r\n")
		response, err := http.ReadResponse(bufio.NewReader(conn), nil) //nolint:bodyclose // keep closes it
		keep("HTTP/1.0", response, err)
		second := *a
		second.useHTTP2()
		for version, client := range map[string]*api{"HTTP/1.1": a, "HTTP/2": &second} {
			response, err := client.begin("GET /t?format=lines&seq=1", nil) //nolint:bodyclose // keep closes it
			keep(version, response, err)
		}
		return bodies
	}

	bodies := beginInEachVersion()
	a.do("POST /t", "later").want(200)
	for version, body := range bodies {
		if got, err := io.ReadAll(body); err != nil || string(got) != all[numberedLineBytes:] {
			t.Errorf("%s: got %d bytes, want %d: %v", version, len(got), len(all)-numberedLineBytes, err)
		}
	}

	bodies = beginInEachVersion()
	a.do("POST /t", "", "Pico-Trim-Seq: 24000").want(200)
	for version, body := range bodies {
		if got, err := io.ReadAll(body); err == nil || !strings.HasPrefix(all[numberedLineBytes:], string(got)) {
			t.Errorf("%s: a read of records that were trimmed under it ended after %d bytes with %v", version, len(got), err)
		}
	}
}
