package http_test

import (
	"testing"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/config"
	"github.com/pico/pico/broker/topic"
)

func TestARetentionThatWouldDoNothingIsRefused(t *testing.T) {
	a := start(t)
	for name, policy := range map[string]string{"only": "compact", "both": "compact,delete"} {
		spec := topic.Spec{Name: name, Path: "/" + name, Partitions: 1, Configs: config.Values{config.CleanupPolicy: policy, config.RetentionMs: "5000"}}
		if _, err := a.node.Broker.Topics().Create(t.Context(), auth.Trusted(), spec); err != nil {
			t.Fatal(err)
		}
	}
	for _, body := range []string{`{"retentionMs":1000}`, `{"retentionBytes":0,"partitions":2}`} {
		a.do("PATCH /_streams/only", body).wantError(409, "conflict", "cleanup.policy=compact,delete")
		a.do("PATCH /_streams/both", body).want(200)
	}
	a.do("HEAD /only", "").want(200, "Pico-Partitions: 1", "Pico-Retention-Ms: 5000")
	for _, body := range []string{a.do("GET /_streams/only", "").body, `{"retentionMs":-1}`, `{"retentionMs":null}`} {
		a.do("PATCH /_streams/only", body).want(200)
	}

	compactAll := func(config.Values) (config.Values, error) { return config.Values{"log.cleanup.policy": "compact"}, nil }
	if err := a.node.Broker.Configs().Alter(t.Context(), auth.Trusted(), broker.Scope{Source: config.FromCluster}, false, compactAll); err != nil {
		t.Fatal(err)
	}
	a.do("PUT /new", "", "Pico-Retention-Ms: 1000").wantError(409, "conflict", "cleanup.policy=compact,delete")
	a.do("PUT /new", "").want(201)
}
