package dashboard

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync/atomic"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/pico/pico/compat-tests/harness"
)

func TestAFrozenNodeIsNotShownAsWell(t *testing.T) {
	t.Parallel()
	node := harness.StartNode(t, harness.Directory(t.TempDir()))
	b := browse(t, node)
	b.seeColumn("Nodes", 2, "up")
	node.Freeze(true)
	b.see("Something is wrong", "The data shown is from")
	b.seeColumn("Nodes", 2, "unknown")
	b.inspect("frozen")
	b.see("This node is not responding.") // the requests have reached their deadline
	node.Freeze(false)
	b.see("All is well")
	b.seeColumn("Nodes", 2, "up")
	b.seeNo("The data shown is from")
}

func TestATopicsPageRecoversAndNeverMislabelsRecords(t *testing.T) {
	t.Parallel()
	node := harness.StartNode(t, harness.Directory(t.TempDir()))
	request(t, "PUT", node.HTTP+"/orders", "")
	request(t, "PATCH", node.HTTP+"/_streams/orders", `{"partitions":2}`)
	request(t, "POST", node.HTTP+"/orders?partition=0", "in zero")
	request(t, "POST", node.HTTP+"/orders?partition=1", "in one")
	b := browse(t, node)
	b.press("Topics")
	b.see("/orders")

	node.Stop()
	b.press("/orders")
	b.see("This node is not responding.")
	node.Start()
	b.seeColumn("Records", 4, "in zero")
	b.seeNo("is not responding")

	node.Stop()
	b.see("The data shown is from")
	b.fill("Partition", "1\t")
	b.seeColumn("Records", 4)
	b.inspect("outage")
	node.Start()
	b.seeColumn("Records", 4, "in one")
	b.seeNo("is not responding")

	node.Stop()
	b.fill("Go to an offset or a time", "1\r")
	b.seeColumn("Records", 4)
	node.Start()
	b.see("No records here.")
	b.seeNo("is not responding")
}

func TestAnAppendIsStoredOnce(t *testing.T) {
	t.Parallel()
	node := harness.StartNode(t, harness.Directory(t.TempDir()))
	request(t, "PUT", node.HTTP+"/orders", "")
	var loseAnswers atomic.Bool
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: node.Admin})
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost && loseAnswers.Load() {
			proxy.ServeHTTP(httptest.NewRecorder(), r)
			panic(http.ErrAbortHandler)
		}
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(front.Close)
	b := browse(t, node)
	b.do(chromedp.Navigate(front.URL + "/#/topic?name=/orders"))

	// The node often answers between the two clicks of a double click.
	b.fill("Value", "tea")
	b.press("Append")
	b.see("Appended at offset 0")
	b.press("Append")
	b.seeNo("Waiting for the node")

	loseAnswers.Store(true)
	b.fill("Value", "coffee")
	b.press("Append")
	b.see("The record may have been stored.")
	loseAnswers.Store(false)
	b.press("Append")
	b.see("Appended at offset 1")

	b.fill("Value", "coffee") // typed again, it is meant as a second record
	b.press("Append")
	b.see("Appended at offset 2")
	if got := request(t, "GET", node.HTTP+"/orders?format=lines", ""); got != "tea\ncoffee\ncoffee\n" {
		t.Errorf("the topic has %q", got)
	}
}
