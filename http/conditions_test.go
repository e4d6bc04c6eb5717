package http_test

import (
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
)

func producer(epoch, seq int, more ...string) []string {
	return append(more, "Pico-Producer-Id: p", fmt.Sprint("Pico-Producer-Epoch: ", epoch), fmt.Sprint("Pico-Producer-Seq: ", seq))
}

func TestExactlyOnce(t *testing.T) {
	a := start(t)
	a.do("PUT /t", "").want(201)
	a.do("POST /t", "a", producer(1, 0)...).want(200, "Pico-Producer-Epoch: 1", "Pico-Producer-Seq: 0")
	a.do("POST /t?lines", "b\nc", producer(1, 1)...).want(200, "Pico-Start-Seq: 1")
	a.do("POST /t", "other").want(200)

	a = a.afterCrash()
	a.do("POST /t?lines", "b\nc", producer(1, 1)...).want(200, "Pico-Start-Seq: 1", "Pico-Next-Seq: 3", "Pico-Timestamp: ")
	a.do("POST /t", "a", producer(1, 0)...).want(200, "Pico-Start-Seq: ", "Pico-Producer-Seq: 1")
	a.do("POST /t", "x", producer(1, 100)...).wantError(409, "sequence_gap", "").want(409, "Pico-Expected-Seq: 2", "Pico-Received-Seq: 100")
	a.do("POST /t", "x", producer(2, 100)...).want(409, "Pico-Expected-Seq: 0")
	a.do("POST /t", "d", producer(2, 0)...).want(200, "Pico-Start-Seq: 4")
	a.do("POST /t", "x", producer(1, 2)...).wantError(403, "fenced", "").want(403, "Pico-Producer-Epoch: 2")
	a.do("POST /t", "x", producer(2, 1)[:2]...).wantError(400, "bad_request", "all of")
	a.do("POST /t", "x", producer(2, -1)...).wantError(400, "bad_request", "Pico-Producer-Seq")
	a.do("GET /t", "").wantValues("a", "b", "c", "other", "d")
}

func TestARepeatSaysThatItIsOne(t *testing.T) {
	a := start(t)
	a.do("PUT /t", "").want(201)
	a.do("POST /t", "a", producer(0, 0)...).want(200, "Pico-Duplicate: ")
	a.do("POST /t", "a", producer(0, 0)...).want(200, "Pico-Duplicate: true", "Pico-Start-Seq: 0")
	a.do("POST /t", "b", producer(0, 1)...).want(200, "Pico-Duplicate: ")
	a.do("POST /t", "a", producer(0, 0)...).want(200, "Pico-Duplicate: true")
	a.do("POST /t", "", "Pico-Trim-Seq: 2").want(200)
	a.do("POST /t", "b", producer(0, 1)...).want(200, "Pico-Duplicate: true", "Pico-Start-Seq: 1")
	a.do("POST /t", "a", producer(0, 0)...).want(200, "Pico-Duplicate: true")
	a.do("POST /t?lines", "b\nc", producer(0, 1)...).wantError(409, "sequence_reused", "")
	for _, duplicate := range []string{"", "true"} {
		a.do("POST /t", "", producer(0, 2, "Pico-Closed: true")...).want(200, "Pico-Duplicate: "+duplicate)
	}
}

func TestADifferentRequestUnderTheLastSequenceIsRefused(t *testing.T) {
	const first = `{"key":"k","body":"a"}`
	records := func(second string) string { return `{"records":[` + first + `,` + second + `]}` }
	original := records(`{"headers":{"x":"1","y":"2"},"body":""}`)
	a := start(t)
	a.do("PUT /t", "").want(201)
	a.do("POST /t", original, producer(0, 0, asJSON)...).want(200)
	a.do("POST /t", "other").want(200)
	check := func(a *api) {
		for _, second := range []string{
			`{"headers":{"x":"1","y":"2"},"body":"b"}`, `{"headers":{"x":"1","y":"2"},"body":null}`,
			`{"headers":{"x":"1","y":"3"},"body":""}`, `{"key":"","headers":{"x":"1","y":"2"},"body":""}`,
		} {
			a.do("POST /t", records(second), producer(0, 0, asJSON)...).wantError(409, "sequence_reused", "nothing was stored")
		}
		a.do("POST /t", original, producer(0, 0, asJSON, "Pico-Closed: true")...).wantError(409, "sequence_reused", "")
		a.do("POST /t", records(`{"body":"","headers":{"y":"2","x":"1"}}`), producer(0, 0, asJSON)...).want(200, "Pico-Duplicate: true")
	}
	check(a)
	a = serve(t, a.node.Restart(), 1<<20) // now from the store
	check(a)
	a.do("GET /t", "").wantValues("a", "", "other")
	a.durable.do("POST /t", "x", "Content-Type: application/octet-stream", "Producer-Id: p", "Producer-Epoch: 0", "Producer-Seq: 0").want(204)
}

