package http_test

import "testing"

func TestOnlyAPartitionsRequestsFromAnotherNodeAreRelayed(t *testing.T) {
	const fromNode = "Via: 1.1 pico-node"
	a := start(t)
	a.do("PUT /a/b", "").want(201)
	a.durable.do("POST /__ds/pico/a/b", "tea", fromNode).want(200, "Pico-Start-Seq: 0")
	a.durable.do("HEAD /__ds/pico/a/b", "", fromNode).want(200, "Pico-Next-Seq: 1")
	a.durable.do("GET /__ds/pico/a/b", "", fromNode).wantValues("tea")

	a.durable.do("GET /__ds/pico/a/b", "").want(501)
	a.durable.do("GET /__ds/pico/", "", fromNode).want(501)
	a.durable.do("GET /__ds/pico/_streams/a/b", "", fromNode).want(501)
	a.durable.do("POST /__ds/pico/a/b", "", fromNode, "Pico-Trim-Seq: 1").want(501)
}
