package auth_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/internal/bubbletest"
	"github.com/pico/pico/internal/checktest"
)

func TestATokenCannotExceedItsIssuer(t *testing.T) {
	r, tomorrow := newRig(t), time.Now().Add(24*time.Hour)
	team := checktest.Must(r.tryIssue(auth.Trusted(), "team", scope("shop.", "read", "issue"), tomorrow))
	for _, more := range []auth.Scope{
		scope("shop", "read"), scope("", "read"), scope("shop.", "write"), scope("shop.", "monitor"), scope("shop.", "admin"),
		{Prefixes: []string{"shop."}, GroupPrefixes: []string{"bank."}, Rights: []string{"read"}},
	} {
		_, err := r.tryIssue(team, "app", more, time.Time{})
		checktest.ErrorIs(t, err, auth.ErrDenied)
	}
	_, err := r.tryIssue(team, "app", scope("shop.", "read"), tomorrow.Add(time.Second))
	checktest.ErrorIs(t, err, auth.ErrDenied)

	app := r.issue(team, "app", "shop.", " Read ")
	_, err = r.tryIssue(app, "child", scope("shop.", "read"), time.Time{})
	checktest.ErrorIs(t, err, auth.ErrDenied)

	// Nor later, as ACLs change.
	r.add(denied(allow("team", auth.Read, "shop.cards")), allow("app", auth.Write, "shop.orders"), allow("*", auth.Read, "bank"))
	wantMay(t, app, auth.Read, "shop.orders", true)
	wantMay(t, app, auth.Read, "shop.cards", false)
	wantMay(t, app, auth.Write, "shop.orders", false)
	wantMay(t, app, auth.Read, "bank", false)
}

func TestATokenTakesNoNameThatIsInUse(t *testing.T) {
	r := newRig(t)
	r.add(allow("alice", auth.All, "*"))
	r.issue(auth.Trusted(), "shop", "shop.", "read")
	for id, want := range map[string]error{"alice": auth.ErrNameTaken, "shop": auth.ErrNameTaken, "root": auth.ErrNameTaken, "Anonymous": auth.ErrInvalid, "*": auth.ErrInvalid} {
		_, err := r.tryIssue(auth.Trusted(), id, scope("x", "read"), time.Time{})
		checktest.ErrorIs(t, err, want)
	}
	wantMay(t, checktest.Must(r.Certificate("shop", here)), auth.Read, "shop.orders", false)
	_, err := r.Certificate("root", here)
	checktest.ErrorIs(t, err, auth.ErrUnauthenticated)
	edit := auth.UserEdit{Name: "shop", Mechanism: auth.SHA256, Iterations: 4096}
	checktest.ErrorIs(t, checktest.Must(r.Users().Edit(t.Context(), auth.Trusted(), []auth.UserEdit{edit}))["shop"], auth.ErrUnacceptable)
}

func TestATokenThatCouldNotBeListedOrRevokedIsRejected(t *testing.T) {
	r := newRig(t)
	for _, id := range []string{"x/../ops", "team//ci", "team/", "a/./b", strings.Repeat("x", 65)} {
		_, err := r.tryIssue(auth.Trusted(), id, scope("a", "read"), time.Time{})
		checktest.ErrorIs(t, err, auth.ErrInvalid)
	}
	_, err := r.tryIssue(auth.Trusted(), "team/ci", scope("a", "read"), time.Date(10000, 1, 1, 0, 0, 0, 0, time.UTC))
	checktest.ErrorIs(t, err, auth.ErrInvalid)
	r.issue(auth.Trusted(), "team/ci", "a", "read")
}

