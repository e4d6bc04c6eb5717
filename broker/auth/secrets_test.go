package auth_test

import (
	"cmp"
	"strings"
	"testing"

	"github.com/pico/pico/broker/auth"
)

func TestWithoutSecrets(t *testing.T) {
	for message, want := range map[string]string{
		"no such topic /a.b/" + rootToken + ".":                            "no such topic /a.b/[hidden].",
		"open postgres://pico:hunter2@db/pico: refused":                    "open postgres://pico:[hidden]@db/pico: refused",
		"s3://KEY:a/b+c@bucket":                                            "s3://KEY:[hidden]@bucket",
		"postgres://db/pico?password=hunter2&sslmode=require":              "postgres://db/pico?password=[hidden]&sslmode=require",
		"-----BEGIN PRIVATE KEY-----\nMC4C+A==\n-----END PRIVATE KEY-----": "-----BEGIN PRIVATE KEY-----[hidden]-----END PRIVATE KEY-----",
		"use postgres://USER:PASSWORD@HOST:PORT/DATABASE":                  "",
		"GET http://node:4437/users/me@example.com":                        "",
		"the topic orders." + strings.Repeat("x", 43):                      "",
	} {
		if got := auth.WithoutSecrets(message); got != cmp.Or(want, message) {
			t.Errorf("%q became %q", message, got)
		}
	}
}
