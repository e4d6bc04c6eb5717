package admin

import (
	"compress/gzip"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/brokertest"
	"github.com/pico/pico/broker/group"
	"github.com/pico/pico/broker/topic"
	"github.com/pico/pico/client/adminapi"
	"github.com/pico/pico/metrics"
)

// A guarded is a request for a route, the right that it takes, and its status with that.
type guarded struct {
	target, body string
	operation    auth.Operation
	resource     auth.Resource
	status       int
}

var guardedRoutes = map[string]guarded{
	"GET /openapi.yaml":             {target: "/openapi.yaml", status: 200},
	"GET /metrics":                  {"/metrics", "", auth.Describe, auth.Cluster(), 200},
	"GET /admin/activity":           {"/admin/activity", "", auth.Describe, auth.Cluster(), 200},
	"GET /admin/contents/{name...}": {"/admin/contents/t", "", auth.Describe, auth.Topic("t"), 200},
	"GET /admin/groups":             {target: "/admin/groups", status: 200},
	"GET /admin/group":              {"/admin/group?id=g", "", auth.Describe, auth.Group("g"), 404},
	"GET /admin/cluster":            {"/admin/cluster", "", auth.Describe, auth.Cluster(), 200},
	"GET /admin/nodes":              {"/admin/nodes", "", auth.Describe, auth.Cluster(), 200},
	"POST /admin/nodes/{id}":        {"/admin/nodes/1", `{"slots":2}`, auth.Alter, auth.Cluster(), 409}, // a node alone has none to set
	"GET /admin/streams/{name...}":  {"/admin/streams/t", "", auth.Describe, auth.Topic("t"), 200},
	"POST /admin/transfer":          {"/admin/transfer", `{"stream":"t","toNode":1}`, auth.Alter, auth.Cluster(), 409},
	"GET /admin/tokens":             {"/admin/tokens", "", auth.Describe, auth.Cluster(), 200},
	"POST /admin/tokens":            {"/admin/tokens", `{"id":"new","scope":{"operations":["issue"]}}`, auth.CreateTokens, auth.Resource{Kind: auth.KindUser, Name: auth.Wildcard}, 201},
	"DELETE /admin/tokens/{id...}":  {"/admin/tokens/other", "", auth.Alter, auth.Cluster(), 200},
	"GET /admin/public":             {"/admin/public", "", auth.Describe, auth.Cluster(), 200},
	"PUT /admin/public":             {"/admin/public", `{"prefixes":["/"]}`, auth.Alter, auth.Cluster(), 200},
	"GET /debug/pprof/{name}":       {"/debug/pprof/goroutine", "", auth.Alter, auth.Cluster(), 200},
}

type node struct {
	t       *testing.T
	guard   *auth.Guard
	handler http.Handler
}

// secured has the topic t, which anyone may read, and the token "other".
func secured(t *testing.T) node {
	root, _ := auth.GenerateToken("root")
	started := brokertest.Start(t, brokertest.Options{Bootstrap: root})
	b, groups := started.Broker, group.New(group.Config{Store: started.DB.Groups(), Broker: group.BrokerOf(started.Broker)})
	t.Cleanup(groups.Close)
	n := node{t, b.Guard(), New(t.Context(), Config{
		Groups: func() *group.Coordinator { return groups }, Metrics: metrics.New(),
		Ready: func() error { return nil }, Broker: func() *broker.Broker { return b },
	})}
	if _, err := b.Topics().Create(t.Context(), auth.Trusted(), topic.Spec{Name: "t", Path: "/t", Partitions: 1}); err != nil {
		t.Fatal(err)
	}
	if err := n.guard.ACLs().SetPublic(t.Context(), auth.Trusted(), []string{"t"}); err != nil {
		t.Fatal(err)
	}
	n.issue("other", "write", guarded{}, auth.Allow)
	return n
}