func TestEveryKeyedRecordUnderOneSequenceIsStoredOrRefused(t *testing.T) {
	a := start(t)
	a.do("PUT /t", "", "Pico-Partitions: 4").want(201)
	acknowledged, stored := 0, 0
	for i := 1; i <= 8; i++ {
		if got := a.do("POST /t", fmt.Sprint("record ", i), producer(0, 0, fmt.Sprint("Pico-Key: u", i))...); got.status == 200 {
			acknowledged++
		} else {
			got.wantError(409, "sequence_reused", "partition")
		}
	}
	for partition := range 4 {
		stored += strings.Count(a.do(fmt.Sprint("GET /t?format=lines&partition=", partition), "").body, "\n")
	}
	if acknowledged != stored {
		t.Errorf("%d were acknowledged, and %d are stored", acknowledged, stored)
	}
}

func TestARepeatWithNoKeyMeetsItsOriginal(t *testing.T) {
	a := start(t)
	a.do("PUT /t", "", "Pico-Partitions: 50").want(201)
	home := a.do("POST /t", "a", producer(0, 0)...).want(200).header.Get("Pico-Partition")
	for range 10 {
		a.do("POST /t", "a", producer(0, 0)...).want(200, "Pico-Partition: "+home, "Pico-Next-Seq: 1")
	}
}

func TestOneOfRacingConditionalAppendsWins(t *testing.T) {
	a := start(t)
	a.do("PUT /t", "").want(201)
	var racers sync.WaitGroup
	var winners atomic.Int32
	for range 20 {
		racers.Go(func() {
			if got := a.do("POST /t", "x", "Pico-Match-Seq: 0"); got.status == 200 {
				winners.Add(1)
			} else if got.wantError(412, "match_failed", ""); !strings.Contains(got.body, `"next_seq":1`) {
				t.Errorf("no next_seq in %s", got.body)
			}
		})
	}
	if racers.Wait(); winners.Load() != 1 {
		t.Errorf("%d won", winners.Load())
	}
	a.do("GET /t", "").wantValues("x")
}

func TestClose(t *testing.T) {
	a := start(t)
	a.do("PUT /t", "", "Pico-Partitions: 2").want(201)
	a.do("POST /t", "", "Pico-Closed: true").wantError(400, "bad_request", "?partition=N")
	a.do("POST /t?partition=0&lines", "a\nb", producer(0, 0, "Pico-Closed: TRUE")...).want(200, "Pico-Closed: true")
	a.do("POST /t?partition=1", "open", "Pico-Closed: false").want(200, "Pico-Closed: ")
	a.do("POST /t?partition=1", "", "Pico-Closed: true").want(200, "Pico-Next-Seq: 1")
	a.do("PUT /born", "", "Pico-Closed: true").want(201)

	a = a.afterCrash()
	a.do("POST /t?partition=0&lines", "a\nb", producer(0, 0, "Pico-Closed: true")...).want(200, "Pico-Next-Seq: 2")
	for _, target := range []string{"/t?partition=0", "/t?partition=1", "/born"} {
		a.do("POST "+target, "late").wantError(409, "closed", "closed").want(409, "Pico-Closed: true")
		a.do("POST "+target, "", "Pico-Closed: true").want(200)
		a.do("HEAD "+target, "").want(200, "Pico-Closed: true")
	}
	a.do("GET /t?partition=0&count=1", "").want(200, "Pico-Closed: ")
	a.do("GET /t?partition=0", "").want(200, "Pico-Closed: true").wantValues("a", "b")
	a.do("PUT /born", "").wantError(409, "conflict", "closed")
}

func TestTrim(t *testing.T) {
	a := start(t)
	a.do("PUT /t", "").want(201)
	a.do("POST /t?lines", "a\nb\nc").want(200)
	a.do("POST /t", "", "Pico-Trim-Seq: 4").wantError(400, "bad_request", "past the end")
	a.do("POST /t", "x", "Pico-Trim-Seq: 1").wantError(400, "bad_request", "must be sent alone")
	a.do("POST /t", "", "Pico-Trim-Seq: 2").want(200, "Pico-Start-Seq: 2", "Pico-Next-Seq: 3")
	a.do("POST /t", "", "Pico-Trim-Seq: 1").want(200, "Pico-Start-Seq: 2")
	a.do("GET /t", "").wantValues("c")
	a.afterCrash().do("GET /t?seq=1", "").wantValues("c")
}

func TestAProducerNeedsNoRightToReadToRepeatARequest(t *testing.T) {
	a, _ := secured(t)
	writer := a.issue("writer", "write")
	a.do("POST /t", "a", producer(0, 0, writer)...).want(200)
	a.do("POST /t", "a", producer(0, 0, writer)...).want(200, "Pico-Duplicate: true")
	a.do("POST /t", "b", producer(0, 0, writer)...).wantError(409, "sequence_reused", "")
}
