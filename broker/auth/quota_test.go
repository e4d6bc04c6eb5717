package auth_test

import (
	"testing"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/internal/checktest"
)

func TestTheMostSpecificQuotaApplies(t *testing.T) {
	r := newRig(t)
	alice, app, anyone := auth.EntityPart{Name: "alice"}, auth.EntityPart{Name: "app"}, auth.EntityPart{Default: true}
	// From the last in Kafka's order of precedence to the first.
	for i, entity := range []auth.Entity{
		{Client: anyone}, {Client: app}, {User: anyone}, {User: anyone, Client: anyone}, {User: anyone, Client: app},
		{User: alice}, {User: alice, Client: anyone}, {User: alice, Client: app},
	} {
		edit := auth.QuotaEdit{Entity: entity, Values: map[string]*float64{auth.ProducerByteRate: new(float64(i + 1))}}
		checktest.ErrorIs(t, checktest.Must(r.Quotas().Edit(t.Context(), auth.Trusted(), []auth.QuotaEdit{edit}, false))[0], nil)
		rate, sharers := r.Quotas().Rate(auth.ProducerByteRate, "alice", "app")
		if rate != float64(i+1) || (sharers.User.Name == "alice") != (entity.User != auth.EntityPart{}) || (sharers.Client.Name == "app") != (entity.Client != auth.EntityPart{}) {
			t.Errorf("after a quota for %+v, the rate is %v for %+v", entity, rate, sharers)
		}
	}
	if rate, _ := r.Quotas().Rate(auth.ConsumerByteRate, "alice", "app"); rate != 0 {
		t.Errorf("the rate of consuming is %v", rate)
	}
}
