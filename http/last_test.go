package http_test

import (
	"fmt"
	"strings"
	"testing"
)

func TestLastCountsRecordsAndNotOffsets(t *testing.T) {
	a := start(t)
	a.do("PUT /t", "").want(201)
	a.do("GET /t?last=3", "").want(200).wantValues()
	var all []string
	for round, count := range []int{40, 1, 0, 3, 25} {
		for range count {
			all = append(all, fmt.Sprint(len(all), strings.Repeat("x", 100<<10), "\n"))
			a.do("POST /t?lines", all[len(all)-1]).want(200)
		}
		a.skip("t", int64(round+1)*1e12)
	}
	a.do("POST /t", "", "Pico-Trim-Seq: 2").want(200)
	all = all[2:]
	check := func(a *api) {
		for _, count := range []int{1, 10, 25, 26, 29, 30, 66, 67, 68, 1 << 62} {
			a.do(fmt.Sprint("GET /t?format=lines&last=", count), "").want(200).wantBody(strings.Join(all[max(len(all)-count, 0):], ""))
		}
	}
	check(a)
	a = serve(t, a.node.Restart(), 1<<20)
	check(a)
	a.do("GET /t?last=1&seq=0", "").wantError(400, "bad_request", "only one of")
	a.do("GET /t?last=0", "").wantError(400, "bad_request", "last")
}
