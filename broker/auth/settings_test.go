package auth_test

import (
	"testing"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/internal/checktest"
)

func TestACLsFromTheFirstReleaseMeanThatAuthIsRequired(t *testing.T) {
	r := newRig(t)
	want := func(setting string) {
		t.Helper()
		if got := checktest.Must(auth.ReadSettings(t.Context(), r.store)).Auth; got != setting {
			t.Errorf("auth is %q, want %q", got, setting)
		}
	}
	checktest.Must(r.Users().Edit(t.Context(), auth.Trusted(), []auth.UserEdit{{Name: "alice", Mechanism: auth.SHA256, Iterations: 4096}}))
	want("") // users can be made while auth is off
	r.add(allow("alice", auth.Read, "a"))
	want(auth.Required)
	checktest.ErrorIs(t, r.SaveSettings(t.Context(), auth.Settings{Auth: auth.Off}), nil)
	want(auth.Off)
}