func TestRevokingEndsAllThatWasIssuedUnderIt(t *testing.T) {
	r := newRig(t)
	rival, chain := r.issue(auth.Trusted(), "rival", "a", "read", "issue"), []auth.Principal{auth.Trusted()}
	for depth := range auth.MaxTokenDepth {
		chain = append(chain, r.issue(chain[depth], fmt.Sprint(depth+1), "a", "read", "issue"))
	}
	_, err := r.tryIssue(chain[auth.MaxTokenDepth], "deep", scope("a", "read"), time.Time{})
	checktest.ErrorIs(t, err, auth.ErrLimit)
	for _, id := range []string{"1", "none"} {
		for _, outsider := range []auth.Principal{rival, chain[2]} {
			_, err = r.Tokens().Revoke(t.Context(), outsider, id)
			checktest.ErrorIs(t, err, auth.ErrDenied)
		}
	}
	if seen := checktest.Must(r.Tokens().List(chain[7])); len(seen) != 2 || seen[0].ID != "7" {
		t.Errorf("a token sees %v", seen)
	}
	if revoked := checktest.Must(r.Tokens().Revoke(t.Context(), chain[1], "6")); !slices.Equal(revoked, []string{"6", "7", "8"}) {
		t.Errorf("revoked %v", revoked)
	}
	r.issue(auth.Trusted(), "8", "a", "read") // the id is free, and its last holder stays out
	for depth, holder := range chain {
		wantMay(t, holder, auth.Read, "a", depth < 6)
	}
}

func TestATokenExpiresWithItsIssuer(t *testing.T) {
	bubbletest.Run(t, func(t *testing.T) {
		r := newRig(t)
		team := checktest.Must(r.tryIssue(auth.Trusted(), "team", scope("a", "read", "issue"), time.Now().Add(time.Hour)))
		text, _, err := r.Tokens().Issue(t.Context(), team, "app", scope("a", "read"), time.Time{}.In(time.FixedZone("", 0))) // which is not == time.Time{}
		checktest.ErrorIs(t, err, nil)
		time.Sleep(time.Hour - time.Millisecond)
		app := checktest.Must(r.Bearer(text, here))
		wantMay(t, app, auth.Read, "a", true)
		time.Sleep(time.Second)
		wantMay(t, app, auth.Read, "a", false)
		_, err = r.another().Bearer(text, here)
		checktest.ErrorIs(t, err, auth.ErrUnauthenticated)
		wantMay(t, r.issue(auth.Trusted(), "app", "b", "read"), auth.Read, "a", false)
	})
}

func TestNothingStoredLetsAClientIn(t *testing.T) {
	r := newRig(t)
	text, _, err := r.Tokens().Issue(t.Context(), auth.Trusted(), "shop", scope("a", "read"), time.Time{})
	checktest.ErrorIs(t, err, nil)
	tables, _, err := r.store.Load(t.Context())
	checktest.ErrorIs(t, err, nil)
	_, secret, _ := strings.Cut(text, ".")
	stored := fmt.Sprintf("%s %q", checktest.Must(json.Marshal(tables)), tables.Tokens[0].Hash)
	if strings.Contains(stored, secret) || len(tables.Tokens) != 1 {
		t.Errorf("the catalog has %s", stored)
	}
}

// FuzzBearer holds that only a token's own text is that token, and that no error quotes a text.
func FuzzBearer(f *testing.F) {
	r := newRig(f)
	for _, text := range []string{rootToken, rootToken + "\n", rootToken[:len(rootToken)-1], checktest.Must(auth.GenerateToken("root")), ".", "cm9vdA"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if _, err := r.Bearer(text, here); (err == nil) != (text == rootToken) {
			t.Fatalf("got the error %v", err)
		}
		id, err := auth.TokenID(text)
		if err == nil && !strings.HasPrefix(text, strings.Split(checktest.Must(auth.GenerateToken(id)), ".")[0]+".") {
			t.Fatalf("the id %q has a second spelling", id)
		}
		if _, secret, _ := strings.Cut(text, "."); err != nil && len(secret) > 40 && strings.Contains(err.Error(), secret) && !strings.Contains(secret, " ") {
			t.Fatalf("the error quotes the secret: %v", err)
		}
	})
}
