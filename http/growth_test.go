package http_test

import (
	"fmt"
	"io"
	"net/http"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/pico/pico/internal/checktest"
)

func (a *api) growTo(partitions int) {
	a.t.Helper()
	a.do("PATCH /_streams/t", fmt.Sprintf(`{"partitions":%d}`, partitions)).want(200)
}

// wantRecords checks how many records the topic's partitions hold in all.
func (a *api) wantRecords(partitions, want int) {
	a.t.Helper()
	var total int
	for index := range partitions {
		total += checktest.Must(strconv.Atoi(a.do(fmt.Sprint("HEAD /t?partition=", index), "").want(200).header.Get("Pico-Next-Seq")))
	}
	checktest.Equal(a.t, "the number of records", total, want)
}

func TestARetryFindsItsOriginalAfterPartitionsAreAdded(t *testing.T) {
	for _, key := range [][]string{nil, {"Pico-Key: k"}} {
		a, counts := start(t), []int{1, 5, 11, 97}
		a.do("PUT /t", "").want(201)
		var homes []string
		for step, count := range counts {
			a.growTo(count)
			homes = append(homes, a.do("POST /t", fmt.Sprint("a", step), producer(0, 0, key...)...).want(200).header.Get("Pico-Partition"))
			a.do("POST /t", fmt.Sprint("b", step), producer(0, 1, key...)...).want(200, "Pico-Duplicate: ")
		}
		check := func(a *api) {
			for step, home := range homes {
				a.do("POST /t", fmt.Sprint("a", step), producer(0, 0, key...)...).want(200, "Pico-Duplicate: true", "Pico-Partition: "+home)
				a.do("POST /t", fmt.Sprint("b", step), producer(0, 1, key...)...).
					want(200, "Pico-Duplicate: true", "Pico-Partition: "+home, "Pico-Start-Seq: 1")
			}
			a.wantRecords(97, 2*len(counts))
		}
		check(a)
		check(a.afterCrash())
	}
}

func TestARetryIsNotStoredAgainAfterARestart(t *testing.T) {
	a := start(t)
	a.do("PUT /t", "").want(201)
	a.do("POST /t", "a", producer(0, 0)...).want(200)
	a.growTo(97)
	a = serve(t, a.node.Restart(), 1<<20)
	a.do("POST /t", "a", producer(0, 0)...).want(200, "Pico-Duplicate: true", "Pico-Partition: 0")
	a.wantRecords(97, 1)
	a.do("HEAD /t?partition=0", "").want(200, "Pico-Closed: ")
}

func TestARetryFindsItsOriginalThoughItsKeysNowBelongApart(t *testing.T) {
	const records, batchType = `{"records":[{"key":"a","body":"1"},{"key":"b","body":"2"}]}`, "Content-Type: application/vnd.picomq.batch+json"
	a := start(t)
	a.do("PUT /t", "").want(201)
	a.do("POST /t", records, producer(0, 0, batchType)...).want(200)
	a.growTo(97)
	a = a.afterCrash()
	a.do("POST /t", records, producer(0, 0, batchType)...).want(200, "Pico-Duplicate: true", "Pico-Partition: 0")
	a.do("POST /t", records, producer(0, 1, batchType)...).wantError(400, "bad_request", "send them separately")
}

func TestARetryFindsItsOriginalInAClosedPartition(t *testing.T) {
	a := start(t)
	a.do("PUT /t", "").want(201)
	a.do("POST /t", "a", producer(0, 0)...).want(200)
	a.do("POST /t", "", "Pico-Closed: true").want(200)
	a.growTo(97)
	a.do("POST /t", "a", producer(0, 0)...).want(200, "Pico-Duplicate: true", "Pico-Partition: 0")
	a.do("POST /t", "b", producer(1, 0)...).want(200, "Pico-Duplicate: ", "Pico-Closed: ")
}

func TestARequestThatMayBeInAFormerPartitionIsRefused(t *testing.T) {
	a := start(t)
	a.do("PUT /t", "").want(201)
	a.do("POST /t", "a", producer(0, 0)...).want(200)
	a.do("POST /t", "b", producer(1, 0)...).want(200)
	a.do("POST /t", "", "Pico-Trim-Seq: 2").want(200)
	a.growTo(97)
	a = a.afterCrash()
	a.do("POST /t", "a", producer(0, 0)...).wantError(403, "fenced", "")
	a.do("POST /t", "b", producer(1, 0)...).wantError(409, "partition_changed", "raise the epoch")
	a.do("POST /t", "c", producer(1, 1)...).wantError(409, "sequence_gap", "").want(409, "Pico-Expected-Seq: 0")
	a.wantRecords(97, 2)
	a.do("POST /t", "c", producer(2, 0)...).want(200, "Pico-Duplicate: ")
}

func TestAnOriginalWhoseBodyArrivesAfterItsRetryIsADuplicate(t *testing.T) {
	a := start(t)
	a.do("PUT /t", "").want(201)
	// The client reads the body only after 100 Continue, by when the node has looked up the topic.
	slow := *a
	slow.client = newClient(&http.Transport{ExpectContinueTimeout: time.Hour})
	defer slow.client.CloseIdleConnections()
	body, upload := io.Pipe()
	original := make(chan answer)
	go func() { original <- slow.send("POST /t", body, producer(0, 0, "Expect: 100-continue")...) }()
	checktest.Must(io.WriteString(upload, "a"))

	a.growTo(97)
	a.do("POST /t", "a", producer(0, 0)...).want(200, "Pico-Duplicate: ")
	checktest.NoError(t, upload.Close())
	(<-original).want(200, "Pico-Duplicate: true")
	a.wantRecords(97, 1)
}

func TestAnOriginalThatWaitsInItsPartitionIsNotOvertaken(t *testing.T) {
	a := start(t)
	a.do("PUT /probe", "", "Pico-Partitions: 97").want(201)
	next := a.do("POST /probe", "", producer(0, 0)...).want(200).header.Get("Pico-Partition")
	a.do("PUT /t", "").want(201)

	// These attempts are ahead of their turn. One waits in partition 0 for sequence 0, and the others wait behind it.
	var attempts sync.WaitGroup
	for range 16 {
		attempts.Go(func() { a.do("POST /t", "second", producer(0, 1)...) })
	}
	time.Sleep(50 * time.Millisecond) // the pause only makes the worst order likely
	a.growTo(97)
	a.do("POST /t?partition="+next, "first", producer(0, 0)...).want(200)
	a.do("POST /t", "second", producer(0, 1)...).want(200)
	a.do("POST /t?partition=0", "first", producer(0, 0)...).want(200)
	attempts.Wait()
	a.wantRecords(97, 3)
}

func TestOnlyANodeThatIsUpToDateSaysThatItLacksAnOriginal(t *testing.T) {
	const via = "Via: 1.1 pico-node"
	a := start(t)
	a.do("PUT /t", "").want(201)
	a.do("POST /t?partition=0", "a", producer(0, 0, via, "Pico-Find-Original: 2")...).wantError(503, "unavailable", "")
	a.growTo(2)
	a.do("POST /t?partition=0", "a", producer(0, 0, via, "Pico-Find-Original: 2")...).want(204)
	a.do("POST /t?partition=0", "a", producer(0, 0, "Pico-Find-Original: 2")...).wantError(400, "bad_request", "not supported")
	a.do("POST /t?partition=0", "a", via, "Pico-Find-Original: 2").wantError(400, "bad_request", "not supported")
	a.wantRecords(2, 0)
}
