package cluster

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

func nodesOf(t *testing.T, asked *harness.Node) []harness.NodeStatus {
	t.Helper()
	var all struct{ Nodes []harness.NodeStatus }
	checktest.NoError(t, asked.AskAdmin("/admin/nodes", &all))
	return all.Nodes
}

// awaitTakenOver waits until a node that is running lists a node as down, and is itself not ready.
func awaitTakenOver(t *testing.T, node *harness.Node) {
	t.Helper()
	until(t, "the node that has lost the store is down", func() bool {
		return slices.ContainsFunc(nodesOf(t, node), func(n harness.NodeStatus) bool { return n.State == "down" }) &&
			node.AskAdmin("/ready", new(struct{})) != nil
	})
}

func TestANodeThatLosesTheStoreIsTakenOver(t *testing.T) {
	t.Parallel()
	for _, form := range []logForm{twoLanes, inBucket} {
		t.Run(string(form), func(t *testing.T) {
			t.Parallel()
			loseTheStore(t, form)
		})
	}
}

func loseTheStore(t *testing.T, form logForm) {
	c := harness.NewCluster(t)
	link := harness.StartLink(t, c.MinIO.Address)
	c.Nodes = []*harness.Node{c.NewNode(1, "--node-timeout-sec=3"), c.NewNode(2, "--node-timeout-sec=3")}
	cutOff := c.Nodes[1]
	cutOff.Store.URL = strings.Replace(cutOff.Store.URL, c.MinIO.Address, link.Address, 1)
	for _, node := range c.Nodes {
		node.Flags = append(node.Flags, form.flags(node.Store.URL, node.MetaURL)...)
		node.Start()
	}
	c.AwaitBalanced()
	const partitions = 4
	call(t, 201, cutOff.HTTP, "PUT /t", "", fmt.Sprint("Pico-Partitions: ", partitions))

	web := &http.Client{Timeout: time.Second}
	for round, state := range []harness.LinkState{harness.Cut, harness.Stalled} {
		link.Set(state)
		for partition := range partitions {
			until(t, fmt.Sprint("partition ", partition, " takes an append while a link is ", state), func() bool {
				a, _ := send(web, cutOff.HTTP, fmt.Sprint("POST /t?partition=", partition), string(state),
					"Pico-Producer-Id: p", "Pico-Producer-Epoch: 0", fmt.Sprint("Pico-Producer-Seq: ", round))
				return a.status == http.StatusOK
			})
		}
		awaitTakenOver(t, cutOff)
		link.Set(harness.Clear)
		c.AwaitBalanced()
	}
	for partition := range partitions {
		checktest.Equal(t, "the records", call(t, 200, cutOff.HTTP, fmt.Sprint("GET /t?format=lines&partition=", partition), "").body, "cut\nstalled\n")
	}
}

func TestAppendsGoOnWhileTheBucketRefusesDataObjects(t *testing.T) {
	t.Parallel()
	c := harness.NewCluster(t)
	var refusing atomic.Bool
	var refusals atomic.Int64
	toMinIO := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: c.MinIO.Address})
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if refusing.Load() && r.Method == http.MethodPut && strings.Contains(r.URL.Path, "/data/") {
			refusals.Add(1)
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		toMinIO.ServeHTTP(w, r)
	}))
	t.Cleanup(proxy.Close)
	c.Store.URL = strings.Replace(c.Store.URL, "http://"+c.MinIO.Address, proxy.URL, 1)
	c.Start(2, "--upkeep-interval=200ms", "--node-timeout-sec=5")
	node, before := c.Nodes[0], nodesOf(t, c.Nodes[0])
	call(t, 201, node.HTTP, "PUT /t", "")

	refusing.Store(true)
	const appends = 40
	for range appends {
		call(t, 200, node.HTTP, "POST /t", "a")
		time.Sleep(200 * time.Millisecond)
	}
	for _, node := range c.Nodes {
		checktest.NoError(t, node.AskAdmin("/ready", new(struct{}))) // or a load balancer would take them all out
	}
	checktest.Equal(t, "the nodes, of which none can do better than another", nodesOf(t, node), before)
	checktest.Equal(t, "data objects were refused", refusals.Load() > 0, true)
	refusing.Store(false)
	for _, node := range c.Nodes {
		node.Restart()
	}
	c.AwaitBalanced()
	checktest.Equal(t, "the records", call(t, 200, node.HTTP, "GET /t?format=raw", "").body, strings.Repeat("a", appends))
}

func TestAppendsGoOnAfterPostgresFailsOverSilently(t *testing.T) {
	t.Parallel()
	c := harness.NewCluster(t)
	link := harness.StartLink(t, c.Postgres.Address)
	node := c.NewNode(1)
	node.MetaURL = strings.Replace(node.MetaURL, c.Postgres.Address, link.Address, 1)
	node.Start()
	call(t, 201, node.HTTP, "PUT /t", "")
	call(t, 200, node.HTTP, "POST /t", "before")
	link.Strand()
	call(t, 200, node.HTTP, "POST /t", "after")
}
