package auth_test

import (
	"crypto/pbkdf2"
	"crypto/sha512"
	"errors"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/internal/checktest"
)

func (r rig) setPassword(user, password string) {
	edit := auth.UserEdit{
		Name: user, Mechanism: auth.SHA512, Iterations: 4097, Salt: []byte("salt"),
		SaltedPassword: checktest.Must(pbkdf2.Key(sha512.New, password, []byte("salt"), 4097, sha512.Size)),
	}
	checktest.ErrorIs(r.t, checktest.Must(r.Users().Edit(r.t.Context(), auth.Trusted(), []auth.UserEdit{edit}))[user], nil)
}

// logIn has a real client's side of the exchange, and returns the messages that it sent.
func (r rig) logIn(m sasl.Mechanism) (who auth.Principal, sent [][]byte, _ error) {
	login := checktest.Must(r.Login(m.Name(), here))
	session, message, err := m.Authenticate(r.t.Context(), "")
	for done := false; !done && err == nil; {
		sent = append(sent, message)
		if message, err = login.Step(r.t.Context(), message); err == nil {
			done, message, err = session.Challenge(message)
		}
	}
	who, _ = login.Principal()
	return who, sent, err
}

func TestPasswords(t *testing.T) {
	const user, password = "CN=Zoë,O=shop", "pass, wörd"
	r := newRig(t)
	r.setPassword(user, password)
	right := scram.Auth{User: user, Pass: password}
	for _, m := range []sasl.Mechanism{right.AsSha512Mechanism(), plain.Auth{Zid: user, User: user, Pass: password}.AsMechanism()} {
		if who, _, err := r.logIn(m); err != nil || who.Name() != user {
			t.Errorf("%s: logged in as %q: %v", m.Name(), who.Name(), err)
		}
	}
	for _, m := range []sasl.Mechanism{
		right.AsSha256Mechanism(), scram.Auth{User: user, Pass: "guess"}.AsSha512Mechanism(), scram.Auth{User: "nobody", Pass: password}.AsSha512Mechanism(),
		plain.Auth{User: user, Pass: password + " "}.AsMechanism(), plain.Auth{Zid: "root", User: user, Pass: password}.AsMechanism(),
		scram.Auth{Zid: "root", User: user, Pass: password}.AsSha512Mechanism(),
	} {
		who, _, err := r.logIn(m)
		if checktest.ErrorIs(t, err, auth.ErrUnauthenticated); who.Name() != "" {
			t.Errorf("%s: logged in as %q", m.Name(), who.Name())
		}
	}
}

func TestAnExchangeCannotBeReplayed(t *testing.T) {
	r := newRig(t)
	_, sent, err := r.logIn(scram.Auth{User: "root", Pass: rootToken}.AsSha256Mechanism())
	checktest.ErrorIs(t, err, nil)
	login := checktest.Must(r.Login("SCRAM-SHA-256", here))
	checktest.Must(login.Step(t.Context(), sent[0]))
	_, err = login.Step(t.Context(), sent[1])
	checktest.ErrorIs(t, err, auth.ErrUnauthenticated)
}

func TestASaltDoesNotShowWhetherATokenExists(t *testing.T) {
	saltOf := func(r rig, user string) string {
		challenge := checktest.Must(checktest.Must(r.Login("SCRAM-SHA-256", here)).Step(t.Context(), []byte("n,,n="+user+",r=abc")))
		return strings.Split(string(challenge), ",")[1]
	}
	r := newRig(t)
	before := saltOf(r, "shop")
	r.issue(auth.Trusted(), "shop", "a", "read")
	if after, other := saltOf(r.another(), "shop"), saltOf(r, "other"); before != after || before == other {
		t.Errorf("the salts are %s, %s and %s", before, after, other)
	}
}

func TestPlainTakesEitherPassword(t *testing.T) {
	r := newRig(t)
	r.setPassword("alice", "new")
	checktest.Must(r.Users().Edit(t.Context(), auth.Trusted(), []auth.UserEdit{{Name: "alice", Mechanism: auth.SHA256, Iterations: 4096, SaltedPassword: []byte("old")}}))
	_, _, err := r.logIn(plain.Auth{User: "alice", Pass: "new"}.AsMechanism())
	checktest.ErrorIs(t, err, nil)
}

// FuzzSCRAM sends any two messages. NONCE in the second becomes the one that the server has chosen.
func FuzzSCRAM(f *testing.F) {
	r := newRig(f)
	r.setPassword("alice", "unguessable")
	f.Add("n,,n=alice,r=abc", "c=biws,NONCE,p="+strings.Repeat("A", 86)+"==")
	f.Add("y,a=root,n=root,r=abc,tokenauth=true", "c=eSxhPXJvb3Qs,NONCE,x=1,p=")
	f.Fuzz(func(t *testing.T, first, final string) {
		login := checktest.Must(r.Login("SCRAM-SHA-512", here))
		challenge, _ := login.Step(t.Context(), []byte(first))
		nonce, _, _ := strings.Cut(string(challenge), ",")
		_, err := login.Step(t.Context(), []byte(strings.Replace(final, "NONCE", nonce, 1)))
		if _, proved := login.Principal(); proved || !errors.Is(err, auth.ErrUnauthenticated) {
			t.Fatalf("proved is %v, with the error %v", proved, err)
		}
	})
}
