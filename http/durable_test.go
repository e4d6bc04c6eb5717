package http_test

import "testing"

// The protocol itself is checked by its own suite, in compat-tests. These are of what Pico adds.

const plainJSON = "Content-Type: application/json"

func TestDialectsShareTheirTopics(t *testing.T) {
	a := start(t)
	a.durable.do("PUT /a/b", `[{"n": 1}, [2]]`, plainJSON).want(201, "Stream-Next-Offset: 0000000000000000002")
	a.durable.do("POST /a/b", `3`, plainJSON, "Producer-Id: p", "Producer-Epoch: 0", "Producer-Seq: 0").want(200)
	a.do("POST /a.b", `3`, producer(0, 0)...).want(200, "Pico-Start-Seq: 2")
	a.do("POST /a.b", `{"records":[{"body":"not JSON"},{"body":null}]}`, asJSON, "Pico-Closed: true").want(200)

	a = a.afterCrash()
	a.do("GET /a/b?count=3", "").wantValues(`{"n": 1}`, `[2]`, `3`)
	a.durable.do("GET /a/b?offset=0000000000000000001", "").want(200, "Stream-Closed: true").wantBody(`[[2],3,"not JSON",null]`)
	a.do("POST /a/b", "", "Pico-Trim-Seq: 4").want(200)
	a.durable.do("GET /a/b?offset=0000000000000000001", "").wantError(410, "gone", "starts at 4")
	a.durable.do("GET /a/b?offset=-1", "").wantBody(`[null]`)
}

func TestDurableStreamsErrors(t *testing.T) {
	a := start(t)
	a.do("PUT /many", "", "Pico-Partitions: 2").want(201)
	a.durable.do("GET /many", "").wantError(400, "bad_request", "?partition=N")
	a.durable.do("GET /many?partition=1", "").want(200)
	a.durable.do("PUT /fork", "", "Stream-Forked-From: /many").wantError(501, "not_implemented", "fork")
	a.durable.do("PUT /v1/stream/__ds/subscriptions/s", "").wantError(501, "not_implemented", "subscriptions")
	a.durable.do("PUT /fork", "", "Pico-TTL: 1").wantError(400, "bad_request", "speaks Durable Streams")
	a.durable.do("PUT /fork", "[1,", plainJSON).wantError(400, "bad_request", "line 1")
	a.durable.do("HEAD /fork", "").want(404)
}
