package auth_test

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/internal/checktest"
)

func changed(a auth.ACL, principal, host string) auth.ACL {
	a.Principal, a.Host = principal, host
	return a
}

func TestALooselyWrittenDenialHoldsAndSuchAnAllowACLDoesNot(t *testing.T) {
	exact := allow("shop", auth.Read, "orders.eu")
	for _, a := range []auth.ACL{
		allow("shop", auth.Read, "orders.*"), allow("shop", auth.Read, "/orders/*"), allow("shop", auth.Read, "/orders/"),
		prefixed(allow("shop", auth.Read, "orders.*")), changed(exact, "user:shop", "*"), changed(exact, "USER:*", "*"), changed(exact, "User:shop", "localhost"),
	} {
		for _, address := range []string{"127.0.0.1", "::1"} {
			r := newRig(t)
			shop := checktest.Must(r.Certificate("shop", netip.MustParseAddr(address)))
			r.add(a)
			wantMay(t, shop, auth.Read, "orders.eu", false)
			r.add(allow("shop", auth.Read, "*"), denied(a))
			if shop.May(auth.Read, auth.Topic("orders.eu")) || !shop.May(auth.Read, auth.Topic("orders-private")) {
				t.Errorf("%+v does not deny just what it means", a)
			}
			filter := named(auth.Matching, "orders.eu")
			filter.Permission = auth.Deny
			if listed := checktest.Must(r.ACLs().List(auth.Trusted(), filter)); len(listed) != 1 || listed[0].Name != a.Name || listed[0].Principal != a.Principal {
				t.Errorf("%+v is listed as %+v", a, listed)
			}
		}
	}
	r := newRig(t)
	r.add(exact, denied(changed(exact, "User:shop", "localhost")))
	wantMay(t, checktest.Must(r.Certificate("shop", here)), auth.Read, "orders.eu", true)
}

func TestADenialThatCouldMatchNoClientIsRejected(t *testing.T) {
	r, exact := newRig(t), allow("shop", auth.Read, "orders.eu")
	for cause, a := range map[string]auth.ACL{"IP address": changed(exact, "User:shop", "till.example"), "User:NAME": changed(exact, "Group:shops", "*")} {
		errs := checktest.Must(r.ACLs().Create(t.Context(), auth.Trusted(), []auth.ACL{a, denied(a)}))
		if errs[0] != nil || errs[1] == nil || !strings.Contains(errs[1].Error(), cause) {
			t.Errorf("%+v as an allowance and as a denial: %v", a, errs)
		}
	}
}
