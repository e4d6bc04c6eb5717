package http_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/brokertest"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/internal/batch"
)

func TestEveryCodecReads(t *testing.T) {
	records := []batch.Record{
		{Timestamp: 7, Key: []byte("ключ"), Value: []byte("<\"a\"\\\n\x01>"), Headers: []batch.Header{
			{Key: "h", Value: []byte("1")}, {Key: "bin", Value: []byte{0xff}}, {Key: "h", Value: []byte("2")}, {Key: "nil"},
		}},
		{Timestamp: 5, Key: []byte("gone")},
		{Timestamp: 9, Key: []byte{0xc3}, Value: []byte{0xff, 0}},
	}
	const want = `[{"seq":0,"timestamp":7,"key":"ключ","headers":{"h":"1","h":"2","nil":null},"headers_b64":{"bin":"/w=="},"body":"<\"a\"\\\n\u0001>"},
{"seq":1,"timestamp":5,"key":"gone","headers":{},"body":null},
{"seq":2,"timestamp":9,"key_b64":"ww==","headers":{},"body_b64":"/wA="}]
`
	a := start(t)
	codecs := []batch.Codec{batch.None, batch.Gzip, batch.Snappy, batch.LZ4, batch.Zstd}
	for _, codec := range codecs {
		a.do("PUT /"+codec.String(), "").want(201)
		budget := broker.DecodeBudget(1 << 20)
		checked, err := a.partition(codec.String(), 0).Check(t.Context(), batch.Build(records, batch.Options{Codec: codec}), &budget)
		if err == nil {
			_, err = checked.Submit(t.Context(), core.Append{}).Wait(t.Context())
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	check := func(a *api) {
		for _, codec := range codecs {
			get := "GET /" + codec.String()
			a.do(get, "").want(200, "Content-Type: application/json", "Pico-Next-Seq: 3").wantBody(want)
			a.do(get+"?seq=1&format=lines", "").want(200, "Content-Type: text/plain; charset=utf-8").wantBody("\n\xff\x00\n")
			a.do(get+"?count=1&format=raw", "").want(200, "Pico-Next-Seq: 1").wantBody(string(records[0].Value))
		}
	}
	check(a)
	check(serve(t, a.node.Restart(), 1)) // now from the store
}

func TestTheExactFormatKeepsNulls(t *testing.T) {
	a := start(t)
	a.do("PUT /t", "").want(201)
	a.store("t", core.Append{Batch: batch.Build([]batch.Record{{Key: []byte{}, Headers: []batch.Header{{Key: "h"}}}}, batch.Options{})})
	const zero, one, null = "\x00\x00\x00\x00", "\x00\x00\x00\x01", "\xff\xff\xff\xff"
	upToTheValue := "\x01" + one + strings.Repeat(zero, 5) + one + one + "h"
	a.do("GET /t?format=exact", "").want(200).wantBody(upToTheValue + null + null)
	a.do("GET /t?format=binary", "").want(200).wantBody(upToTheValue + zero + zero)
}

func TestPages(t *testing.T) {
	a := start(t)
	a.do("PUT /t", "").want(201)
	a.do("POST /t?lines", "aa\nbb\ncc").want(200)
	a.do("POST /t?lines", "dd\nee").want(200)
	for _, page := range []struct{ query, body, next, upToDate string }{
		{"", "aabbccddee", "5", "true"},
		{"seq=1&count=3", "bbccdd", "4", ""},
		{"count=3", "aabbcc", "3", ""},
		{"count=5", "aabbccddee", "5", "true"},
		{"bytes=1", "aa", "1", ""},
		{"bytes=7", "aabbcc", "3", ""},
		{"bytes=8&count=9", "aabbccdd", "4", ""},
		{"seq=4&bytes=9223372036854775807", "ee", "5", "true"},
		{"seq=5", "", "5", "true"},
		{"SEQ=Now", "", "5", "true"},
	} {
		a.do("GET /t?format=RAW&"+page.query, "").
			want(200, "Pico-Next-Seq: "+page.next, "Pico-Up-To-Date: "+page.upToDate).wantBody(page.body)
	}
	if past := a.do("GET /t?seq=6", "").wantError(400, "bad_request", "past the end"); !strings.Contains(past.body, `"next_seq":5`) {
		t.Errorf("no next_seq in %s", past.body)
	}
	for query, mention := range map[string]string{
		"seq=-1": "seq", "seq=": "seq", "partition=": "partition", "format=": "format", "live=": "live", "seq=1.5": "now", "count=0": "count", "bytes=1MiB": "bytes",
		"seq=1&seq=2": "more than once", "seq=%zz": "malformed",
	} {
		a.do("GET /t?"+query, "").wantError(400, "bad_request", mention)
	}
}

func TestOffsetGaps(t *testing.T) {
	a := start(t)
	a.do("PUT /t", "").want(201)
	for _, offsets := range [][]int64{{2, 5}, {10, 11, 14}} {
		var records []batch.Record
		for _, offset := range offsets {
			records = append(records, batch.Record{Offset: offset, Value: fmt.Append(nil, offset)})
		}
		a.store("t", core.Append{Batch: batch.Build(records, batch.Options{Codec: batch.Zstd, KeepOffsets: true}), KeepOffsets: true})
	}
	a.do("GET /t", "").want(200, "Pico-Next-Seq: 15").wantValues("2", "5", "10", "11", "14")
	a.do("GET /t?seq=3&count=1", "").want(200, "Pico-Next-Seq: 10").wantValues("5")
	a.do("GET /t?seq=7&count=2", "").want(200, "Pico-Next-Seq: 14").wantValues("10", "11")
	if body := a.do("GET /t?seq=12", "").body; !strings.HasPrefix(body, `[{"seq":14,`) {
		t.Errorf("got %s, want the record at 14", body)
	}
}

func TestFollowingPagesGivesEveryRecordOnce(t *testing.T) {
	a := start(t)
	a.do("PUT /t", "").want(201)
	var all strings.Builder
	for i := range 9 {
		var lines strings.Builder
		for j := range 700 {
			fmt.Fprintf(&lines, "%d %01000d\n", i, j)
		}
		a.do("POST /t?lines", lines.String()).want(200)
		all.WriteString(lines.String())
	}
	a = serve(t, a.node.Crash(), 1)
	for query, wantPages := range map[string]int{"": 1, "&bytes=4194304": 2, "&count=1500": 5, "&bytes=16000000": 1} {
		got, pages := answer{t: t, request: query}, 0
		for seq, upToDate := "0", ""; upToDate == "" && pages < 10; pages++ {
			page := a.do("GET /t?format=lines&seq="+seq+query, "").want(200)
			got.body += page.body
			seq, upToDate = page.header.Get("Pico-Next-Seq"), page.header.Get("Pico-Up-To-Date")
		}
		got.wantBody(all.String())
		if pages != wantPages {
			t.Errorf("%q took %d pages, want %d", query, pages, wantPages)
		}
	}
}

func TestPageIsBoundedByWhatItDecodesTo(t *testing.T) {
	a := serve(t, brokertest.Start(t, brokertest.Options{}), 1)
	a.do("PUT /t", "").want(201)
	records := make([]batch.Record, 20)
	for i := range records {
		records[i].Value = make([]byte, 1<<20)
	}
	a.store("t", core.Append{Batch: batch.Build(records, batch.Options{Codec: batch.Zstd})})
	a.do("GET /t?format=raw&bytes=1000000000", "").want(200, "Pico-Next-Seq: 16").wantBody(strings.Repeat("\x00", 16<<20))
}

func TestHeadOfAReadHasItsHeaders(t *testing.T) {
	a := start(t)
	a.do("PUT /t", "").want(201)
	a.do("POST /t?lines", "a\nb\nc").want(200)
	for _, query := range []string{"format=lines", "format=raw&count=2", "seq=1", "last=1"} {
		got := a.do("GET /t?"+query, "").want(200).header
		head := a.do("HEAD /t?"+query, "")
		for _, name := range []string{"Content-Type", "Etag", "Pico-Next-Seq", "Pico-Up-To-Date"} {
			head.want(200, name+": "+got.Get(name))
		}
	}
	a.do("HEAD /t?seq=now&live=long-poll", "").want(204)
	a.do("HEAD /t?live=sse", "").want(200, "Content-Type: text/event-stream")
	a.do("HEAD /t?format=xml", "").want(400)
}