// issue makes a token that has a right on the topics under "own", or as admin on all, and a verdict on what row takes.
func (n node) issue(id, operation string, row guarded, permission auth.Permission) string {
	scope := auth.Scope{Prefixes: []string{"own"}, Rights: []string{operation}}
	if operation == "admin" {
		scope.Prefixes = []string{""}
	}
	token, _, err := n.guard.Tokens().Issue(n.t.Context(), auth.Trusted(), id, scope, time.Time{})
	if err == nil && row.operation != 0 {
		_, err = n.guard.ACLs().Create(n.t.Context(), auth.Trusted(), []auth.ACL{
			{Resource: row.resource, Pattern: auth.Literal, Principal: "User:" + id, Host: auth.Wildcard, Operation: row.operation, Permission: permission},
		})
	}
	if err != nil {
		n.t.Fatal(err)
	}
	return token
}

func (n node) want(status int, method string, row guarded, token string) string {
	n.t.Helper()
	request, response := httptest.NewRequestWithContext(n.t.Context(), method, row.target, strings.NewReader(row.body)), httptest.NewRecorder()
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	if n.handler.ServeHTTP(response, request); response.Code != status {
		n.t.Errorf("status %d, want %d: %s", response.Code, status, response.Body)
	}
	return response.Body.String()
}

func TestEveryRouteIsGuarded(t *testing.T) {
	for _, r := range routes() {
		t.Run(r.pattern, func(t *testing.T) {
			row, listed := guardedRoutes[r.pattern]
			if !listed {
				t.Fatal("guardedRoutes has no row for it")
			}
			n, method := secured(t), strings.Fields(r.pattern)[0]
			guess, _ := auth.GenerateToken("root")
			n.want(401, method, row, "")
			n.want(401, method, row, guess)
			switch almost := n.issue("almost", "admin", row, auth.Deny); {
			case r.pattern == "GET /admin/tokens":
				if got := n.want(200, method, row, almost); strings.Contains(got, "other") || !strings.Contains(got, "almost") {
					t.Errorf("with no right to list them all, a token sees %s", got)
				}
			case row.operation != 0:
				n.want(403, method, row, almost)
			}
			n.want(row.status, method, row, n.issue("enough", "write", row, auth.Allow))
		})
	}
}

func TestTheProbesNeedNoCredential(t *testing.T) {
	n := secured(t)
	n.want(200, "GET", guarded{target: "/health"}, "")
	n.want(200, "GET", guarded{target: "/ready"}, "")
	n.want(200, "GET", guarded{target: "/"}, "")
	n.want(200, "GET", guarded{target: "/assets/app.js"}, "")
}

func TestTheHTTPAPINeedsATokenHereEvenForWhatIsPublic(t *testing.T) {
	n := secured(t)
	n.want(401, "GET", guarded{target: "/api/t"}, "")
	n.want(403, "POST", guarded{target: "/api/t"}, n.issue("reader", "read", guarded{}, auth.Allow))
	n.want(200, "POST", guarded{target: "/api/t"}, n.issue("boss", "admin", guarded{}, auth.Allow))
}

func TestContentsGiveAPartitionsEndAndSize(t *testing.T) {
	n := secured(t)
	boss := n.issue("boss", "admin", guarded{}, auth.Allow)
	n.want(200, "POST", guarded{target: "/api/t", body: strings.Repeat("x", 5000)}, boss)
	var contents adminapi.Contents
	if err := json.Unmarshal([]byte(n.want(200, "GET", guarded{target: "/admin/contents/t"}, boss)), &contents); err != nil {
		t.Fatal(err)
	}
	if p := contents.Partitions[0]; *p.NextSeq != 1 || *p.Bytes < 5000 || *p.Bytes > 5200 {
		t.Errorf("one record of 5,000 bytes shows as %d, of %d bytes", *p.NextSeq, *p.Bytes)
	}
}

func TestAProfileOfTheProcessor(t *testing.T) {
	n := secured(t)
	boss := n.issue("boss", "admin", guarded{}, auth.Allow)
	n.want(400, "GET", guarded{target: "/debug/pprof/profile?seconds=301"}, boss)
	unzipped, err := gzip.NewReader(strings.NewReader(n.want(200, "GET", guarded{target: "/debug/pprof/profile?seconds=1"}, boss)))
	if err != nil {
		t.Fatal(err)
	}
	if profile, err := io.ReadAll(unzipped); err != nil || !strings.Contains(string(profile), "nanoseconds") {
		t.Errorf("got %q, %v", profile, err)
	}
}
