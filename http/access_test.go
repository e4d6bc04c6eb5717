package http_test

import (
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/brokertest"
	picohttp "github.com/pico/pico/http"
)

const challenge = `WWW-Authenticate: Bearer realm="pico"`

// secured is a node that requires credentials, with the record "kept" in the topic /t.
func secured(t *testing.T) (a *api, asRoot string) {
	token, err := auth.GenerateToken("root")
	if err != nil {
		t.Fatal(err)
	}
	a, asRoot = serve(t, brokertest.Start(t, brokertest.Options{Bootstrap: token}), 1<<20), "Authorization: Bearer "+token
	a.do("PUT /t", "", asRoot, "Content-Type: text/plain").want(201)
	a.do("POST /t", "kept", asRoot).want(200)
	return a, asRoot
}

// issue returns the header of a new token that has some rights on every topic.
func (a *api) issue(id string, rights ...string) string {
	a.t.Helper()
	token, _, err := a.node.Broker.Guard().Tokens().Issue(a.t.Context(), auth.Trusted(), id, auth.Scope{Prefixes: []string{""}, Rights: rights}, time.Time{})
	if err != nil {
		a.t.Fatal(err)
	}
	return "Authorization: Bearer " + token
}

// permit gives a verdict on operations on every topic.
func (a *api) permit(id string, permission auth.Permission, operations ...auth.Operation) {
	a.t.Helper()
	for _, operation := range operations {
		acl := auth.ACL{Resource: auth.Topic(auth.Wildcard), Pattern: auth.Literal, Principal: "User:" + id, Host: auth.Wildcard, Operation: operation, Permission: permission}
		if errs, err := a.node.Broker.Guard().ACLs().Create(a.t.Context(), auth.Trusted(), []auth.ACL{acl}); err != nil || errs[0] != nil {
			a.t.Fatal(errs, err)
		}
	}
}

// A guarded is a request, the rights on its topic that it takes, and its status with those.
type guarded struct {
	durable               bool
	request, body, header string
	needs                 []auth.Operation
	status                int
}

func guardedRequests() []guarded {
	needs := func(operations ...auth.Operation) []auth.Operation { return operations }
	const text = "Content-Type: text/plain"
	return []guarded{
		{request: "GET /", needs: needs(auth.Describe), status: 200},
		{request: "PUT /new", needs: needs(auth.Create), status: 201},
		{request: "PUT /new", header: "Pico-Closed: true", needs: needs(auth.Create, auth.Write), status: 201},
		{request: "POST /t", body: "more", needs: needs(auth.Write), status: 200},
		{request: "POST /t", header: "Pico-Closed: true", needs: needs(auth.Write), status: 200},
		{request: "POST /t", header: "Pico-Trim-Seq: 1", needs: needs(auth.Delete), status: 200},
		{request: "GET /t", needs: needs(auth.Read), status: 200},
		{request: "GET /t?live=long-poll", needs: needs(auth.Read), status: 200},
		{request: "HEAD /t", needs: needs(auth.Describe), status: 200},
		{request: "DELETE /t", needs: needs(auth.Delete), status: 204},
		{request: "GET /_streams/t", needs: needs(auth.Describe), status: 200},
		{request: "PATCH /_streams/t", body: `{"partitions":2}`, needs: needs(auth.Alter), status: 200},
		{request: "PATCH /_streams/t", body: `{"retentionMs":5}`, needs: needs(auth.Alter, auth.AlterConfigs), status: 200},

		{durable: true, request: "PUT /new", needs: needs(auth.Create), status: 201},
		{durable: true, request: "PUT /new", body: "first", header: text, needs: needs(auth.Create, auth.Write), status: 201},
		{durable: true, request: "POST /t", body: "more", header: text, needs: needs(auth.Write), status: 204},
		{durable: true, request: "GET /t", needs: needs(auth.Read), status: 200},
		{durable: true, request: "HEAD /t", needs: needs(auth.Describe), status: 200},
		{durable: true, request: "DELETE /t", needs: needs(auth.Delete), status: 204},
	}
}

func (row guarded) ask(a *api, credential ...string) answer {
	a.t.Helper()
	if row.durable {
		a = a.durable
	}
	if row.header != "" {
		credential = append(credential, row.header)
	}
	return a.do(row.request, row.body, credential...)
}

func TestEveryRouteHasItsRightsListed(t *testing.T) {
	a, asRoot := secured(t)
	for _, place := range []guarded{{request: " /"}, {request: " /t"}, {request: " /_streams/t"}, {request: " /t", durable: true}} {
		for _, method := range []string{"GET", "HEAD", "POST", "PUT", "PATCH", "OPTIONS", "TRACE", "QUERY", "DELETE"} {
			probe := guarded{request: method + place.request, durable: place.durable}
			listed := slices.ContainsFunc(guardedRequests(), func(row guarded) bool {
				return row.durable == probe.durable && strings.Replace(row.request, "/new", "/t", 1) == probe.request
			})
			if served := probe.ask(a, asRoot).status != http.StatusMethodNotAllowed; served != listed {
				t.Errorf("%+v: served is %t, and in guardedRequests is %t", probe, served, listed)
			}
		}
	}
}

