package auth_test

import (
	"context"
	"errors"
	"net/netip"
	"strconv"
	"testing"
	"time"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/internal/checktest"
	"github.com/pico/pico/meta/sqldb"
)

var (
	rootToken, _ = auth.GenerateToken("root")
	here         = netip.MustParseAddr("10.1.2.3")
)

// rig is a guard on a real catalog.
type rig struct {
	*auth.Guard
	t     testing.TB
	store auth.Store
}

func newRig(t testing.TB) rig {
	db := checktest.Must(sqldb.Open(t.Context(), "sqlite::memory:"))
	t.Cleanup(func() { _ = db.Close() })
	return rig{t: t, store: db.Access()}.another()
}

// another is a second node's, which learns of changes only when it refreshes or makes its own.
func (r rig) another() rig {
	r.Guard = checktest.Must(auth.New(r.t.Context(), auth.Config{Store: r.store, Required: true, Bootstrap: rootToken, Propagate: func(context.Context) {}}))
	return r
}

func (r rig) add(acls ...auth.ACL) {
	r.t.Helper()
	checktest.ErrorIs(r.t, errors.Join(checktest.Must(r.ACLs().Create(r.t.Context(), auth.Trusted(), acls))...), nil)
}

func (r rig) tryIssue(by auth.Principal, id string, scope auth.Scope, expires time.Time) (auth.Principal, error) {
	text, _, err := r.Tokens().Issue(r.t.Context(), by, id, scope, expires)
	if err != nil {
		return auth.Principal{}, err
	}
	return r.Bearer(text, here)
}

func (r rig) issue(by auth.Principal, id, prefix string, rights ...string) auth.Principal {
	return checktest.Must(r.tryIssue(by, id, scope(prefix, rights...), time.Time{}))
}

func scope(prefix string, rights ...string) auth.Scope {
	return auth.Scope{Prefixes: []string{prefix}, Rights: rights}
}

func allow(user string, operation auth.Operation, topic string) auth.ACL {
	return auth.ACL{Resource: auth.Topic(topic), Pattern: auth.Literal, Principal: "User:" + user, Host: auth.Wildcard, Operation: operation, Permission: auth.Allow}
}

func prefixed(a auth.ACL) auth.ACL {
	a.Pattern = auth.Prefixed
	return a
}

func denied(a auth.ACL) auth.ACL {
	a.Permission = auth.Deny
	return a
}

func from(host string, a auth.ACL) auth.ACL {
	a.Host = host
	return a
}

func wantMay(t testing.TB, who auth.Principal, operation auth.Operation, topic string, want bool) {
	t.Helper()
	if who.May(operation, auth.Topic(topic)) != want {
		t.Errorf("whether %s may %s %s is not %v", who.Name(), operation, topic, want)
	}
}

func TestDecisions(t *testing.T) {
	read := allow("alice", auth.Read, "orders")
	for name, c := range map[string]struct {
		acls           []auth.ACL
		read, describe bool
	}{
		"none":                   {},
		"literal":                {[]auth.ACL{read}, true, true},
		"another's":              {[]auth.ACL{allow("Alice", auth.Read, "orders")}, false, false},
		"every user's":           {[]auth.ACL{allow("*", auth.All, "*")}, true, true},
		"a literal is no prefix": {[]auth.ACL{allow("alice", auth.Read, "order")}, false, false},
		"prefixes":               {[]auth.ACL{prefixed(allow("alice", auth.Write, "o")), prefixed(allow("alice", auth.Read, "orders."))}, false, true},
		"a star as a prefix":     {[]auth.ACL{prefixed(allow("alice", auth.Read, "*"))}, false, false},
		"deny implies nothing":   {[]auth.ACL{read, denied(read)}, false, true},
		"a wider deny":           {[]auth.ACL{read, denied(prefixed(allow("*", auth.All, "o")))}, false, false},
		"this host":              {[]auth.ACL{from("10.1.2.3", read), from("10.1.2.4", denied(read))}, true, true},
		"this network":           {[]auth.ACL{read, from("10.0.0.0/8", denied(read))}, false, true},
		"a host by name":         {[]auth.ACL{from("localhost", read)}, false, false},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			alice := checktest.Must(r.Certificate("alice", netip.MustParseAddr("::ffff:10.1.2.3")))
			r.add(c.acls...)
			wantMay(t, alice, auth.Read, "orders", c.read)
			wantMay(t, alice, auth.Describe, "orders", c.describe)
			wantMay(t, auth.Principal{}, auth.Describe, "orders", false)
		})
	}
}

func TestChangesOnTwoNodesAreBothStored(t *testing.T) {
	one := newRig(t)
	other := one.another()
	holder := one.issue(auth.Trusted(), "shop", "orders", "read")
	_, err := other.tryIssue(auth.Trusted(), "shop", scope("", "admin"), time.Time{})
	checktest.ErrorIs(t, err, auth.ErrNameTaken)
	checktest.Must(other.Tokens().Revoke(t.Context(), auth.Trusted(), "shop"))
	checktest.ErrorIs(t, one.Refresh(t.Context()), nil)
	if !holder.Ended() {
		t.Error("the token outlived its revocation on another node")
	}
}

func TestAChangePastALimitChangesNothing(t *testing.T) {
	r := newRig(t)
	acls := make([]auth.ACL, auth.MaxACLs+1)
	for i := range acls {
		acls[i] = allow("alice", auth.Read, strconv.Itoa(i))
	}
	_, err := r.ACLs().Create(t.Context(), auth.Trusted(), acls)
	checktest.ErrorIs(t, err, auth.ErrLimit)
	wantMay(t, checktest.Must(r.Certificate("alice", here)), auth.Read, "0", false)
}
