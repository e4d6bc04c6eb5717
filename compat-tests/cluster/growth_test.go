package cluster

import (
	"fmt"
	"net/http"
	"strconv"
	"testing"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

func TestARetryThroughAnyNodeIsStoredOnceAfterPartitionsAreAdded(t *testing.T) {
	t.Parallel()
	const producers, partitions = 24, 7
	c := harness.NewCluster(t)
	c.Start(2)
	c.Start(1, "--routing", "redirect")
	c.AwaitBalanced()
	post := func(node *harness.Node, producer, epoch int) http.Header {
		t.Helper()
		got, err := send(&http.Client{Timeout: harness.Timeout}, node.HTTP, "POST /t", fmt.Sprint(producer, epoch),
			fmt.Sprint("Pico-Producer-Id: p", producer), fmt.Sprint("Pico-Producer-Epoch: ", epoch), "Pico-Producer-Seq: 0")
		checktest.NoError(t, err)
		if got.status != http.StatusOK {
			t.Fatalf("producer %d got %d %s", producer, got.status, got.body)
		}
		return got.header
	}
	wantRecords := func(want int) {
		t.Helper()
		var total int
		for index := range partitions {
			head := call(t, http.StatusOK, c.Nodes[0].HTTP, fmt.Sprint("HEAD /t?partition=", index), "")
			total += checktest.Must(strconv.Atoi(head.header.Get("Pico-Next-Seq")))
		}
		checktest.Equal(t, "the number of records", total, want)
	}

	call(t, http.StatusCreated, c.Nodes[0].HTTP, "PUT /t", "", "Pico-Partitions: 3")
	var homes [producers]string
	for producer := range producers {
		homes[producer] = post(c.Nodes[0], producer, 0).Get("Pico-Partition")
	}
	call(t, http.StatusOK, c.Nodes[0].HTTP, "PATCH /_streams/t", fmt.Sprintf(`{"partitions":%d}`, partitions))
	for _, node := range c.Nodes {
		for producer, home := range homes {
			got := post(node, producer, 0)
			checktest.Equal(t, "a retry's response", []string{got.Get("Pico-Duplicate"), got.Get("Pico-Partition")}, []string{"true", home})
		}
	}
	wantRecords(producers)

	used := map[string]bool{}
	for producer := range producers {
		used[post(c.Nodes[producer%len(c.Nodes)], producer, 1).Get("Pico-Partition")] = true
	}
	if len(used) <= 3 {
		t.Errorf("new requests went only to the partitions %v", used)
	}
	wantRecords(2 * producers)
}
