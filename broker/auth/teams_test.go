package auth_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/internal/bubbletest"
	"github.com/pico/pico/internal/checktest"
)

func TestATeamsTokenTakesNothingFromACertificateOfTheSameName(t *testing.T) {
	r := newRig(t)
	ledger, team := checktest.Must(r.Certificate("ledger", here)), r.issue(auth.Trusted(), "team", "shop.", "read", "issue")
	r.add(allow("*", auth.Read, "news"))
	token := r.issue(team, "ledger", "shop.", "read")
	r.add(allow("ledger", auth.Read, "bank"))
	wantMay(t, token, auth.Read, "shop.orders", true)
	wantMay(t, token, auth.Read, "bank", false)
	wantMay(t, ledger, auth.Read, "news", true)
	wantMay(t, ledger, auth.Read, "bank", true)
	wantMay(t, ledger, auth.Read, "shop.orders", false)

	checktest.Must(r.Tokens().Revoke(t.Context(), team, "ledger"))
	wantMay(t, ledger, auth.Read, "bank", true)
	wantMay(t, ledger, auth.Read, "shop.orders", false)
}

func TestATeamsTokenDoesNotKeepAnAdministratorFromMakingAUser(t *testing.T) {
	r := newRig(t)
	ops := r.issue(auth.Trusted(), "ops", "", "admin")
	token := r.issue(r.issue(ops, "team", "shop.", "read", "issue"), "alice", "shop.", "read")
	for name, want := range map[string]error{"alice": nil, "team": auth.ErrUnacceptable} {
		edit := auth.UserEdit{Name: name, Mechanism: auth.SHA256, Iterations: 4096}
		checktest.ErrorIs(t, checktest.Must(r.Users().Edit(t.Context(), ops, []auth.UserEdit{edit}))[name], want)
	}
	wantMay(t, token, auth.Read, "shop.orders", true)
}

func TestIDsUnderATeamsIDAreThatTeams(t *testing.T) {
	r := newRig(t)
	shop, bank := r.issue(auth.Trusted(), "shop", "a", "read", "issue"), r.issue(auth.Trusted(), "bank", "a", "read", "issue")
	_, err := r.tryIssue(shop, "bank/ci", scope("a", "read"), time.Time{})
	checktest.ErrorIs(t, err, auth.ErrNameTaken)
	r.issue(bank, "bank/ci", "a", "read")
	r.issue(shop, "ci", "a", "read")
	r.issue(bank, "ci/bank", "a", "read") // ci is not a team
}

func TestATeamCannotUseUpTheRoomOfOthers(t *testing.T) {
	r := newRig(t)
	wide := auth.Scope{Rights: []string{"read", "write", "create", "delete", "alter", "describe"}}
	for i := range 100 {
		wide.Prefixes = append(wide.Prefixes, fmt.Sprint(strings.Repeat("a", 1000), i))
	}
	for _, id := range []string{"greedy", "next"} {
		team := r.issue(auth.Trusted(), id, "a", append(wide.Rights, "issue")...)
		var err error
		for i := 0; err == nil && i < 5; i++ {
			_, err = r.tryIssue(team, fmt.Sprint(id, i), wide, time.Time{})
		}
		checktest.ErrorIs(t, err, auth.ErrLimit)
	}
	r.issue(r.issue(auth.Trusted(), "modest", "a", "read", "issue"), "app", "a", "read")
}

// fullOfATeamsACLs is a catalog that a team filled before teams had limits.
type fullOfATeamsACLs struct{ auth.Store }

func (f fullOfATeamsACLs) Load(ctx context.Context) (auth.Tables, int64, error) {
	tables, version, err := f.Store.Load(ctx)
	for i := range auth.MaxACLs {
		tables.ACLs = append(tables.ACLs, allow("child", auth.Read, fmt.Sprintf("%06d", i)))
	}
	return tables, version, err
}

func TestAnAdministratorCanDenyHoweverMuchATeamHasIssued(t *testing.T) {
	r := newRig(t)
	r.issue(r.issue(auth.Trusted(), "team", "a", "read", "issue"), "child", "a", "read")
	r.store = fullOfATeamsACLs{r.store}
	errs, err := r.another().ACLs().Create(t.Context(), auth.Trusted(), []auth.ACL{denied(allow("team", auth.Read, "a"))})
	checktest.ErrorIs(t, errors.Join(append(errs, err)...), nil)
}

func TestDenialsOutliveATokenAndAllowACLsDoNot(t *testing.T) {
	for name, end := range map[string]func(rig){
		"revoked": func(r rig) { checktest.Must(r.Tokens().Revoke(r.t.Context(), auth.Trusted(), "shop")) },
		"expired": func(rig) { time.Sleep(2 * time.Hour) },
	} {
		t.Run(name, func(t *testing.T) {
			bubbletest.Run(t, func(t *testing.T) {
				r := newRig(t)
				shop := checktest.Must(r.tryIssue(auth.Trusted(), "shop", scope("shop.", "read", "issue"), time.Now().Add(time.Hour)))
				r.issue(shop, "till", "shop.", "read")
				r.add(denied(allow("shop", auth.Read, "shop.cards")), denied(allow("till", auth.Read, "shop.wages")), allow("shop", auth.Read, "bank"))
				end(r)
				shop = r.issue(auth.Trusted(), "shop", "shop.", "read", "issue")
				till := r.issue(shop, "till", "shop.", "read")
				wantMay(t, shop, auth.Read, "shop.cards", false)
				wantMay(t, shop, auth.Read, "bank", false)
				wantMay(t, till, auth.Read, "shop.wages", false)
				wantMay(t, till, auth.Read, "shop.orders", true)
			})
		})
	}
}

func TestAnExpiredTokenGivesUpItsName(t *testing.T) {
	bubbletest.Run(t, func(t *testing.T) {
		r := newRig(t)
		checktest.Must(r.tryIssue(auth.Trusted(), "ledger", scope("a", "read"), time.Now().Add(time.Hour)))
		time.Sleep(2 * time.Hour)
		r.add(allow("ledger", auth.Read, "bank"))
		r.issue(auth.Trusted(), "other", "a", "read")
		wantMay(t, checktest.Must(r.Certificate("ledger", here)), auth.Read, "bank", true)
	})
}

func TestATeamIsNotShownWhatAnOperatorPutOnAName(t *testing.T) {
	r := newRig(t)
	team := r.issue(auth.Trusted(), "team", "shop.", "read", "issue")
	r.add(denied(allow("ledger", auth.Read, "bank.wages")))
	_, issued, err := r.Tokens().Issue(t.Context(), team, "ledger", scope("shop.", "read"), time.Time{})
	checktest.ErrorIs(t, err, nil)
	r.add(allow("ledger", auth.Read, "bank.loans"))
	if shown := fmt.Sprint(issued, checktest.Must(r.Tokens().List(team))); strings.Contains(shown, "bank") || !strings.Contains(shown, "shop.") {
		t.Errorf("the team is shown %s", shown)
	}
	if shown := fmt.Sprint(checktest.Must(r.Tokens().List(auth.Trusted()))); strings.Count(shown, "bank") != 2 {
		t.Errorf("an administrator is shown %s", shown)
	}
}
