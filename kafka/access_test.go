package kafka

import (
	"fmt"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/kafka/internal/codes"
)

func TestEveryRouteHasItsRightsListed(t *testing.T) {
	listed := map[kmsg.Key]bool{}
	for _, row := range guardedRequests(testTopic{}, &kmsg.InitProducerIDResponse{}) {
		listed[kmsg.Key(row.request.Key())] = true
	}
	for _, r := range unsupportedRoutes() { // they refuse everyone
		listed[r.Key] = true
	}
	var open []kmsg.Key
	for _, r := range routes() {
		if r.BeforeLogin {
			open = append(open, r.Key)
		} else if !listed[r.Key] {
			t.Errorf("guardedRequests has no row for %s", r.Key.Name())
		}
	}
	wantEqual(t, "the APIs that need no login", open, []kmsg.Key{kmsg.ApiVersions, kmsg.SASLHandshake, kmsg.SASLAuthenticate})
}

func TestEveryRouteIsGuarded(t *testing.T) {
	for i, row := range guardedRequests(testTopic{}, &kmsg.InitProducerIDResponse{}) {
		key := kmsg.Key(row.request.Key())
		versions := versionsOf(key)
		if versions = slices.Compact([]int16{versions[0], versions[len(versions)-1]}); row.version != 0 {
			versions = []int16{row.version}
		}
		for _, version := range versions {
			t.Run(fmt.Sprint(key.Name(), "/v", version), func(t *testing.T) {
				whenSecured(t, setup{}, func(t *testing.T, s *testServer, root *client) {
					orders := root.createTopic("orders", 1)
					root.produce(orders, batchOf("kept"))
					root.wantCommit(root.outsider().commitRequest(8, orders, 0), nil)
					producer := ask[*kmsg.InitProducerIDResponse](root, initRequest("tx"))
					row, absent := guardedRequests(orders, producer)[i], guardedRequests(testTopic{name: "absent"}, producer)[i]
					row.request.SetVersion(version)
					absent.request.SetVersion(version)

					row.wantLoginNeeded(s)
					for n := range row.needs {
						row.wantRefusedWithout(s, n, "almost")
						// Only a name can be guessed, and the oldest versions all have names.
						if row.needs[n].resource == auth.Topic("orders") && version == versionsOf(key)[0] {
							wantEqual(t, "the codes for a topic that does not exist", absent.unseen().wantRefusedWithout(s, n, "absent"), row.unseen().wantRefusedWithout(s, n, "orders"))
						}
					}
					root.wantStored(orders, "kept")
					root.wantCommitted(orders, 0)
					row.wantServed(s.newUser("enough", row.needs...))
				})
			})
		}
	}
}

// unseen is for a user who may not describe the topic either.
func (row guarded) unseen() guarded {
	row.instead = append(row.instead, right{auth.Describe, auth.Topic(auth.Wildcard)})
	return row
}

func (row guarded) wantLoginNeeded(s *testServer) {
	nameless, wrong := s.dial(), s.dial()
	nameless.send(row.request)
	nameless.wantClosed()

	wantCode(s.t, wrong.handshake(1, "PLAIN"), nil)
	guess := plainRequest("root", password)
	wrong.send(guess, row.request)
	wantCode(s.t, receive[*kmsg.SASLAuthenticateResponse](wrong, guess).ErrorCode, kerr.SaslAuthenticationFailed)
	wrong.wantClosed()
}

// wantRefusedWithout asks as a user who has every right but one, and returns the error codes.
func (row guarded) wantRefusedWithout(s *testServer, need int, scene string) []int16 {
	s.t.Helper()
	lacked, name := row.needs[need], fmt.Sprint(scene, need)
	c := s.newUser(name, right{auth.All, auth.Topic(auth.Wildcard)}, right{auth.All, auth.Group(auth.Wildcard)}, right{auth.All, auth.TransactionalID(auth.Wildcard)})
	if lacked.resource == auth.Cluster() { // for another resource, some rights on the cluster would stand in
		s.addACLs(name, auth.Allow, right{auth.All, auth.Cluster()})
	}
	s.addACLs(name, auth.Deny, append(row.instead, lacked)...)
	got := outlineOf(ask[kmsg.Response](c, row.request))
	if code := codes.Listed(&auth.Denied{Kind: lacked.resource.Kind}); row.lists == "" && !got.has(code) || row.lists != "" && slices.Contains(got.texts, row.lists) {
		s.t.Errorf("with no %s on the %s, the answer has %v and %q", lacked.operation, lacked.resource.Kind, got.codes, got.texts)
	}
	return got.codes
}

func (row guarded) wantServed(c *client) {
	c.t.Helper()
	got := outlineOf(ask[kmsg.Response](c, row.request))
	var want []int16
	if row.yet != nil {
		want = []int16{row.yet.Code}
	}
	wantEqual(c.t, "the codes with enough rights", got.codes, want)
	if row.lists != "" && !slices.Contains(got.texts, row.lists) {
		c.t.Errorf("with enough rights, the listing has %q", got.texts)
	}
}
