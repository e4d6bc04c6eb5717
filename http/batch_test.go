package http_test

import (
	"encoding/binary"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"
)

const (
	asJSON   = "Content-Type: application/vnd.picomq.batch+json"
	asBinary = "Content-Type: application/vnd.picomq.batch"
	u32Null  = "\xff\xff\xff\xff"
)

func u32(n int) string         { return string(binary.BigEndian.AppendUint32(nil, uint32(n))) }
func u64(n int64) string       { return string(binary.BigEndian.AppendUint64(nil, uint64(n))) }
func sized(text string) string { return u32(len(text)) + text }

// untimed is the answer without its records' timestamps.
func (a answer) untimed() answer {
	a.body = regexp.MustCompile(`"timestamp":\d+,`).ReplaceAllString(a.body, "")
	return a
}

func TestJSONBatch(t *testing.T) {
	const clean = `{"records":[
{"key":"ключ","headers":{"h":"1","h":"2","nil":null},"headers_b64":{"bin":"/w=="},"body":"a\r\n\ud83d\ude00\ufffd"},
{"key_b64":"ww","body":null},
{"key":null,"headers":null,"body_b64":"/wA="},
{"body":""}]}`
	const want = `[{"seq":0,"key":"ключ","headers":{"h":"1","h":"2","nil":null},"headers_b64":{"bin":"/w=="},"body":"a\r\n😀` + "\ufffd" + `"},
{"seq":1,"key_b64":"ww==","headers":{},"body":null},
{"seq":2,"key":null,"headers":{},"body_b64":"/wA="},
{"seq":3,"key":null,"headers":{},"body":""}]
`
	a := start(t)
	for i, sent := range []struct{ body, header string }{
		{clean, asJSON},
		{"\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n") + "\r\n", "content-type: Application/VND.PicoMQ.Batch+JSON; charset=UTF-8"},
		{strings.NewReplacer("records", "Records", "body", "BODY").Replace(clean), asJSON},
	} {
		path := fmt.Sprint("/", i)
		a.do("PUT "+path, "").want(201)
		a.do("POST "+path, sent.body, sent.header).want(200, "Pico-Next-Seq: 4")
		a.do("GET "+path, "").untimed().wantBody(want)
	}
}

func TestMalformedJSONBatchStoresNothing(t *testing.T) {
	a := start(t)
	a.do("PUT /t", "").want(201)
	second := func(record string) string { return "{\"records\":[{\"body\":\"fine\"},\n" + record + "]}" }
	for body, mention := range map[string]string{
		"":                                   "malformed",
		`[{"body":"a"}]`:                     `{"records":[...]}`,
		`{"records":[]}`:                     "no records",
		`{"records":[{"body":"a"}],"x":1}`:   "nothing else",
		second(`{"body":"a",}`):              "line 2, column 13",
		second("{\"body\":\"\xe9\"}"):        "not UTF-8 at line 2, column 10",
		second(`{"body":7}`):                 "record 1",
		second(`"a"`):                        "must be an object",
		second(`{"key":"k"}`):                "no body",
		second(`{"value":"a"}`):              `"value"`,
		second(`{"body":"a","body_b64":""}`): "more than one body",
		second(`{"body_b64":"-_"}`):          "base64",
		second(`{"body":"\ud83d"}`):          "surrogate",
		second(`{"headers":{"h":1}}`):        `header "h"`,
		second(`{"headers":{"\ud83d":""}}`):  "surrogate",
	} {
		a.do("POST /t", body, asJSON).wantError(400, "bad_request", mention)
	}
	a.do("POST /t?lines", second(`{"body":""}`), asJSON).wantError(400, "bad_request", "neither")
	a.do("HEAD /t", "").want(200, "Pico-Next-Seq: 0")
}

func TestBinaryBatch(t *testing.T) {
	a := start(t)
	a.do("PUT /t", "").want(201)
	first, second := sized("k")+u32(1)+sized("h")+sized("\xff")+sized("one"), u32Null+u32(0)+sized("")
	whole := "\x01" + u32(2) + first + second
	for size := 1; size < len(whole); size++ {
		a.do("POST /t", whole[:size], asBinary).wantError(400, "bad_request", "cut short")
	}
	for body, mention := range map[string]string{
		"": "version", "\x02" + whole[1:]: "version", whole + "x": "1 more bytes", "\x01" + u32(0): "no records",
		"\x01" + u32Null + first:                               "in record 1",
		"\x01" + u32(1) + u32Null + u32Null:                    "10,000 headers",
		"\x01" + u32(1) + u32Null + u32(1) + sized("\xff\x00"): "not UTF-8",
	} {
		a.do("POST /t", body, asBinary).wantError(400, "bad_request", mention)
	}
	stamp, _ := strconv.ParseInt(a.do("POST /t", whole, asBinary).want(200, "Pico-Start-Seq: 0").header.Get("Pico-Timestamp"), 10, 64)
	want := "\x01" + u32(2) + u64(0) + u64(stamp) + first + u64(1) + u64(stamp) + second
	a.do("GET /t?format=binary", "").want(200, asBinary).wantBody(want)
	a.do("GET /t", "", "Accept: application/vnd.picomq.batch").wantBody(want)
	a.do("GET /t?format=binary&seq=2", "").wantBody("\x01" + u32(0))
}

func TestABatchsKeysMustAgreeOnAPartition(t *testing.T) {
	a := start(t)
	a.do("PUT /t", "", "Pico-Partitions: 100").want(201)
	home := a.do("POST /t", "", "Pico-Key: a").want(200).header.Get("Pico-Partition")
	a.do("POST /t", `{"records":[{"body":""},{"key":"a","body":""}]}`, asJSON).want(200, "Pico-Partition: "+home, "Pico-Next-Seq: 3")
	const mixed = `{"records":[{"key":"a","body":""},{"key":"b","body":""}]}`
	a.do("POST /t", mixed, asJSON).wantError(400, "bad_request", "records 0 and 1")
	a.do("POST /t?partition="+home, mixed, asJSON).want(200, "Pico-Next-Seq: 5")
}

func TestALineOfTenMegabytes(t *testing.T) {
	a := start(t)
	a.do("PUT /t", "").want(201)
	line := strings.Repeat("é", 5_000_000)
	a.do("POST /t?lines", "a\r\n"+line+"\r\nb").want(200, "Pico-Next-Seq: 3")
	a.do("GET /t?seq=1&format=raw&bytes=4194304", "").want(200, "Pico-Next-Seq: 2").wantBody(line)
}
