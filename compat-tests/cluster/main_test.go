package cluster

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

func TestMain(m *testing.M) { harness.Main(m) }

// newFranz returns a client that soon gives up on a node, and looks for the next.
func newFranz(t testing.TB, seeds []string, options ...kgo.Opt) *kgo.Client {
	const soon = 50 * time.Millisecond
	client, err := kgo.NewClient(append([]kgo.Opt{
		kgo.SeedBrokers(seeds...), kgo.AlwaysRetryEOF(), kgo.MetadataMinAge(soon), kgo.RetryBackoffFn(func(int) time.Duration { return soon }),
		kgo.RequestTimeoutOverhead(time.Second), kgo.ProduceRequestTimeout(2 * time.Second), kgo.FetchMaxWait(500 * time.Millisecond),
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0), kgo.UnknownTopicRetries(-1),
	}, options...)...)
	checktest.NoError(t, err)
	t.Cleanup(client.Close)
	return client
}

type answer struct {
	status int
	header http.Header
	body   string
}

// send takes a request such as "GET /path", and headers as "Name: value".
func send(client *http.Client, address, request, body string, headers ...string) (answer, error) {
	method, path, _ := strings.Cut(request, " ")
	r, err := http.NewRequest(method, "http://"+address+path, strings.NewReader(body))
	if err != nil {
		return answer{}, err
	}
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		r.Header.Set(name, value)
	}
	response, err := client.Do(r)
	if err != nil {
		return answer{}, err
	}
	defer response.Body.Close()
	read, err := io.ReadAll(response.Body)
	return answer{response.StatusCode, response.Header, string(read)}, err
}

// call follows no redirect, and requires a status.
func call(t testing.TB, status int, address, request, body string, headers ...string) answer {
	t.Helper()
	a, err := send(&http.Client{Timeout: harness.Timeout, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }},
		address, request, body, headers...)
	if checktest.NoError(t, err); a.status != status {
		t.Fatalf("%s: got %d %s, want %d", request, a.status, a.body, status)
	}
	return a
}

// wantRefusal has the node's process end by itself, with one line that names the cause.
func wantRefusal(t testing.TB, p *harness.Process, mention string) {
	t.Helper()
	if code := p.Wait(); code != 1 || !strings.Contains(p.Stderr(), mention) {
		t.Fatalf("the node ended with %d, and did not say %q:\n%s", code, mention, p.Stderr())
	}
}

func until(t testing.TB, what string, holds func() bool) {
	t.Helper()
	harness.Eventually(t, func() error {
		if !holds() {
			return errors.New("still waiting until " + what)
		}
		return nil
	})
}
