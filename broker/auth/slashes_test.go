package auth_test

import (
	"testing"
	"time"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/internal/checktest"
)

func named(pattern auth.Pattern, name string) auth.Filter {
	return auth.Filter{Kind: auth.KindTopic, Pattern: pattern, Name: &name, Operation: auth.AnyOperation, Permission: auth.AnyPermission}
}

func TestASlashIsADotInATopicsACL(t *testing.T) {
	for _, a := range []auth.ACL{
		allow("alice", auth.Read, "/orders/x1"), allow("alice", auth.Read, "orders/x1"),
		prefixed(allow("alice", auth.Read, "/orders/")), prefixed(allow("alice", auth.Read, "/")),
	} {
		r := newRig(t)
		alice := checktest.Must(r.Certificate("alice", here))
		r.add(a)
		wantMay(t, alice, auth.Read, "orders.x1", true)
		if first, _ := alice.FirstAllowedTopic("orders.x1"); first != "orders.x1" || !alice.MayAny(auth.Read, auth.KindTopic) {
			t.Errorf("%s: a listing would skip the topic", a.Name)
		}
		r.add(allow("alice", auth.Read, "*"), denied(a))
		wantMay(t, alice, auth.Read, "orders.x1", false)

		if listed := checktest.Must(r.ACLs().List(auth.Trusted(), named(a.Pattern, a.Name))); len(listed) != 2 || listed[0].Name != a.Name {
			t.Errorf("%s is listed as %v", a.Name, listed)
		}
		if matching := checktest.Must(r.ACLs().List(auth.Trusted(), named(auth.Matching, "orders.x1"))); len(matching) != 3 {
			t.Errorf("%s: the ACLs that match are %v", a.Name, matching)
		}
	}
}

func TestAnACLIsRemovedByEitherSpelling(t *testing.T) {
	r := newRig(t)
	r.add(allow("alice", auth.Read, "/orders/x1"), allow("alice", auth.Write, "orders.x1"))
	checktest.Must(r.ACLs().Delete(t.Context(), auth.Trusted(), []auth.Filter{named(auth.Literal, "orders.x1")}))
	if left := checktest.Must(r.ACLs().List(auth.Trusted(), named(auth.Literal, "/orders/x1"))); len(left) > 0 {
		t.Errorf("%v is left", left)
	}
}

func TestALiteralPathForAllTopicsIsRejected(t *testing.T) {
	r := newRig(t)
	for _, name := range []string{"/", "/*"} {
		checktest.ErrorIs(t, checktest.Must(r.ACLs().Create(t.Context(), auth.Trusted(), []auth.ACL{denied(allow("alice", auth.Read, name))}))[0], auth.ErrInvalid)
	}
}

func TestOfTheFirstReleasesACLsWithSlashesOnlyDenialsComeIntoForce(t *testing.T) {
	r := newRig(t)
	forgotten := allow("alice", auth.Read, "/bank/wages")
	stored := auth.Tables{ACLs: []auth.ACL{forgotten, prefixed(allow("alice", auth.Read, "orders.")), denied(allow("alice", auth.Read, "/orders/x1"))}}
	checktest.ErrorIs(t, r.store.Apply(t.Context(), r.Version(), auth.Tables{}, stored), nil)
	r = r.another()
	alice := checktest.Must(r.Certificate("alice", here))
	wantMay(t, alice, auth.Read, "orders.x1", false)
	wantMay(t, alice, auth.Read, "orders.x2", true)
	wantMay(t, alice, auth.Read, "bank.wages", false)
	r.add(forgotten)
	wantMay(t, alice, auth.Read, "bank.wages", true)
}

func TestAGroupPrefixWithSlashesCoversBothSpellings(t *testing.T) {
	r := newRig(t)
	asPath := auth.Scope{Prefixes: []string{"orders."}, GroupPrefixes: []string{"/orders/"}, Rights: []string{"read", "write"}}
	direct := checktest.Must(r.tryIssue(auth.Trusted(), "direct", asPath, time.Time{}))
	for id, want := range map[string]bool{"orders.readers": true, "/orders/readers": true, "ordersmith": false} {
		if direct.May(auth.Read, auth.Group(id)) != want || direct.May(auth.Write, auth.TransactionalID(id)) != want {
			t.Errorf("whether it may use %s is not %v", id, want)
		}
	}
	child, err := r.tryIssue(r.issue(auth.Trusted(), "team", "orders.", "read", "write", "issue"), "child", asPath, time.Time{})
	if err != nil || !child.May(auth.Read, auth.Group("orders.readers")) || child.May(auth.Read, auth.Group("/orders/readers")) {
		t.Errorf("a team's token does not have just the spelling that the team has: %v", err)
	}
}