func TestEveryRouteIsGuarded(t *testing.T) {
	for _, row := range guardedRequests() {
		t.Run(row.request+" "+row.header, func(t *testing.T) {
			a, asRoot := secured(t)
			guess, _ := auth.GenerateToken("root")
			row.ask(a).want(401, challenge)
			row.ask(a, "Authorization: Bearer "+guess).want(401, challenge)
			for _, lacked := range row.needs {
				id := "without" + lacked.String()
				almost := a.issue(id, "read", "write", "create", "delete", "alter", "describe")
				a.permit(id, auth.Deny, lacked)
				if row.request == "GET /" {
					row.ask(a, almost).want(200).wantBody(`{"streams":[],"has_more":false}` + "\n")
					continue
				}
				absent := row
				absent.request = strings.Replace(row.request, "/t", "/absent", 1)
				if got := row.ask(a, almost).want(403); lacked == row.needs[0] {
					absent.ask(a, almost).want(403).wantBody(got.body)
				}
			}
			a.do("GET /t", "", asRoot).want(200, "Pico-Closed: ").wantValues("kept")
			a.do("HEAD /t", "", asRoot).want(200, "Pico-Partitions: 1", "Pico-Retention-Ms: ")
			a.do("HEAD /new", "", asRoot).want(404)

			enough := a.issue("enough", "issue")
			a.permit("enough", auth.Allow, row.needs...)
			row.ask(a, enough).want(row.status)
		})
	}
}

func TestABearerTokenAsPeopleSendIt(t *testing.T) {
	a, asRoot := secured(t)
	token := strings.TrimPrefix(asRoot, "Authorization: Bearer ")
	for value, status := range map[string]int{"bearer " + token: 200, "BEARER   " + token: 200, token: 401, "Basic " + token: 401, "Bearer": 401} {
		if got := a.do("GET /t", "", "Authorization: "+value).want(status); strings.Contains(got.body, token) {
			t.Errorf("the answer repeats the token: %s", got.body)
		}
	}
	a.do("GET /t", "", asRoot, asRoot).wantError(401, "unauthenticated", "Authorization: Bearer")
}

func TestALiveReadEndsWithItsToken(t *testing.T) {
	a, _ := secured(t)
	reader := a.issue("reader", "read")
	events := a.follow("/t?live=sse&seq=now", reader)
	events.wantControl(1, false)
	polled := make(chan answer)
	go func() { polled <- a.do("GET /t?live=long-poll&seq=1", "", reader) }()
	time.Sleep(100 * time.Millisecond) // most likely it now waits; if not, its answer is the same
	if _, err := a.node.Broker.Guard().Tokens().Revoke(t.Context(), auth.Trusted(), "reader"); err != nil {
		t.Fatal(err)
	}
	events.want()
	(<-polled).want(401)
}

func TestALiveReadGetsNothingOnceItsRightIsGone(t *testing.T) {
	a, asRoot := secured(t)
	events := a.follow("/t?live=sse&seq=now", a.issue("reader", "read"))
	events.wantControl(1, false)
	a.permit("reader", auth.Deny, auth.Read)
	a.do("POST /t", "secret", asRoot).want(200)
	events.want()
}

func TestPublicTopics(t *testing.T) {
	a, asRoot := secured(t)
	a.do("PUT /other", "", asRoot).want(201)
	if err := a.node.Broker.Guard().ACLs().SetPublic(t.Context(), auth.Trusted(), []string{"t"}); err != nil {
		t.Fatal(err)
	}
	a.do("GET /t", "").want(200).wantValues("kept")
	a.durable.do("GET /t", "").want(200).wantBody("kept")
	for _, request := range []string{"POST /t", "DELETE /t", "GET /other", "GET /absent"} {
		a.do(request, "").want(401, challenge)
	}
	a.do("GET /t", "", "Authorization: Bearer stale").want(401)
	if got := a.do("GET /", "").want(200).body; !strings.Contains(got, `"/t"`) || strings.Contains(got, "other") {
		t.Errorf("the listing is %s", got)
	}
}

func TestAConnectionPastTheLimitIsToldWhy(t *testing.T) {
	a := start(t, func(c *picohttp.Config) { c.MaxConnections = 2 })
	a.do("PUT /t", "").want(201)
	idle, err := new(net.Dialer).DialContext(t.Context(), "tcp", strings.TrimPrefix(a.url, "http://"))
	if err != nil {
		t.Fatal(err)
	}
	defer idle.Close()
	late := *a
	late.client = newClient(&http.Transport{})
	late.do("POST /t", "refused").wantError(503, "unavailable", "--max-connections")
	a.do("GET /t", "").want(200).wantValues()
}

func TestReadsOnOneConnectionCountTowardsTheLimit(t *testing.T) {
	a := start(t, func(c *picohttp.Config) { c.MaxConnections = 2 })
	a.useHTTP2()
	a.do("PUT /t", "").want(201)
	a.follow("/t?live=sse")
	a.follow("/t?live=sse")
	a.do("GET /t", "").wantError(503, "unavailable", "--max-connections")
	a.do("POST /t", "x").want(200)
}
