package compat

import (
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os/exec"
	"testing"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

func TestBrowserFollowsAStreamAcrossACrash(t *testing.T) {
	t.Parallel()
	followInABrowser(t, func(node *harness.Node, post func(string), expect func(...string)) {
		post("live\n\n<b>é</b>")
		expect("live\n\n<b>é</b>")
		node.Crash()
		node.Start()
		post("after")
		expect("opened", "after")
		curl(t, node, "/news", "-X", "POST", "-H", "Pico-Closed: true")
		expect("ended")
	})
}

func TestBrowserDoesNotResumeInAStreamThatIsMadeAgain(t *testing.T) {
	t.Parallel()
	followInABrowser(t, func(node *harness.Node, post func(string), expect func(...string)) {
		curl(t, node, "/news", "-X", "DELETE")
		curl(t, node, "/news", "-X", "PUT")
		post("would be skipped")
		post("would come next")
		expect("ended")
	})
}

// followInABrowser calls then once a page has seen the first record of /news.
func followInABrowser(t *testing.T, then func(node *harness.Node, post func(body string), expect func(texts ...string))) {
	chromium, told, pages := harness.Program(t, "chromium"), make(chan string, 100), http.NewServeMux()
	pages.Handle("GET /follow.html", http.FileServer(http.Dir("testdata")))
	pages.HandleFunc("POST /told", func(_ http.ResponseWriter, r *http.Request) {
		text, _ := io.ReadAll(r.Body)
		told <- string(text)
	})
	site := httptest.NewServer(pages)
	t.Cleanup(site.Close)
	node := harness.StartNode(t, harness.Directory(t.TempDir()), "--cors-origin", site.URL, "--sse-max-duration-sec=3600")
	stream := node.HTTP + "/news"
	post := func(body string) {
		checktest.Equal(t, "status of an append", request(t, http.MethodPost, stream, body).status, http.StatusOK)
	}
	expect := func(texts ...string) {
		t.Helper()
		for _, want := range texts {
			select {
			case got := <-told:
				checktest.Equal(t, "what the page saw", got, want)
			case <-harness.Context(t).Done():
				t.Fatalf("the page did not see %q", want)
			}
		}
	}
	request(t, http.MethodPut, stream, "")
	post("before")

	browser := harness.Start(t, exec.Command(chromium, "--headless", "--no-sandbox", "--disable-gpu", "--no-first-run", "--no-proxy-server",
		"--disable-background-networking", "--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
		"--user-data-dir="+t.TempDir(), site.URL+"/follow.html?stream="+url.QueryEscape("http://"+stream+"?live=sse")))
	defer browser.Terminate()
	expect("opened", "before")
	then(node, post, expect)
}
