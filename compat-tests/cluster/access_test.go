package cluster

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

// A change is in force everywhere by the time that it is answered, so this test never waits for one.
func TestATokenWorksAndEndsOnEveryNode(t *testing.T) {
	t.Parallel()
	c := harness.StartCluster(t, 2, harness.Secured("--sse-max-duration-sec=3600")...)
	asRoot := func(args ...string) string {
		return strings.TrimSpace(harness.Run(t, harness.Pico(t, append(args, "--token", harness.RootToken, "--endpoint", c.Nodes[0].HTTP, "--admin-endpoint", c.Nodes[0].Admin)...)))
	}
	asRoot("create", "/orders")
	for _, owner := range []int{1, 2} {
		asRoot("admin", "transfer", "/orders", "--to-node", strconv.Itoa(owner), "--wait")
		c.AwaitBalanced()
		token := asRoot("auth", "issue", "shop", "--prefix", "/orders", "--allow", "read,write")
		bearer := "Authorization: Bearer " + token
		var streams []io.Reader
		for _, n := range c.Nodes { // one of which passes the requests on
			call(t, 200, n.HTTP, "POST /orders", "x", bearer)
			call(t, 403, n.HTTP, "DELETE /orders", "", bearer)
			call(t, 401, n.HTTP, "GET /orders", "", "Via: 1.1 pico-node")
			request, err := http.NewRequestWithContext(harness.Context(t), http.MethodGet, "http://"+n.HTTP+"/orders?live=sse&seq="+strconv.Itoa(3*(owner-1)), nil)
			checktest.NoError(t, err)
			request.Header.Set("Authorization", "Bearer "+token)
			response, err := http.DefaultClient.Do(request)
			checktest.NoError(t, err)
			defer response.Body.Close()
			events := bufio.NewReader(response.Body)
			first, err := events.ReadString('\n')
			checktest.NoError(t, err)
			checktest.Equal(t, "the first line", first, "event: data\n")
			streams = append(streams, events)
		}
		consumer := newFranz(t, c.Seeds(), kgo.ConsumeTopics("orders"), kgo.SASL(scram.Auth{User: "shop", Pass: token}.AsSha512Mechanism()))
		checktest.NoError(t, consumer.PollFetches(harness.Context(t)).Err())

		asRoot("auth", "revoke", "shop")
		call(t, 200, c.Nodes[0].HTTP, "POST /orders", "secret", "Authorization: Bearer "+harness.RootToken)
		for i, n := range c.Nodes {
			call(t, 401, n.HTTP, "GET /orders", "", bearer)
			if rest, err := io.ReadAll(streams[i]); strings.Contains(string(rest), "secret") || errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("the events went on: %v\n%s", err, rest)
			}
		}
		for ctx, refusal := harness.Context(t), error(nil); !errors.Is(refusal, kerr.SaslAuthenticationFailed); refusal = consumer.Ping(ctx) {
			checktest.NoError(t, ctx.Err())
		}
		consumer.Close()
	}
}
